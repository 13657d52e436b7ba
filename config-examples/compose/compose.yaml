name: shop

x-database: &database
  image: mariadb:11
  networks: [backend]

services:
  db:
    <<: *database
    restart: always
    environment:
      MARIADB_DATABASE: app
      MARIADB_USER: app
      MARIADB_PASSWORD: ${DB_PASSWORD:?}
      MARIADB_RANDOM_ROOT_PASSWORD: "yes"
    volumes: [db-data:/var/lib/mysql]
    healthcheck:
      test: mariadb-admin ping --host 127.0.0.1
      interval: 5s
      start_period: 2m

  migrate:
    <<: *database
    depends_on:
      db: {condition: service_healthy}
    environment:
      MYSQL_PWD: ${DB_PASSWORD:?}
    command: mariadb --host db --user app app -e "CREATE TABLE IF NOT EXISTS visits (id SERIAL)"

  app:
    image: ${APP_IMAGE:-adminer:5}  # A small PHP that has the MariaDB driver.
    restart: always
    networks: [backend]
    depends_on:
      migrate: {condition: service_completed_successfully}
    environment:
      DB_PASSWORD: ${DB_PASSWORD:?}
    volumes: [./index.php:/srv/index.php:ro]
    command: php -S 0.0.0.0:8080 -t /srv
    stop_signal: SIGINT

  proxy:
    image: nginx:stable
    restart: always
    networks: [frontend, backend]
    depends_on: [app]
    ports: ["8080:80"]
    volumes: [./nginx.conf:/etc/nginx/nginx.conf:ro]

  backup:
    <<: *database
    profiles: [backup]
    environment:
      MYSQL_PWD: ${DB_PASSWORD:?}
    volumes: [db-backups:/backups]
    command:
      - sh
      - -ec
      - |
        mariadb-dump --host db --user app --single-transaction app >/backups/unfinished
        mv /backups/unfinished /backups/$$(date +%A).sql
    x-container-manage:
      schedule: "03:00"

networks:
  frontend:
  backend:
    internal: true

volumes:
  db-data:
  db-backups:
