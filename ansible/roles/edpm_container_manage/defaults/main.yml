---
# meta/argument_specs.yml describes these.
edpm_container_manage_hide_sensitive_logs: "{{ hide_sensitive_logs | default(true) }}"
edpm_container_manage_debug: "{{ ansible_verbosity | int >= 2 }}"
edpm_container_manage_clean_orphans: true
edpm_container_manage_update_config_hash: true
edpm_container_manage_cli: podman
edpm_container_manage_concurrency: 1
edpm_container_manage_config: /var/lib/edpm-config/
edpm_container_manage_config_id: edpm
edpm_container_manage_config_overrides: {}
edpm_container_manage_config_patterns: "{{ '*.yml' if '*.yml' in edpm_container_manage_original else '*.json' }}"
edpm_container_manage_containers: []
edpm_container_manage_create_retries: 120
edpm_container_manage_exec_retries: 120
edpm_container_manage_healthcheck_disabled: false
edpm_container_manage_log_path: /var/log/containers/stdouts
edpm_container_manage_release: >-
  {{ 'any' if not edpm_container_manage_original
     else 'fr1-fr3' if 'log_opt' in edpm_container_manage_original
     else 'fr4' if 'ansible-generated' in edpm_container_manage_original
     else 'stable' if 'healthchecks' in edpm_container_manage_original
     else 'fr5-fr6' }}
edpm_container_manage_systemd_order: false
edpm_container_manage_systemd_teardown: true
edpm_container_manage_valid_exit_code: []
edpm_container_manage_options: {}
