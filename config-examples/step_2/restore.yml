---
# A rescue, and an exec in db. It runs only if the migration fails.
action: exec
command: [db, cp, -a, /data/backups/tables, /data]
after:
  - {name: migrate, when: failure}
