---
- name: Install the shutdown-ordering services
  ansible.builtin.import_tasks: shutdown.yml
  when: tripleo_container_manage_systemd_order | bool

- name: Manage containers from {{ tripleo_container_manage_config }}
  become: true
  when: tripleo_container_manage_cli == 'podman'
  container_manage:
    flavor: tripleo
    config_dir: "{{ tripleo_container_manage_config }}"
    config_id: "{{ tripleo_container_manage_config_id }}"
    config_patterns: "{{ tripleo_container_manage_config_patterns }}"
    config_overrides: "{{ tripleo_container_manage_config_overrides }}"
    config_hash: "{{ tripleo_container_manage_check_puppet_config }}"
    clean_orphans: "{{ tripleo_container_manage_clean_orphans | bool and tripleo_container_manage_systemd_teardown | bool }}"
    concurrency: "{{ tripleo_container_manage_concurrency }}"
    job_timeout: "{{ tripleo_container_manage_create_retries | int * 5 }}"
    exec_timeout: "{{ tripleo_container_manage_exec_retries | int * 5 }}"
    keep_legacy_timers: "{{ tripleo_container_manage_healthcheck_disabled }}"
    log_base_path: "{{ tripleo_container_manage_log_path }}"
    valid_exit_code: "{{ tripleo_container_manage_valid_exit_code }}"
    show_secrets: "{{ not tripleo_container_manage_hide_sensitive_logs | bool }}"
    compat: true
    options: "{{ tripleo_container_manage_options }}"
  register: tripleo_container_manage_result

- name: Show each entry
  when: tripleo_container_manage_debug | bool and tripleo_container_manage_cli == 'podman'
  ansible.builtin.debug:
    var: tripleo_container_manage_result.containers

- name: Collect the commands that would run
  when: ansible_check_mode and tripleo_container_manage_result is changed
  ansible.builtin.set_fact:
    tripleo_container_manage_commands: >-
      {{ tripleo_container_manage_commands | default([]) + tripleo_container_manage_result.commands }}
  changed_when: true
  notify: List the commands that tripleo_container_manage would run
