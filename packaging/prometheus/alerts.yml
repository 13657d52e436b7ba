# Prometheus rules for the metrics that `--metrics-file` writes. Name this file under `rule_files`.
groups:
  - name: container-manage
    rules:
      # One that is held has been stopped on purpose, or has ContainerHeld.
      - alert: ContainerDown
        expr: container_manage_running == 0 unless container_manage_held == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} is not running on {{ $labels.instance }}"

      - alert: ContainerUnhealthy
        expr: container_manage_unhealthy == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} fails its healthcheck on {{ $labels.instance }}"

      # The count returns to zero at a start on purpose, which `increase` allows for.
      - alert: ContainerKeepsRestarting
        expr: increase(container_manage_restarts[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} keeps restarting on {{ $labels.instance }}"

      # What the first two leave, such as a failed job or an update that stopped half-way.
      - alert: ContainerHasProblem
        expr: >-
          container_manage_problem == 1
          unless (container_manage_running == 0 unless container_manage_held == 1)
          unless container_manage_unhealthy == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has a problem on {{ $labels.instance }}: see `container-manage status`"

      # Where drift is unknown there is no sample, and so no alert.
      - alert: ContainerDrifted
        expr: container_manage_drift == 1 unless container_manage_held == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} differs from its definition on {{ $labels.instance }}"

      - alert: ContainerHeld
        expr: container_manage_held == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is held on {{ $labels.instance }}: it was stopped, overridden or rolled back"

      - alert: ContainerManageDefinitionsInvalid
        expr: container_manage_input_errors > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No definition is applied on {{ $labels.instance }}, because one has a mistake"

      # The daemon rests for up to ten minutes between attempts. One failure alone does not last.
      - alert: ContainerManageKeepsFailing
        expr: increase(container_manage_failures_total[20m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The daemon's runs keep failing on {{ $labels.instance }}"

      - alert: ContainerManagePaused
        expr: container_manage_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "Nothing is healed on {{ $labels.instance }} until `container-manage resume`"

      # node_exporter goes on serving the file after its writer has died.
      - alert: ContainerManageMetricsStale
        expr: time() - container_manage_observed_timestamp_seconds > 30 * 60
        labels: {severity: critical}
        annotations:
          summary: "The metrics of {{ $labels.instance }} are over 30 minutes old, so the other alerts are blind"

      - alert: ContainerManageVersionsDiffer
        expr: count by (job) (count by (job, version) (container_manage_build_info)) > 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The nodes of {{ $labels.job }} run {{ $value }} versions of container-manage"

      - alert: ContainerImagesDiffer
        expr: >-
          count by (job, config_id, name)
          (count by (job, config_id, name, image_id) (container_manage_image_info)) > 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} runs {{ $value }} different images on the nodes of {{ $labels.job }}"
