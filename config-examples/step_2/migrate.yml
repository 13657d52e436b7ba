---
# A job. It runs once the database is healthy, and again only if this file changes.
image: busybox:latest
command: [sh, -c, "cp -a /data/tables /data/backups && echo 1 >/data/tables/schema"]
detach: false
net: none
volumes:
  - example_data:/data
after:
  - {name: db, when: healthy}
