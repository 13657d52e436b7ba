---
# One node at a time. If one fails, it and the nodes before it go back, and the rest are left alone:
#   ansible-playbook rolling_update.yml -e definitions=/path/to/steps
- name: Update the nodes in turn
  hosts: all
  serial: 1
  become: true
  gather_facts: false
  vars: &shared
    failed_nodes: >-
      {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('update_failed', 'defined')
         | map(attribute='inventory_hostname') | list }}
  tasks:
    # Ansible would end the playbook at a node that fails or cannot be reached.
    - name: Update this node, unless another has failed
      when: failed_nodes | length == 0
      ignore_unreachable: true
      block:
        - name: Copy the definitions
          ansible.builtin.import_tasks: tasks/copy_definitions.yml

        - name: Apply them, and wait until what changed is healthy
          container_manage.podman.container_manage:
            config_dir: /etc/container-manage/steps
            wait: healthy
            atomic: true
          register: update

        - name: Count a node that cannot be reached as failed
          ansible.builtin.assert:
            that: update is reachable
            quiet: true
      rescue:
        - name: Note the failure
          ansible.builtin.set_fact:
            update_failed: true

- name: After a failure, return the nodes that were updated
  hosts: all
  serial: 1
  order: reverse_inventory
  become: true
  gather_facts: false
  vars: *shared
  tasks:
    - name: Return this node, if it was updated
      when:
        - failed_nodes | length > 0
        - update_failed is undefined
        - update.previous_generation is defined
      ignore_unreachable: true
      block:
        - name: Return to the generation before the update
          container_manage.podman.container_manage:
            state: rolled_back
            generation: "{{ update.previous_generation }}"
            wait: healthy
            message: "the update failed on {{ failed_nodes | join(', ') }}"
          register: way_back

        - name: Count a node that cannot be reached as not returned
          ansible.builtin.assert:
            that: way_back is reachable
            quiet: true
      rescue:
        - name: Note the failure, and go on to the next node
          ansible.builtin.set_fact:
            return_failed: true

- name: Report
  hosts: all
  gather_facts: false
  tasks:
    - name: Fail the nodes that could not be updated or returned
      ansible.builtin.fail:
        msg: "{{ 'The update failed here.' if update_failed is defined else 'This node could not be returned.' }}"
      when: update_failed is defined or return_failed is defined
