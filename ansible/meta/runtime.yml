---
requires_ansible: ">=2.14.0"
plugin_routing:
  action:
    tripleo_container_manage:
      redirect: container_manage.podman.container_manage
    edpm_container_manage:
      redirect: container_manage.podman.container_manage
  modules:
    tripleo_container_manage:
      redirect: container_manage.podman.container_manage
    edpm_container_manage:
      redirect: container_manage.podman.container_manage
