---
# A service. Like a real database, it takes a moment to be ready.
image: busybox:latest
command: [sh, -c, "trap 'exit 0' TERM; sleep 1; touch /tmp/ready; sleep 2147483647 & wait"]
restart: always
net: none
volumes:
  - example_data:/data
environment:
  DB_PASSWORD: not-shown-anywhere
healthcheck:
  test: test -f /tmp/ready
  interval: 10s
  start_period: 30s
