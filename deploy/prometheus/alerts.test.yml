# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: A quota's month warns from 80%, once for all replicas, and a full resource does not
    interval: 1m
    input_series:
      - {series: 'nodekeeper_quota_limit{quota="vision", resource="monthly_cost", instance="a"}', values: 100x9}
      - {series: 'nodekeeper_quota_used{quota="vision", resource="monthly_cost", instance="a"}', values: 70+2x9}
      - {series: 'nodekeeper_quota_used{quota="vision", resource="monthly_cost", instance="b"}', values: 70+2x9}
      - {series: 'nodekeeper_quota_limit{quota="vision", resource="GPU", instance="a"}', values: 16x9}
      - {series: 'nodekeeper_quota_used{quota="vision", resource="GPU", instance="a"}', values: 16x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: NodekeeperQuotaMonth, exp_alerts: []}
      - eval_time: 5m
        alertname: NodekeeperQuotaMonth
        exp_alerts:
          - exp_labels: {severity: warning, quota: vision}
            exp_annotations:
              summary: The quota vision has spent 80% of its month.
              action: Read `nodekeeper quotas`. At 100% launches stop, but running machines go on costing.

  - name: One replica down is a warning, and both down is one page
    interval: 1m
    input_series:
      - series: up{job="nodekeeper", instance="a"}
        values: 1x4 0x30
      - series: up{job="nodekeeper", instance="b"}
        values: 1x19 0x15
    alert_rule_test:
      - {eval_time: 9m, alertname: NodekeeperReplicaDown, exp_alerts: []}
      - eval_time: 11m
        alertname: NodekeeperReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: nodekeeper, instance: a}
            exp_annotations:
              summary: The replica a cannot be scraped.
              action: Read its log. Another replica still answers.
      - {eval_time: 19m, alertname: NodekeeperDown, exp_alerts: []}
      - {eval_time: 21m, alertname: NodekeeperDown, exp_alerts: []}
      - eval_time: 23m
        alertname: NodekeeperDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Nodekeeper replica can be scraped, so no alert about a cluster can fire.
              action: Ask /healthz, then /readyz for the database. If both answer, check the scrape token.
      - {eval_time: 30m, alertname: NodekeeperReplicaDown, exp_alerts: []}
      - {eval_time: 30m, alertname: NodekeeperNoClusters, exp_alerts: []}

  - name: A job with no targets is down
    interval: 1m
    input_series:
      - series: up{job="another", instance="a"}
        values: 1x10
    alert_rule_test:
      - eval_time: 3m
        alertname: NodekeeperDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Nodekeeper replica can be scraped, so no alert about a cluster can fire.
              action: Ask /healthz, then /readyz for the database. If both answer, check the scrape token.

  - name: Three restarts are reported, and one is not
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="nodekeeper", instance="a"}
        values: 1x4 2x4 3x4 4x4
      - series: process_start_time_seconds{job="nodekeeper", instance="b"}
        values: 1x9 2x9
    alert_rule_test:
      - {eval_time: 12m, alertname: NodekeeperReplicaRestarting, exp_alerts: []}
      - eval_time: 16m
        alertname: NodekeeperReplicaRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: nodekeeper, instance: a}
            exp_annotations:
              summary: The replica a has restarted 3 times in 30 minutes.
              action: Read its log, and check its memory limit.

  - name: Server errors are summed over replicas, and probes do not dilute them
    interval: 1m
    input_series:
      - series: nodekeeper_http_request_duration_seconds_count{instance="a", route="/v1/clusters", status="503"}
        values: 0+10x30
      - series: nodekeeper_http_request_duration_seconds_count{instance="b", route="/v1/clusters", status="200"}
        values: 0+90x30
      - series: nodekeeper_http_request_duration_seconds_count{instance="b", route="/healthz", status="200"}
        values: 0+900x30
    alert_rule_test:
      - {eval_time: 9m, alertname: NodekeeperServerErrors, exp_alerts: []}
      - eval_time: 15m
        alertname: NodekeeperServerErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 10% of API requests fail with a server error.
              action: Look for database_unavailable and request_failed in the log. A full disk fails only writes.

  - name: Refused requests and rare errors are not reported
    interval: 1m
    input_series:
      - series: nodekeeper_http_request_duration_seconds_count{instance="a", route="/v1/clusters", status="500"}
        values: 0+1x30
      - series: nodekeeper_http_request_duration_seconds_count{instance="a", route="/v1/clusters", status="409"}
        values: 0+99x30
    alert_rule_test:
      - {eval_time: 20m, alertname: NodekeeperServerErrors, exp_alerts: []}

  - name: Requests are slow once over one in twenty is
    interval: 1m
    input_series:
      - series: nodekeeper_http_request_duration_seconds_bucket{instance="a", route="/v1/clusters", le="2.5"}
        values: 0+99x20 2060+80x30
      - series: nodekeeper_http_request_duration_seconds_bucket{instance="a", route="/v1/clusters", le="10.0"}
        values: 0+100x51
      - series: nodekeeper_http_request_duration_seconds_bucket{instance="a", route="/v1/clusters", le="+Inf"}
        values: 0+100x51
    alert_rule_test:
      - {eval_time: 30m, alertname: NodekeeperSlowRequests, exp_alerts: []}
      - eval_time: 45m
        alertname: NodekeeperSlowRequests
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 5% of API requests take longer than 2.5 s.
              action: Check the load on the database and the CPU of the replicas.

  - name: A token that sees no cluster is reported once
    interval: 1m
    input_series:
      - series: up{job="nodekeeper", instance="a"}
        values: 1x30
      - series: up{job="nodekeeper", instance="b"}
        values: 1x30
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="stuck_instance"}
        values: _x20 0x10
    alert_rule_test:
      - {eval_time: 14m, alertname: NodekeeperNoClusters, exp_alerts: []}
      - eval_time: 16m
        alertname: NodekeeperNoClusters
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Scrapes work but show no cluster, so no alert about a cluster can fire.
              action: Check which clusters the scrape token may see, and the database URL.
      - {eval_time: 21m, alertname: NodekeeperNoClusters, exp_alerts: []}

  - name: A GCS that stays away is reported, and a blip is not
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="gcs_unreachable"}
        values: 0 1 1 0 0 1x15
      - series: nodekeeper_problems{instance="b", cluster="prod", kind="gcs_unreachable"}
        values: 0 1 1 0 0 1x15
    alert_rule_test:
      - {eval_time: 2m, alertname: NodekeeperGcsUnreachable, exp_alerts: []}
      - eval_time: 8m
        alertname: NodekeeperGcsUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: The GCS of prod does not answer, so drains and demand wait.
              action: Check the head, gcs_address and ray_token_file.
      - {eval_time: 20m, alertname: NodekeeperProblem, exp_alerts: []}

  - name: Only the cluster whose autoscaler is silent is reported
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="autoscaler_silent"}
        values: 1x15
      - series: nodekeeper_problems{instance="b", cluster="prod", kind="autoscaler_silent"}
        values: 1x15
      - series: nodekeeper_problems{instance="a", cluster="staging", kind="autoscaler_silent"}
        values: 0x15
      - series: nodekeeper_problems{instance="b", cluster="staging", kind="autoscaler_silent"}
        values: 0x15
    alert_rule_test:
      - {eval_time: 2m, alertname: NodekeeperAutoscalerSilent, exp_alerts: []}
      - eval_time: 4m
        alertname: NodekeeperAutoscalerSilent
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: The autoscaler of prod has gone silent.
              action: Check that it runs on the head and can reach Nodekeeper.
      - {eval_time: 15m, alertname: NodekeeperProblem, exp_alerts: []}

  - name: A cluster that no worker watches is reported
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="workers_silent"}
        values: 1x15
    alert_rule_test:
      - {eval_time: 0m, alertname: NodekeeperWorkersSilent, exp_alerts: []}
      - eval_time: 2m
        alertname: NodekeeperWorkersSilent
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: No worker is watching prod, so nothing is installed or drained.
              action: Start `nodekeeper worker`, or serve without --no-workers.
      - {eval_time: 15m, alertname: NodekeeperProblem, exp_alerts: []}

  - name: A notice for the head is reported at once
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="head_interrupted"}
        values: 0 1x15
      - series: nodekeeper_problems{instance="b", cluster="prod", kind="head_interrupted"}
        values: 0 1x15
    alert_rule_test:
      - {eval_time: 0m, alertname: NodekeeperHeadInterrupted, exp_alerts: []}
      - eval_time: 1m
        alertname: NodekeeperHeadInterrupted
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: The cloud gave notice for the head of prod.
              action: Save the cluster's work, and move the head.
      - {eval_time: 15m, alertname: NodekeeperProblem, exp_alerts: []}

  - name: A sick node alerts once, even if it has gone before the next scrape
    interval: 1m
    input_series:
      - series: nodekeeper_faults_total{instance="a", cluster="prod", kind="gpu_xid"}
        values: 0x2 1x30
      - series: nodekeeper_faults_total{instance="b", cluster="prod", kind="gpu_xid"}
        values: 0x2 1x30
    alert_rule_test:
      - {eval_time: 2m, alertname: NodekeeperNodeSick, exp_alerts: []}
      - eval_time: 4m
        alertname: NodekeeperNodeSick
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, kind: gpu_xid}
            exp_annotations:
              summary: A node of prod was found sick, with a fault of the kind gpu_xid.
              action: "The instance.sick events have the evidence, and `nodekeeper moves` has the repair."
      - {eval_time: 25m, alertname: NodekeeperNodeSick, exp_alerts: []}

  - name: Leaks are counted once, and the alert outlives a change of replicas
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="suspected_leak"}
        values: 3x5 stale
      - series: nodekeeper_problems{instance="b", cluster="prod", kind="suspected_leak"}
        values: _x5 3x10
      - series: nodekeeper_problems{instance="c", cluster="prod", kind="suspected_leak"}
        values: _x7 3x8
    alert_rule_test:
      - {eval_time: 9m, alertname: NodekeeperSuspectedLeak, exp_alerts: []}
      - eval_time: 11m
        alertname: NodekeeperSuspectedLeak
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations:
              summary: "Machines of prod that may be up and unused: 3."
              action: "`nodekeeper status` names them. Look for them in the cloud's console."
      - {eval_time: 11m, alertname: NodekeeperProblem, exp_alerts: []}

  - name: Any other problem is a warning
    interval: 1m
    input_series:
      - series: nodekeeper_problems{instance="a", cluster="prod", kind="stuck_instance"}
        values: 2x15
      - series: nodekeeper_problems{instance="b", cluster="prod", kind="stuck_instance"}
        values: 2x15
    alert_rule_test:
      - {eval_time: 9m, alertname: NodekeeperProblem, exp_alerts: []}
      - eval_time: 11m
        alertname: NodekeeperProblem
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, kind: stuck_instance}
            exp_annotations:
              summary: "Problems of the kind stuck_instance in prod: 2."
              action: "`nodekeeper status` describes them."

  - name: An operation that no worker takes is reported
    interval: 1m
    input_series:
      - series: nodekeeper_operation_queue_age_seconds{instance="a", cluster="prod", kind="install"}
        values: 0+60x20
      - series: nodekeeper_operation_queue_age_seconds{instance="b", cluster="prod", kind="install"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 10m, alertname: NodekeeperOperationsWaiting, exp_alerts: []}
      - eval_time: 12m
        alertname: NodekeeperOperationsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, kind: install}
            exp_annotations:
              summary: A due install in prod has waited 12m 0s.
              action: Check that some process runs workers, and for installs check install.max_concurrent.

  - name: Installs that mostly fail are reported, and refused drains are not
    interval: 1m
    input_series:
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="install", state="failed"}
        values: 0x30 4x20
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="install", state="failed"}
        values: 0x30 4x20
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="install", state="succeeded"}
        values: 0x30 1x20
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="install", state="succeeded"}
        values: 0x30 1x20
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="drain", state="failed"}
        values: 0+1x51
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="drain", state="failed"}
        values: 0+1x51
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="drain", state="succeeded"}
        values: 0x51
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="drain", state="succeeded"}
        values: 0x51
    alert_rule_test:
      - {eval_time: 30m, alertname: NodekeeperOperationsFailing, exp_alerts: []}
      - eval_time: 40m
        alertname: NodekeeperOperationsFailing
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, kind: install}
            exp_annotations:
              summary: Most install operations in prod fail.
              action: Read the output of one with `nodekeeper logs`.

  - name: Two failures are not taken for four, and a few among many successes pass
    interval: 1m
    input_series:
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="stop", state="failed"}
        values: 0x30 2x20
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="stop", state="failed"}
        values: 0x30 2x20
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="stop", state="succeeded"}
        values: 0x51
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="stop", state="succeeded"}
        values: 0x51
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="install", state="failed"}
        values: 0x30 4x20
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="install", state="failed"}
        values: 0x30 4x20
      - series: nodekeeper_operations_ended_total{instance="a", cluster="prod", kind="install", state="succeeded"}
        values: 0+1x51
      - series: nodekeeper_operations_ended_total{instance="b", cluster="prod", kind="install", state="succeeded"}
        values: 0+1x51
    alert_rule_test:
      - {eval_time: 40m, alertname: NodekeeperOperationsFailing, exp_alerts: []}

  - name: Demand above the capacity is reported until it is met
    interval: 1m
    input_series:
      - series: nodekeeper_demand_requested{instance="a", cluster="prod", resource="CPU"}
        values: 64x40
      - series: nodekeeper_demand_requested{instance="b", cluster="prod", resource="CPU"}
        values: 64x40
      - series: nodekeeper_capacity{instance="a", cluster="prod", resource="CPU"}
        values: 48x34 64x5
      - series: nodekeeper_capacity{instance="b", cluster="prod", resource="CPU"}
        values: 48x34 64x5
    alert_rule_test:
      - {eval_time: 29m, alertname: NodekeeperDemandUnmet, exp_alerts: []}
      - eval_time: 31m
        alertname: NodekeeperDemandUnmet
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, resource: CPU}
            exp_annotations:
              summary: prod has had less CPU than was requested for 30 minutes.
              action: Read `nodekeeper demand` and `nodekeeper scores`, and check max_workers and the cloud's quota.
      - {eval_time: 36m, alertname: NodekeeperDemandUnmet, exp_alerts: []}

  - name: A resource that no node has is unmet, unless the capacity is unknown
    interval: 1m
    input_series:
      - series: nodekeeper_demand_requested{instance="a", cluster="prod", resource="GPU"}
        values: 8x40
      - series: nodekeeper_demand_requested{instance="b", cluster="prod", resource="GPU"}
        values: 8x40
      - series: nodekeeper_capacity{instance="a", cluster="prod", resource="CPU"}
        values: 4x40
      - series: nodekeeper_capacity{instance="b", cluster="prod", resource="CPU"}
        values: 4x40
      - series: nodekeeper_demand_requested{instance="a", cluster="staging", resource="GPU"}
        values: 8x40
      - series: nodekeeper_demand_requested{instance="b", cluster="staging", resource="GPU"}
        values: 8x40
    alert_rule_test:
      - eval_time: 31m
        alertname: NodekeeperDemandUnmet
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, resource: GPU}
            exp_annotations:
              summary: prod has had less GPU than was requested for 30 minutes.
              action: Read `nodekeeper demand` and `nodekeeper scores`, and check max_workers and the cloud's quota.
