image: docker.io/library/mariadb:11
restart: always
net: backend
volumes: [db-data:/var/lib/mysql]
secrets: [db-password]
files:
  /start.sh: {source: files/start-db.sh}
entrypoint: [sh, /start.sh]
healthcheck: {test: mariadb-admin ping, start_period: 2m}
