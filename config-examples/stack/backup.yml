image: docker.io/library/mariadb:11
image_volume: ignore
schedule: "03:00"
net: backend
volumes: [db-backups:/backups]
secrets: ["db-password,type=env,target=MYSQL_PWD"]
command:
  - sh
  - -ec
  - |
    mariadb-dump --host db --user app --single-transaction app >/backups/unfinished
    mv /backups/unfinished /backups/$(date +%A).sql
