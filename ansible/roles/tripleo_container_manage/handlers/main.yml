---
- name: List the commands that tripleo_container_manage would run
  ansible.builtin.debug:
    var: tripleo_container_manage_commands
