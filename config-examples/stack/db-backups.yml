kind: volume
