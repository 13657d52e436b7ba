---
- name: Install the shutdown-ordering services
  ansible.builtin.import_tasks: shutdown.yml
  when: edpm_container_manage_systemd_order | bool

# In these releases no other role makes the directory, and logrotate_crond mounts its parent.
- name: Create the directory of the containers' logs
  become: true
  when: edpm_container_manage_release in ['fr1-fr3', 'any']
  ansible.builtin.file:
    path: "{{ edpm_container_manage_log_path }}"
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: Manage containers from {{ edpm_container_manage_config }}
  become: true
  when: edpm_container_manage_cli == 'podman'
  container_manage:
    flavor: edpm
    config_dir: "{{ edpm_container_manage_config }}"
    config_id: "{{ edpm_container_manage_config_id }}"
    config_patterns: "{{ edpm_container_manage_config_patterns }}"
    only: "{{ edpm_container_manage_containers }}"
    config_overrides: "{{ edpm_container_manage_config_overrides }}"
    config_hash: "{{ edpm_container_manage_update_config_hash }}"
    edpm_release: "{{ edpm_container_manage_release }}"
    clean_orphans: "{{ edpm_container_manage_clean_orphans | bool and edpm_container_manage_systemd_teardown | bool }}"
    concurrency: "{{ edpm_container_manage_concurrency }}"
    job_timeout: "{{ edpm_container_manage_create_retries | int * 5 }}"
    exec_timeout: "{{ edpm_container_manage_exec_retries | int * 5 }}"
    keep_legacy_timers: "{{ edpm_container_manage_healthcheck_disabled }}"
    log_base_path: "{{ edpm_container_manage_log_path }}"
    valid_exit_code: "{{ edpm_container_manage_valid_exit_code }}"
    show_secrets: "{{ not edpm_container_manage_hide_sensitive_logs | bool }}"
    compat: true
    options: "{{ edpm_container_manage_options }}"
  register: edpm_container_manage_result

- name: Show each entry
  when: edpm_container_manage_debug | bool and edpm_container_manage_cli == 'podman'
  ansible.builtin.debug:
    var: edpm_container_manage_result.containers

- name: Collect the commands that would run
  when: ansible_check_mode and edpm_container_manage_result is changed
  ansible.builtin.set_fact:
    edpm_container_manage_commands: >-
      {{ edpm_container_manage_commands | default([]) + edpm_container_manage_result.commands }}
  changed_when: true
  notify: List the commands that edpm_container_manage would run
