flavor: plain
