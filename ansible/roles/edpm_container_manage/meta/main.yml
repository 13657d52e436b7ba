---
galaxy_info:
  author: The container-manage contributors
  description: A drop-in replacement for the edpm_container_manage role
  license: Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
