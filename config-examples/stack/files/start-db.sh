#!/bin/sh
# Starts MariaDB, and gives the application's account the secret's value at every start.
# The image's own script sets a password only once, so it could not follow a rotation.
set -eu
install -d -o mysql -g mysql /run/mysqld /var/lib/mysql
[ -d /var/lib/mysql/mysql ] || mariadb-install-db --user=mysql --datadir=/var/lib/mysql --skip-test-db
password=$(sed "s/['\\]/&&/g" /run/secrets/db-password)
cat >/run/mysqld/init.sql <<SQL
CREATE DATABASE IF NOT EXISTS app;
CREATE OR REPLACE USER app IDENTIFIED BY '$password';
GRANT ALL ON app.* TO app;
SQL
exec mariadbd --user=mysql --datadir=/var/lib/mysql --bind-address=0.0.0.0 --skip-name-resolve \
    --init-file=/run/mysqld/init.sql
