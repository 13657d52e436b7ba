kind: network
internal: true
subnet: 10.89.42.0/24
