<?php
$db = new mysqli('db', 'app', rtrim(file_get_contents('/run/secrets/db-password'), "\n"), 'app');
$db->query('INSERT INTO visits () VALUES ()');
echo 'Visit ', $db->query('SELECT COUNT(*) FROM visits')->fetch_column(), "\n";
