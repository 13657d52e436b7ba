<?php
$db = new mysqli('db', 'app', getenv('DB_PASSWORD'), 'app');
$db->query('INSERT INTO visits () VALUES ()');
echo 'Visit ', $db->query('SELECT COUNT(*) FROM visits')->fetch_column(), "\n";
