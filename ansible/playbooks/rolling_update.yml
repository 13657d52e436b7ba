---
# Pulls on every node, then updates a canary, and then the rest in batches. If a node fails, those
# that were updated go back, and the later batches are left alone:
#   ansible-playbook rolling_update.yml -e definitions=/path/to/steps -e update_canary=1 -e update_batch=25%
- name: Pull the images everywhere
  hosts: all
  become: true
  gather_facts: false
  tasks:
    # Ansible would go on without a node that fails or cannot be reached.
    - name: Pull on this node
      when: not ansible_check_mode
      ignore_unreachable: true
      vars:
        # Not where they will be applied from, which a daemon may be watching.
        node_dir: /etc/container-manage/next-steps
      block:
        - name: Copy the definitions aside
          ansible.builtin.import_tasks: tasks/copy_definitions.yml

        - name: Fetch the missing images, and stage the newer ones
          container_manage.podman.container_manage:
            config_dir: "{{ node_dir }}"
            state: pulled
          register: pulled

        - name: Count a node that cannot be reached as failed
          ansible.builtin.assert:
            that: pulled is reachable
            quiet: true
      rescue:
        - name: Note the failure
          ansible.builtin.set_fact:
            update_failed: true
      always:
        - name: Delete the copy
          ansible.builtin.file:
            path: "{{ node_dir }}"
            state: absent

- name: Update the canary, and then each batch
  hosts: all
  serial:
    - "{{ update_canary | default(1) }}"
    - "{{ update_batch | default('25%') }}"
  become: true
  gather_facts: false
  vars: &shared
    failed_nodes: >-
      {{ ansible_play_hosts_all | map('extract', hostvars) | selectattr('update_failed', 'defined')
         | map(attribute='inventory_hostname') | list }}
  tasks:
    # Once for the batch, so that one node's failure does not cut another's tasks short.
    - name: Go on, unless a node has failed
      ansible.builtin.set_fact:
        update_goes_on: "{{ failed_nodes | length == 0 }}"

    - name: Update this node
      when: update_goes_on | bool
      ignore_unreachable: true
      vars:
        node_dir: /etc/container-manage/steps
      block:
        - name: Copy the definitions
          ansible.builtin.import_tasks: tasks/copy_definitions.yml

        - name: Apply them, and wait until what changed is healthy
          container_manage.podman.container_manage:
            config_dir: "{{ node_dir }}"
            # With nothing staged, `newer` would ask the registry again, where a tag may have moved.
            pull: "{{ 'newer' if staged | length > 0 else 'missing' }}"
            wait: healthy
            atomic: true
          vars:
            staged: "{{ pulled.images | default([]) | selectattr('image_id', 'defined') | list }}"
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
