---
requires_ansible: ">=2.14.0"
plugin_routing:
  modules:
    tripleo_container_manage:
      redirect: container_manage.podman.container_manage
    edpm_container_manage:
      redirect: container_manage.podman.container_manage
