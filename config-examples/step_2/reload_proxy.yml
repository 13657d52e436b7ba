---
# A handler. It runs at the end of the step, if app has changed.
handler: true
action: reload
target: proxy
