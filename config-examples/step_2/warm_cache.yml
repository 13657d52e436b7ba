---
# An exec. It runs once in each new container of app.
action: exec
command: [app, touch, /tmp/warm]
after: [app]
