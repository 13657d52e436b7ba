---
- name: List the commands that edpm_container_manage would run
  ansible.builtin.debug:
    var: edpm_container_manage_commands
