---
argument_specs:
  main:
    short_description: Make a step's containers and units match its definitions
    options:
      tripleo_container_manage_hide_sensitive_logs:
        description: Keeps environment values out of commands, diffs and logs.
        type: bool
      tripleo_container_manage_debug:
        description: Prints each entry's action and reason.
        type: bool
      tripleo_container_manage_clean_orphans:
        description: Removes containers whose files are gone.
        type: bool
      tripleo_container_manage_check_puppet_config:
        description: Replaces a container when its mounted configuration changes.
        type: bool
      tripleo_container_manage_cli:
        description: The container engine. With any other than podman, the role does nothing.
        type: str
      tripleo_container_manage_concurrency:
        description: How many entries run at once.
        type: int
      tripleo_container_manage_config:
        description: The directory of definitions. One that does not exist is no error.
        type: path
      tripleo_container_manage_config_id:
        description: The step's name on the node.
        type: str
      tripleo_container_manage_config_overrides:
        description: Keys to replace, by container name.
        type: dict
      tripleo_container_manage_config_patterns:
        description: A glob that picks files, or a list of them.
        type: raw
      tripleo_container_manage_create_retries:
        description: The time to wait for a job, in units of 5 seconds.
        type: int
      tripleo_container_manage_exec_retries:
        description: The time to wait for an exec, in units of 5 seconds.
        type: int
      tripleo_container_manage_healthcheck_disabled:
        description: Keeps legacy healthcheck timers. Containers still get their healthchecks.
        type: bool
      tripleo_container_manage_log_path:
        description: Where containers' log files go.
        type: path
      tripleo_container_manage_systemd_order:
        description: Also installs the shutdown-ordering services, as shutdown.yml does.
        type: bool
      tripleo_container_manage_systemd_teardown:
        description: When false, orphans are not removed.
        type: bool
      tripleo_container_manage_valid_exit_code:
        description: Exit codes that count as a job's success. With this, detached jobs are awaited too.
        type: raw
      tripleo_container_manage_options:
        description: Further arguments for the container_manage module, such as rollback or wait.
        type: dict
  shutdown:
    short_description: Install the shutdown-ordering and netns-placeholder services
    options: {}
