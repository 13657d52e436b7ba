---
# Every node goes at its own pace:  ansible-playbook deploy.yml -e definitions=/path/to/steps
- name: Deploy to all nodes
  hosts: all
  strategy: free
  become: true
  gather_facts: false
  vars:
    node_dir: /etc/container-manage/steps
  tasks:
    - name: Copy the definitions
      ansible.builtin.import_tasks: tasks/copy_definitions.yml

    - name: Apply them
      container_manage.podman.container_manage:
        config_dir: "{{ node_dir }}"
