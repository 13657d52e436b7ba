---
# Inside edpm's collection, the text of its own modules tells which release this role stands in for.
edpm_container_manage_modules: "{{ role_path }}/../../plugins/modules"
edpm_container_manage_original: >-
  {{ lookup('ansible.builtin.file',
            edpm_container_manage_modules ~ '/container_config_hash.py',
            edpm_container_manage_modules ~ '/edpm_container_manage.py')
     if (edpm_container_manage_modules ~ '/edpm_container_manage.py') is file else '' }}
