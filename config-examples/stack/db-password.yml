kind: secret
value: change-me
