#!/bin/sh
# WANT_JSON
# Hands the task to the node's container-manage. `make collection` appends a copy of the program to this file,
# for nodes that have none.
PATH=$PATH:/usr/local/bin:/usr/bin
if command -v container-manage >/dev/null; then
    exec container-manage module "$1"
fi
# Under become_user, the task's directory is the connecting user's.
dir=$(dirname "$1")
[ -w "$dir" ] || dir=$HOME
carried=$(mktemp "$dir/.container-manage.XXXXXX") || exit
if sed '1,/^# The program follows/d' "$0" | base64 -d 2>/dev/null | gzip -d >"$carried" 2>/dev/null; then
    chmod 700 "$carried" && exec 3<"$carried" && rm "$carried" && exec /proc/self/fd/3 module "$1"
fi
rm -f "$carried"
echo '{"failed": true, "msg": "container-manage is not on this node: install its package, or use the built collection"}'
exit 1
# The program follows, compressed.
