---
namespace: container_manage
name: podman
version: 2.0.0
readme: README.md
authors:
  - The container-manage contributors
description: Makes a node's Podman containers and systemd units match a directory of definitions
license:
  - Apache-2.0
tags: [linux, infrastructure]
