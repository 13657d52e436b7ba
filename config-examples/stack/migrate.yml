image: docker.io/library/mariadb:11
image_volume: ignore
detach: false
after: [{name: db, when: healthy}]
net: backend
secrets: ["db-password,type=env,target=MYSQL_PWD"]
files:
  /schema.sql: {source: files/schema.sql}
command: [sh, -c, mariadb --host db --user app app </schema.sql]
