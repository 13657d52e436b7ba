---
DOCUMENTATION:
  module: container_manage
  short_description: Make Podman containers and systemd units match a directory of definitions
  description:
    - Reads one file per container, decides what must change, and changes only that.
    - Supports check mode, diff mode, C(no_log) and C(async). Needs root, unless I(rootless) is set.
    - >-
      Called as C(tripleo_container_manage) or C(edpm_container_manage), it has that module's
      defaults, which are its flavor, I(compat), C(*.json), one entry at a time and no orphans removed.
  author: The container-manage contributors
  options:
    config_dir:
      description: >-
        A Compose project, one step, or a tree of C(step_N) directories.
        One that does not exist is a warning. Its
        C(.container-manage.yml) gives the arguments that the task leaves out. Required unless
        I(containers), I(name) or I(shutdown_units) is given, or I(state) needs no definitions.
      type: path
    config_id:
      description: >-
        The step's name on the node. The default is C(FLAVOR_stepN) for a directory named C(step_N),
        and otherwise the flavor. For the plain flavor, the directory's name stands for FLAVOR.
      type: str
    config_patterns:
      description: Globs that pick files. The other files' containers are kept.
      type: list
      elements: str
      aliases: [pattern]
    only:
      description: Of those files, takes only the ones with these names. An empty list takes all.
      type: list
      elements: str
    containers:
      description: >-
        Definitions by name, in place of I(config_dir); they need a I(config_id). A list of names
        means the same as I(only).
      type: raw
    quadlets:
      description: >-
        The texts of Quadlet files by their names, in place of I(config_dir); they need a I(config_id).
        Drop-ins, and files that they name by a relative path, go under those paths.
      type: dict
    quadlet:
      description: Applies the Quadlet files of a directory that has JSON or YAML too.
      type: bool
      default: false
    file:
      description: Compose files, in place of C(compose.yaml). Each is laid over those before it. The stack remembers them.
      type: list
      elements: str
    profile:
      description: The Compose profiles whose services run too. The stack remembers them.
      type: list
      elements: str
    project_name:
      description: What a Compose project's containers, networks and volumes are named after. The stack remembers it.
      type: str
    env_file:
      description: Files of variables for a Compose project, in place of C(.env). The stack remembers them.
      type: list
      elements: str
    data:
      description: With I(state=rolled_back), also restores the snapshots of the updates that are undone.
      type: bool
      default: false
    keep_data:
      description: With I(state=rolled_back), leaves the data as it is, although such an update took a snapshot.
      type: bool
      default: false
    restore:
      description: With I(state=snapshots), the ID of the copy that is to take the place of its data.
      type: int
    remove:
      description: With I(state=snapshots), the ID of the copy to delete.
      type: int
    config_overrides:
      description: >-
        Keys to replace, by container name. With the edpm flavor, names are regular expressions.
      type: dict
    override:
      description: Overrides written as C(NAME.KEY=VALUE).
      type: list
      elements: str
    overrides:
      description: A file of overrides on the node.
      type: path
    state:
      description: >-
        C(present) applies the definitions. The next five act on I(name), or else on the services that
        I(config_dir) and I(config_patterns) select. C(absent) also removes their jobs, networks and
        secrets, and never removes volumes. C(reconnected) restores published ports after a firewall
        reload. C(rolled_back) returns I(name) to its previous revision, or else the stack that
        I(config_dir) or I(config_id) names to I(generation), or else the node.
        C(pulled) fetches missing images and stages newer ones. C(pruned) removes the
        images and log files that nothing needs. C(status), C(health) and C(generations) change nothing,
        and do not fail for what they find.
        C(status) shows the node, or the stack in I(config_dir), with its drift.
        C(health) runs the healthchecks of I(name), or else of all. C(generations) lists those that
        are kept. C(snapshots) lists the copies of data, unless I(restore) or I(remove) is given.
      type: str
      choices:
        - present
        - started
        - stopped
        - restarted
        - reconnected
        - absent
        - rolled_back
        - pulled
        - pruned
        - status
        - health
        - generations
        - snapshots
      default: present
    generation:
      description: >-
        With C(state=rolled_back), the generation to return to. The default is the last good
        release, so without this each run goes one release further back.
      type: int
    force:
      description: With C(state=rolled_back), also returns the entries whose C(rollback) is false.
      type: bool
      default: false
    atomic:
      description: If anything fails, undoes all that the task has changed.
      type: bool
      default: false
    pull:
      description: >-
        Which images to fetch. C(newer) takes what C(state=pulled) staged, or else asks the registry.
      type: str
      choices: [missing, newer, never]
      default: missing
    expect:
      description: Changes nothing unless the plan has this C(plan_id), which check mode returns.
      type: str
    message:
      description: Why this is done, for the history and the generation.
      type: str
    keep_generations:
      description: How many generations to keep.
      type: int
      default: 10
    persist:
      description: With C(state=stopped), keeps them down through reboots and applies, until C(started).
      type: bool
      default: false
    name:
      description: The managed containers that I(state) acts on.
      type: list
      elements: str
      aliases: [names]
    shutdown_units:
      description: >-
        Installs the shutdown-ordering and C(netns-placeholder) services, and does nothing else.
      type: bool
      default: false
    flavor:
      description: Whose labels, unit names and logs to use. A new directory of Quadlet files is C(plain).
      type: str
      choices: [tripleo, edpm, plain]
      default: tripleo
    compat:
      description: Takes the defaults that deployments made for the original role rely on.
      type: bool
      default: false
    config_hash:
      description: Replaces a container when its mounted configuration changes.
      type: bool
      default: false
    edpm_release:
      description: Which release of the edpm role to follow, in that hash and in I(legacy_labels).
      type: str
      choices: [any, fr1-fr3, fr4, fr5-fr6, stable]
      default: any
    legacy_labels:
      description: Labels new containers as the original role does, passwords included.
      type: bool
      default: false
    healthcheck_disabled:
      description: Gives containers no healthcheck, and keeps legacy healthcheck timers.
      type: bool
      default: false
    keep_legacy_timers:
      description: Keeps legacy healthcheck timers.
      type: bool
      default: false
    log_base_path:
      description: Where containers' log files go.
      type: path
      default: /var/log/containers/stdouts
      aliases: [log_path]
    log_max_size:
      description: The size at which a log file starts anew, such as C(100m).
      type: str
    strategy:
      description: Whether an entry with C(after) also waits for every lower order.
      type: str
      choices: [linear, free]
      default: linear
    valid_exit_code:
      description: >-
        Exit codes that count as a job's success. With this, detached jobs are awaited too.
      type: list
      elements: int
    concurrency:
      description: How many entries run at once. The default is the CPU count, from 2 to 8.
      type: int
    keep_going:
      description: Carries on after a failure.
      type: bool
      default: false
    force_handlers:
      description: Runs the definitions' queued handlers even after a failure.
      type: bool
      default: false
    clean_orphans:
      description: Removes containers whose files are gone.
      type: bool
      default: true
    allow_empty:
      description: Lets an empty directory remove all of its step's containers.
      type: bool
      default: false
    take_over:
      description: Replaces a container that holds a wanted name and is managed by something else.
      type: bool
      default: false
    rerun:
      description: >-
        Which converged work runs again. The default is C(none), or C(all) with I(compat).
      type: str
      choices: [none, execs, all]
    wait:
      description: >-
        What a new container must reach. The default is C(auto), or C(running) with I(compat).
      type: str
      choices: [auto, running, healthy]
    settle:
      description: >-
        How long a new container must stay up before later entries go on. Seconds, or a duration
        such as C(10m). The default is C(250ms) for a replacement, and C(1s) otherwise or with I(compat).
      type: str
    alert:
      description: >-
        A command, as a list of words, to run for each event such as a rollback. It gets one JSON
        object on its standard input.
      type: list
      elements: str
    follow:
      description: >-
        When a daemon that applies the directory asks the registry for newer images, as a calendar
        event such as C(daily).
      type: str
    min_age:
      description: >-
        How long the node must have known a newer image before the daemon takes it. Seconds, or a
        duration such as C(2d).
      type: str
    probation:
      description: >-
        How long a replacement is watched after that, and undone if it fails. The default is
        C(10s), or C(0) with I(compat).
      type: str
    rollback:
      description: Brings the old container back when its replacement fails. On unless I(compat) is.
      type: bool
    on_new_image:
      description: >-
        When a tag has come to mean another image. The default is C(replace), or C(report) with
        I(compat).
      type: str
      choices: [replace, report]
    on_other_config_id:
      description: >-
        When another step holds a wanted name. The default is C(conflict), or C(replace) with
        I(compat).
      type: str
      choices: [conflict, replace]
    on_timeout:
      description: >-
        When a job or an exec outlasts its timeout. The default is C(fail), or C(warn) with
        I(compat).
      type: str
      choices: [fail, warn]
    on_restart_never:
      description: >-
        Whether a job with a C(restart) key is run or only created. The default is C(run), or
        C(create) with I(compat) and the edpm flavor.
      type: str
      choices: [run, create]
    job_timeout:
      description: >-
        How long to wait for a job. Seconds, or a duration such as C(10m). C(0) means no limit,
        or no wait where I(on_timeout) is C(warn).
      type: str
      default: 10m
    exec_timeout:
      description: >-
        How long to wait for an exec. Seconds, or a duration such as C(10m). C(0) means no limit.
      type: str
      default: 10m
    retries:
      description: How often a failed entry is tried again, unless it says otherwise.
      type: int
      default: 0
    retry_sleep:
      description: The pause before each retry. Seconds, or a duration such as C(10m).
      type: str
      default: 30s
    pull_retries:
      description: How often a failed pull is tried again.
      type: int
      default: 3
    pull_timeout:
      description: How long one attempt at a pull may take. Seconds, or a duration such as C(10m).
      type: str
      default: 30m
    call_timeout:
      description: >-
        How long Podman or systemd may take to answer one call. Seconds, or a duration such as
        C(10m).
      type: str
      default: 60s
    rootless:
      description: Manage the containers of the user that the task runs as, such as its C(become_user).
      type: bool
      default: false
    podman_socket:
      description: Podman's API socket. By default C(/run/podman/podman.sock), or with O(rootless) the user's.
      type: path
    state_dir:
      description: Where results, holds and notifications are kept. By default C(/var/lib/container-manage), or with
        O(rootless) C(~/.local/state/container-manage).
      type: path
    options:
      description: More of these arguments, as one mapping. They overrule those given directly.
      type: dict
    show_secrets:
      description: Shows environment values in commands, diffs and logs. C(no_log) overrules it.
      type: bool
      default: false
    debug:
      description: Logs each decision and each call to the module's standard error.
      type: bool
      default: false
      aliases: [verbose]

EXAMPLES: |
  - name: Apply every step
    container_manage.podman.container_manage:
      config_dir: /etc/container-manage/steps

  - name: Hotfix one image
    container_manage.podman.container_manage:
      config_dir: /etc/container-manage/steps/step_2
      config_patterns: app.yml
      config_overrides:
        app: {image: registry.example/app:1.2-fix}

  - name: Return a service to its previous revision
    container_manage.podman.container_manage:
      name: app
      state: rolled_back

  - name: Restart a service
    container_manage.podman.container_manage:
      name: proxy
      state: restarted

RETURN:
  containers:
    description: >-
      Each entry's C(name), C(config_id), C(action), C(reason) and C(result), and a failure's
      C(error) and C(output). With C(state=status) or C(state=health), the rows of that command.
    returned: except with C(state=generations)
    type: list
    elements: dict
  commands:
    description: The C(podman) and C(systemctl) commands that match what was done, or would be.
    returned: unless the state only looks
    type: list
    elements: str
  images:
    description: Each pull and each image removed. A staged one has its C(image_id) and C(replaces).
    returned: unless the state only looks
    type: list
    elements: dict
  plan_id:
    description: The plan's ID, for I(expect).
    returned: in check mode, with C(state=present)
    type: str
  generation:
    description: The generation that the task recorded, or else the newest.
    returned: when it changed a revision, and with C(state=status) or C(state=generations)
    type: int
  previous_generation:
    description: The generation that the task began from, which returns the node to what it was.
    returned: when it changed a revision on a node that was not empty
    type: int
  summary:
    description: The run in one line.
    returned: unless the state only looks
    type: str
  drift:
    description: Whether the files that were applied differ from the node.
    returned: with C(state=status)
    type: bool
  problems:
    description: Whether something is down, unhealthy or has failed.
    returned: with C(state=status)
    type: bool
  release:
    description: The version of container-manage.
    returned: with C(state=status)
    type: str
  healthy:
    description: Whether every service runs and every probe has passed.
    returned: with C(state=health)
    type: bool
  generations:
    description: Each generation's C(number), C(time), C(reason) and C(changes).
    returned: with C(state=generations)
    type: list
    elements: dict
