---
- name: Install the shutdown-ordering and netns-placeholder services
  become: true
  container_manage:
    flavor: tripleo
    shutdown_units: true
