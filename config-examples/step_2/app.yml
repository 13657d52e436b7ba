---
image: busybox:latest
command: [sh, -c, "trap 'exit 0' TERM; echo $GREETING; sleep 2147483647 & wait"]
restart: always
net: none
environment:
  GREETING: hello
stop_grace_period: 10s
after: [migrate]
notify: [reload_proxy]
