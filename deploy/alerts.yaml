# A Prometheus rule file. docs/operations/runbook.md says what to do about each alert.
groups:
  - name: countersign
    rules:
      # A cluster with no workloads has never reported, or runs with --no-inventory and never will.
      - alert: CountersignClusterSilent
        expr: |
          max by (cluster) (countersign_cluster_stale) == 1
          and sum by (cluster) (countersign_workloads) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The cluster {{ $labels.cluster }} has stopped reporting to Countersign
          description: >-
            Its shims are down or cut off, so new Pods may be refused where a policy enforces.
            Run `countersign doctor`, and read the shims' log.

      # `unless`, because a policy that has never denied has no past to compare with.
      - alert: CountersignDenialsRising
        expr: |
          sum by (cluster, policy) (increase(countersign_admissions_total{result="deny"}[15m])) > 10
          unless
          sum by (cluster, policy) (rate(countersign_admissions_total{result="deny"}[15m]))
            <= 3 * sum by (cluster, policy) (rate(countersign_admissions_total{result="deny"}[6h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Countersign denies more than usual in {{ $labels.cluster }}{{ with $labels.policy }}, by the policy {{ . }}{{ end }}
          description: Run `countersign events --cluster {{ $labels.cluster }}` for the reasons.

      - alert: CountersignRestartDenied
        expr: max by (cluster) (countersign_workloads_denied_on_restart) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Workloads in {{ $labels.cluster }} that would be denied on restart: {{ $value }}"
          description: >-
            Their Pods are lost with the next drain or rollout.
            Run `countersign findings --cluster {{ $labels.cluster }}`.

      - alert: CountersignCertificateExpiring
        expr: min by (certificate) (countersign_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Countersign's {{ $labels.certificate }} certificate expires within 14 days
          description: After that, no shim can connect to the service.

      - alert: CountersignExceptionExpiring
        expr: max(countersign_exceptions_expiring) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Countersign exceptions that end within 7 days: {{ $value }}"
          description: What they cover will be denied where its policy enforces. Run `countersign exceptions`.

      - alert: CountersignTrustStale
        expr: max by (source) (countersign_trust_stale) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Countersign cannot refresh {{ $labels.source }}
          description: >-
            The last good copy stays in use, so a rotated or withdrawn key goes unnoticed.
            Look for "Cannot fetch" in the service's log.

  # A shim's metrics do not name its cluster, so these keep every label that Prometheus gave them.
  - name: countersign-shim
    rules:
      - alert: CountersignDegradedDecisions
        expr: increase(countersign_shim_degraded_decisions_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Countersign shim {{ $labels.instance }} decides without the service or a registry
          description: Enforced images that have no remembered pass may be denied. Run `countersign doctor`.

      # A full spool grows no more, and drops events instead.
      - alert: CountersignSpoolGrowing
        expr: |
          countersign_shim_spool_bytes - countersign_shim_spool_bytes offset 10m > 0
          or increase(countersign_shim_events_dropped_total[10m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Countersign shim {{ $labels.instance }} cannot upload its events
          description: >-
            They are lost once the spool is full, or if the node fails and the spool has no volume.
            Check the service and its Postgres.

      - alert: CountersignRolloutHalted
        expr: max by (policy) (countersign_rollout_waves{state="halted"}) > 0
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.policy }} has halted
          description: What enforces goes on doing so. Run `countersign rollout status` for the cause.

      - alert: CountersignRolloutLate
        expr: max by (policy) (countersign_rollout_late_seconds) > 24 * 3600
        labels:
          severity: warning
        annotations:
          summary: A wave of {{ $labels.policy }} has been due for over a day
          description: Run `countersign rollout status` for what it waits for.
