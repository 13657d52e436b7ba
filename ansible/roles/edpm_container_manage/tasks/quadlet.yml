---
# Stands in for all that follows the render task in edpm_container_standalone's quadlet.yml.
- name: Apply the Quadlet files of {{ edpm_container_standalone_service }}
  become: true
  when: edpm_container_standalone_quadlet_defs | length > 0
  container_manage:
    flavor: edpm
    config_dir: "{{ edpm_container_standalone_quadlet_staging_dir }}"
    config_id: edpm_quadlet
    only: "{{ edpm_container_standalone_quadlet_defs | map('regex_replace', '^', 'edpm_') | list }}"
    config_hash: true
    clean_orphans: false
    take_over: true
    # As with edpm's own tasks: a probe may work only later, and a pull ahead restarts nothing.
    wait: running
    on_new_image: report
    options: "{{ edpm_container_manage_options }}"
  register: edpm_container_manage_result
