# For `promtool test rules`. Each alert has a series that fires it, and a like one that must not.
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'container_manage_running{instance="a",name="down"}', values: 0x20}
      - {series: 'container_manage_held{instance="a",name="down"}', values: 0x20}
      - {series: 'container_manage_problem{instance="a",name="down"}', values: 1x20}
      - {series: 'container_manage_running{instance="a",name="stopped"}', values: 0x20}
      - {series: 'container_manage_held{instance="a",name="stopped"}', values: 1x20}
      - {series: 'container_manage_running{instance="a",name="sick"}', values: 1x20}
      - {series: 'container_manage_unhealthy{instance="a",name="sick"}', values: 1x20}
      - {series: 'container_manage_problem{instance="a",name="sick"}', values: 1x20}
      - {series: 'container_manage_unhealthy{instance="a",name="well"}', values: 0x20}
      - {series: 'container_manage_problem{instance="a",name="well"}', values: 0x20}
      - {series: 'container_manage_problem{instance="a",name="backup"}', values: 1x20}
    alert_rule_test:
      - {alertname: ContainerDown, eval_time: 0m, exp_alerts: []}
      - alertname: ContainerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: down}
            exp_annotations:
              summary: "down is not running on a"
      - {alertname: ContainerUnhealthy, eval_time: 0m, exp_alerts: []}
      - alertname: ContainerUnhealthy
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, name: sick}
            exp_annotations:
              summary: "sick fails its healthcheck on a"
      - {alertname: ContainerHasProblem, eval_time: 10m, exp_alerts: []}
      - alertname: ContainerHasProblem
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: backup}
            exp_annotations:
              summary: "backup has a problem on a: see `container-manage status`"

  - interval: 5m
    input_series:
      - {series: 'container_manage_restarts{instance="a",name="looping"}', values: 0+10x6}
      - {series: 'container_manage_restarts{instance="a",name="calm"}', values: 40 40 0 0 0 0}
    alert_rule_test:
      - {alertname: ContainerKeepsRestarting, eval_time: 0m, exp_alerts: []}
      - alertname: ContainerKeepsRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: looping}
            exp_annotations:
              summary: "looping keeps restarting on a"

  - interval: 5m
    input_series:
      - {series: 'container_manage_drift{instance="a",name="edited"}', values: 1x20}
      - {series: 'container_manage_drift{instance="a",name="same"}', values: 0x20}
      - {series: 'container_manage_drift{instance="a",name="hotfixed"}', values: 1x20}
      - {series: 'container_manage_held{instance="a",name="hotfixed"}', values: 1x20}
      - {series: 'container_manage_held{instance="a",name="unknown"}', values: 0x20}
    alert_rule_test:
      - {alertname: ContainerDrifted, eval_time: 55m, exp_alerts: []}
      - alertname: ContainerDrifted
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: edited}
            exp_annotations:
              summary: "edited differs from its definition on a"
      - {alertname: ContainerHeld, eval_time: 55m, exp_alerts: []}
      - alertname: ContainerHeld
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, name: hotfixed}
            exp_annotations:
              summary: "hotfixed is held on a: it was stopped, overridden or rolled back"

  - interval: 5m
    input_series:
      - {series: 'container_manage_input_errors{instance="a"}', values: 2x60}
      - {series: 'container_manage_input_errors{instance="b"}', values: 0x60}
      - {series: 'container_manage_failures_total{instance="a"}', values: 0+1x60}
      - {series: 'container_manage_failures_total{instance="b"}', values: 0 1x60}
      - {series: 'container_manage_paused{instance="a"}', values: 1x60}
      - {series: 'container_manage_paused{instance="b"}', values: 0x60}
      - {series: 'container_manage_observed_timestamp_seconds{instance="a"}', values: 0x60}
      - {series: 'container_manage_observed_timestamp_seconds{instance="b"}', values: 0+300x60}
    alert_rule_test:
      - {alertname: ContainerManageDefinitionsInvalid, eval_time: 10m, exp_alerts: []}
      - alertname: ContainerManageDefinitionsInvalid
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "No definition is applied on a, because one has a mistake"
      - {alertname: ContainerManageKeepsFailing, eval_time: 30m, exp_alerts: []}
      - alertname: ContainerManageKeepsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The daemon's runs keep failing on a"
      - {alertname: ContainerManagePaused, eval_time: 3h55m, exp_alerts: []}
      - alertname: ContainerManagePaused
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "Nothing is healed on a until `container-manage resume`"
      - {alertname: ContainerManageMetricsStale, eval_time: 30m, exp_alerts: []}
      - alertname: ContainerManageMetricsStale
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: "The metrics of a are over 30 minutes old, so the other alerts are blind"

  - interval: 5m
    input_series:
      - {series: 'container_manage_build_info{job="east",instance="a",version="2.0.0"}', values: 1x300}
      - {series: 'container_manage_build_info{job="east",instance="b",version="2.1.0"}', values: 1x300}
      - {series: 'container_manage_build_info{job="west",instance="c",version="2.0.0"}', values: 1x300}
      - {series: 'container_manage_build_info{job="west",instance="d",version="2.0.0"}', values: 1x300}
      - {series: 'container_manage_image_info{job="east",instance="a",name="web",image_id="01"}', values: 1x300}
      - {series: 'container_manage_image_info{job="east",instance="b",name="web",image_id="02"}', values: 1x300}
      - {series: 'container_manage_image_info{job="east",instance="a",name="db",image_id="03"}', values: 1x300}
      - {series: 'container_manage_image_info{job="east",instance="b",name="db",image_id="03"}', values: 1x300}
    alert_rule_test:
      - {alertname: ContainerManageVersionsDiffer, eval_time: 23h, exp_alerts: []}
      - alertname: ContainerManageVersionsDiffer
        eval_time: 1d
        exp_alerts:
          - exp_labels: {severity: info, job: east}
            exp_annotations:
              summary: "The nodes of east run 2 versions of container-manage"
      - {alertname: ContainerImagesDiffer, eval_time: 5h, exp_alerts: []}
      - alertname: ContainerImagesDiffer
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: info, job: east, name: web}
            exp_annotations:
              summary: "web runs 2 different images on the nodes of east"
