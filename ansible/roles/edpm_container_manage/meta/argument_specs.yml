---
argument_specs:
  main:
    short_description: Make a step's containers and units match its definitions
    options:
      edpm_container_manage_hide_sensitive_logs:
        description: Keeps environment values out of commands, diffs and logs.
        type: bool
      edpm_container_manage_debug:
        description: Prints each entry's action and reason.
        type: bool
      edpm_container_manage_clean_orphans:
        description: Removes containers whose files are gone.
        type: bool
      edpm_container_manage_update_config_hash:
        description: Replaces a container when its mounted configuration changes.
        type: bool
      edpm_container_manage_cli:
        description: The container engine. With any other than podman, the role does nothing.
        type: str
      edpm_container_manage_concurrency:
        description: How many entries run at once.
        type: int
      edpm_container_manage_config:
        description: The directory of definitions. One that does not exist is no error.
        type: path
      edpm_container_manage_config_id:
        description: The step's name on the node.
        type: str
      edpm_container_manage_config_overrides:
        description: Keys to replace, by a regular expression of container names.
        type: dict
      edpm_container_manage_config_patterns:
        description: A glob that picks files, or a list of them.
        type: raw
      edpm_container_manage_containers:
        description: If there are any, only the containers with these names are managed.
        type: raw
      edpm_container_manage_release:
        description: >-
          Whose config hash to reproduce, as the module's edpm_release. Inside edpm's collection the
          default is that collection's release.
        type: str
      edpm_container_manage_create_retries:
        description: The time to wait for a job, in units of 5 seconds.
        type: int
      edpm_container_manage_exec_retries:
        description: The time to wait for an exec, in units of 5 seconds.
        type: int
      edpm_container_manage_healthcheck_disabled:
        description: Keeps legacy healthcheck timers. Containers still get their healthchecks.
        type: bool
      edpm_container_manage_log_path:
        description: Where containers' log files go.
        type: path
      edpm_container_manage_systemd_order:
        description: Also installs the shutdown-ordering services, as shutdown.yml does.
        type: bool
      edpm_container_manage_systemd_teardown:
        description: When false, orphans are not removed.
        type: bool
      edpm_container_manage_valid_exit_code:
        description: Exit codes that count as a job's success. With this, detached jobs are awaited too.
        type: raw
      edpm_container_manage_options:
        description: Further arguments for the container_manage module, such as rollback or wait.
        type: dict
  shutdown:
    short_description: Install the shutdown-ordering and netns-placeholder services
    options: {}
