---
- name: Use the module as playbooks do
  hosts: all
  gather_facts: false
  module_defaults:
    container_manage.podman.container_manage:
      settle: 100ms
  handlers:
    - name: Note the change
      ansible.builtin.set_fact:
        noted: "{{ noted | default(0) | int + 1 }}"
  tasks:
    - name: Check first, with strings for numbers and booleans
      container_manage.podman.container_manage:
        config_dir: /lab/steps
        concurrency: "{{ 1 + 1 }}"
        keep_going: "yes"
      check_mode: true
      diff: true
      register: planned
      failed_when: >-
        planned is not changed
        or 'systemctl start tripleo_dbms.service' not in planned.commands

    - name: Apply each step
      ansible.builtin.include_tasks: tasks/step.yml
      loop: [1, 2]

    - name: Run the handler
      ansible.builtin.meta: flush_handlers

    - name: Apply again in the background, which changes nothing
      container_manage.podman.container_manage:
        config_dir: /lab/steps
      async: 120
      poll: 1
      register: again
      failed_when: again is changed or again.containers | length != 3
      notify: Note the change

    - name: Handle a failure
      block:
        - name: Apply a bad update
          container_manage.podman.container_manage:
            config_dir: /lab/steps
            settle: 10
            config_overrides:
              dbms:
                command: [sh, -c, "echo last words; exit 1"]
      rescue:
        - name: Keep the message
          ansible.builtin.set_fact:
            message: "{{ ansible_failed_result.msg }}"
      always:
        - name: Stop the service
          container_manage.podman.container_manage:
            name: dbms
            state: stopped
          register: stopped

    - name: Start what the files define
      container_manage.podman.container_manage:
        config_dir: /lab/steps
        state: started
      register: started

    - name: Restart the service
      container_manage.podman.container_manage:
        name: dbms
        state: restarted
      register: restarted
      failed_when: restarted is not changed or restarted.containers[0].action != 'restart'

    - name: Keep a secret even when told to show it
      container_manage.podman.container_manage:
        config_dir: /lab/steps
        override: [dbms.environment.PASSWORD=CANARY-logged]
        show_secrets: true
      check_mode: true
      diff: true
      no_log: true
      register: hidden

    - name: Check the results
      ansible.builtin.assert:
        that:
          - noted | int == 1
          - "'dbms: it exited' in message and 'last words' in message"
          - stopped is changed and started is changed
          - "'CANARY' not in hidden | to_json"
