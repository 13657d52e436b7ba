image: docker.io/library/adminer:5  # A small PHP that has the MariaDB driver.
restart: always
after: [migrate]
net: backend
secrets: [db-password]
files:
  /srv/index.php: {source: files/index.php}
command: [php, -S, "0.0.0.0:8080", -t, /srv]
stop_signal: INT
