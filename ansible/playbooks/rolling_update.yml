---
# One node at a time. A node whose update fails is rolled back, and the rest are left as they are:
#   ansible-playbook rolling_update.yml -e definitions=/path/to/steps
- name: Update the nodes in turn
  hosts: all
  serial: 1
  max_fail_percentage: 0
  become: true
  gather_facts: false
  tasks:
    - name: Copy the definitions
      ansible.builtin.import_tasks: tasks/copy_definitions.yml

    - name: Apply them, and wait until what changed is healthy
      container_manage.podman.container_manage:
        config_dir: /etc/container-manage/steps
        wait: healthy
