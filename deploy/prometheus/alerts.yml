# Every replica reports the same series with a `cluster` label, so these rules take the max over replicas.
groups:
  - name: nodekeeper-service
    rules:
      - alert: NodekeeperDown
        expr: absent(up{job="nodekeeper"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Nodekeeper replica can be scraped, so no alert about a cluster can fire.
          action: Ask /healthz, then /readyz for the database. If both answer, check the scrape token.

      - alert: NodekeeperReplicaDown
        expr: up{job="nodekeeper"} == 0 and on (job) up{job="nodekeeper"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} cannot be scraped.
          action: Read its log. Another replica still answers.

      - alert: NodekeeperReplicaRestarting
        expr: changes(process_start_time_seconds{job="nodekeeper"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The replica {{ $labels.instance }} has restarted {{ $value }} times in 30 minutes.
          action: Read its log, and check its memory limit.

      - alert: NodekeeperServerErrors
        expr: |
          sum(rate(nodekeeper_http_request_duration_seconds_count{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum(rate(nodekeeper_http_request_duration_seconds_count{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail with a server error."
          action: Look for database_unavailable and request_failed in the log. A full disk fails only writes.

      - alert: NodekeeperSlowRequests
        expr: |
          histogram_quantile(0.95,
            sum by (le) (rate(nodekeeper_http_request_duration_seconds_bucket{route=~"/v1/.*"}[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of API requests take longer than 2.5 s.
          action: Check the load on the database and the CPU of the replicas.

      - alert: NodekeeperNoClusters
        expr: absent(nodekeeper_problems) and on () up{job="nodekeeper"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Scrapes work but show no cluster, so no alert about a cluster can fire.
          action: Check which clusters the scrape token may see, and the database URL.

  - name: nodekeeper-clusters
    rules:
      - alert: NodekeeperGcsUnreachable
        expr: max by (cluster) (nodekeeper_problems{kind="gcs_unreachable"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The GCS of {{ $labels.cluster }} does not answer, so drains and demand wait.
          action: Check the head, gcs_address and ray_token_file.

      - alert: NodekeeperAutoscalerSilent
        expr: max by (cluster) (nodekeeper_problems{kind="autoscaler_silent"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The autoscaler of {{ $labels.cluster }} has gone silent.
          action: Check that it runs on the head and can reach Nodekeeper.

      - alert: NodekeeperWorkersSilent
        expr: max by (cluster) (nodekeeper_problems{kind="workers_silent"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is watching {{ $labels.cluster }}, so nothing is installed or drained.
          action: Start `nodekeeper worker`, or serve without --no-workers.

      # No `for`: the notice may come only two minutes ahead.
      - alert: NodekeeperHeadInterrupted
        expr: max by (cluster) (nodekeeper_problems{kind="head_interrupted"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The cloud gave notice for the head of {{ $labels.cluster }}.
          action: Save the cluster's work, and move the head.

      - alert: NodekeeperSuspectedLeak
        expr: max by (cluster) (nodekeeper_problems{kind="suspected_leak"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Machines of {{ $labels.cluster }} that may be up and unused: {{ $value }}."
          action: "`nodekeeper status` names them. Look for them in the cloud's console."

      # By the counter, as a sick node may have come and gone between two scrapes.
      - alert: NodekeeperNodeSick
        expr: max by (cluster, kind) (increase(nodekeeper_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node of {{ $labels.cluster }} was found sick, with a fault of the kind {{ $labels.kind }}.
          action: "The instance.sick events have the evidence, and `nodekeeper moves` has the repair."

      - alert: NodekeeperQuotaMonth
        expr: |
          max by (quota) (nodekeeper_quota_used{resource="monthly_cost"})
            / max by (quota) (nodekeeper_quota_limit{resource="monthly_cost"}) >= 0.8
        labels: {severity: warning}
        annotations:
          summary: The quota {{ $labels.quota }} has spent {{ $value | humanizePercentage }} of its month.
          action: Read `nodekeeper quotas`. At 100% launches stop, but running machines go on costing.

      - alert: NodekeeperProblem
        expr: |
          max by (cluster, kind) (
            nodekeeper_problems{kind!~"gcs_unreachable|autoscaler_silent|workers_silent|head_interrupted|suspected_leak"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Problems of the kind {{ $labels.kind }} in {{ $labels.cluster }}: {{ $value }}."
          action: "`nodekeeper status` describes them."

      - alert: NodekeeperOperationsWaiting
        expr: max by (cluster, kind) (nodekeeper_operation_queue_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A due {{ $labels.kind }} in {{ $labels.cluster }} has waited {{ $value | humanizeDuration }}.
          action: Check that some process runs workers, and for installs check install.max_concurrent.

      # Not drains: Ray refuses to drain a node that has become busy, and that is no fault.
      - alert: NodekeeperOperationsFailing
        expr: |
          max by (cluster, kind) (increase(nodekeeper_operations_ended_total{kind!="drain", state="failed"}[30m])) >= 3
            > max by (cluster, kind) (increase(nodekeeper_operations_ended_total{state="succeeded"}[30m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most {{ $labels.kind }} operations in {{ $labels.cluster }} fail.
          action: Read the output of one with `nodekeeper logs`.

      # A resource that no node has is missing from the capacity, and counts as 0 if the capacity is known at all.
      - alert: NodekeeperDemandUnmet
        expr: |
          max by (cluster, resource) (nodekeeper_demand_requested{resource!="other"}) > 0
            and on (cluster) nodekeeper_capacity
            unless max by (cluster, resource) (nodekeeper_capacity)
              >= max by (cluster, resource) (nodekeeper_demand_requested)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} has had less {{ $labels.resource }} than was requested for 30 minutes."
          action: Read `nodekeeper demand` and `nodekeeper scores`, and check max_workers and the cloud's quota.
