---
- name: Apply step {{ item }}
  container_manage.podman.container_manage:
    config_dir: /lab/steps/step_{{ item }}
  notify: Note the change
