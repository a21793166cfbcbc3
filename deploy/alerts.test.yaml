# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a cluster that stops reporting is silent, once for all replicas
    interval: 1m
    input_series:
      - {series: 'countersign_cluster_stale{cluster="prod", instance="a"}', values: 0x9 1x30}
      - {series: 'countersign_cluster_stale{cluster="prod", instance="b"}', values: 0x9 1x30}
      - {series: 'countersign_workloads{cluster="prod", state="unknown"}', values: 12x40}
    alert_rule_test:
      - {alertname: CountersignClusterSilent, eval_time: 15m}
      - alertname: CountersignClusterSilent
        eval_time: 25m
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning}
            exp_annotations:
              summary: The cluster prod has stopped reporting to Countersign
              description: >-
                Its shims are down or cut off, so new Pods may be refused where a policy enforces.
                Run `countersign doctor`, and read the shims' log.

  - name: a cluster that reports, or that has no inventory, is not silent
    interval: 1m
    input_series:
      - {series: 'countersign_cluster_stale{cluster="prod"}', values: 0x30}
      - {series: 'countersign_workloads{cluster="prod", state="passing"}', values: 12x30}
      - {series: 'countersign_cluster_stale{cluster="edge"}', values: 1x30}
      - {series: 'countersign_workloads{cluster="edge", state="unknown"}', values: 0x30}
    alert_rule_test:
      - {alertname: CountersignClusterSilent, eval_time: 30m}

  - name: denials rise above their usual rate, or from none at all
    interval: 1m
    input_series:
      - {series: 'countersign_admissions_total{cluster="prod", policy="signed", result="deny"}', values: 0+1x400 420+20x20}
      - {series: 'countersign_admissions_total{cluster="edge", result="deny"}', values: _x401 5+5x20}
    alert_rule_test:
      - alertname: CountersignDenialsRising
        eval_time: 412m
        exp_alerts:
          - exp_labels: {cluster: prod, policy: signed, severity: warning}
            exp_annotations:
              summary: Countersign denies more than usual in prod, by the policy signed
              description: Run `countersign events --cluster prod` for the reasons.
          - exp_labels: {cluster: edge, severity: warning}
            exp_annotations:
              summary: Countersign denies more than usual in edge
              description: Run `countersign events --cluster edge` for the reasons.

  - name: steady denials, a few denials and many warnings are no rise
    interval: 1m
    input_series:
      - {series: 'countersign_admissions_total{cluster="prod", policy="signed", result="deny"}', values: 0+5x420}
      - {series: 'countersign_admissions_total{cluster="edge", policy="signed", result="deny"}', values: 0x400 3x20}
      - {series: 'countersign_admissions_total{cluster="edge", policy="signed", result="warn"}', values: 0x400 50+50x20}
    alert_rule_test:
      - {alertname: CountersignDenialsRising, eval_time: 412m}

  - name: a workload that would not restart is told once for all replicas, and not where there is none
    interval: 1m
    input_series:
      - {series: 'countersign_workloads_denied_on_restart{cluster="prod", instance="a"}', values: 0x9 2x30}
      - {series: 'countersign_workloads_denied_on_restart{cluster="prod", instance="b"}', values: 0x9 2x30}
      - {series: 'countersign_workloads_denied_on_restart{cluster="edge", instance="a"}', values: 0x40}
    alert_rule_test:
      - {alertname: CountersignRestartDenied, eval_time: 20m}
      - alertname: CountersignRestartDenied
        eval_time: 30m
        exp_alerts:
          - exp_labels: {cluster: prod, severity: warning}
            exp_annotations:
              summary: "Workloads in prod that would be denied on restart: 2"
              description: >-
                Their Pods are lost with the next drain or rollout.
                Run `countersign findings --cluster prod`.

  - name: a certificate with 10 days left on one replica is expiring, and one with 90 is not
    interval: 1m
    input_series:
      - {series: 'countersign_certificate_expiry_timestamp_seconds{certificate="serving", instance="a"}', values: 864000x20 7776000x20}
      - {series: 'countersign_certificate_expiry_timestamp_seconds{certificate="serving", instance="b"}', values: 7776000x40}
      - {series: 'countersign_certificate_expiry_timestamp_seconds{certificate="ca", instance="a"}', values: 7776000x40}
    alert_rule_test:
      - alertname: CountersignCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {certificate: serving, severity: warning}
            exp_annotations:
              summary: Countersign's serving certificate expires within 14 days
              description: After that, no shim can connect to the service.
      - {alertname: CountersignCertificateExpiring, eval_time: 40m}

  - name: expiring exceptions are counted once for all replicas
    interval: 1m
    input_series:
      - {series: 'countersign_exceptions_expiring{instance="a"}', values: 0x20 2x20}
      - {series: 'countersign_exceptions_expiring{instance="b"}', values: 0x20 2x20}
    alert_rule_test:
      - {alertname: CountersignExceptionExpiring, eval_time: 20m}
      - alertname: CountersignExceptionExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: "Countersign exceptions that end within 7 days: 2"
              description: What they cover will be denied where its policy enforces. Run `countersign exceptions`.

  - name: trust is stale after an hour of failures, and not after half of one
    interval: 1m
    input_series:
      - {series: 'countersign_trust_stale{source="root"}', values: 1x70}
      - {series: 'countersign_trust_stale{source="key"}', values: 1x30 0x40}
    alert_rule_test:
      - {alertname: CountersignTrustStale, eval_time: 30m}
      - alertname: CountersignTrustStale
        eval_time: 65m
        exp_alerts:
          - exp_labels: {source: root, severity: warning}
            exp_annotations:
              summary: Countersign cannot refresh root
              description: >-
                The last good copy stays in use, so a rotated or withdrawn key goes unnoticed.
                Look for "Cannot fetch" in the service's log.

  - name: degraded decisions that go on are reported, and one burst is not
    interval: 1m
    input_series:
      - {series: 'countersign_shim_degraded_decisions_total{instance="cut-off"}', values: 0+1x30}
      - {series: 'countersign_shim_degraded_decisions_total{instance="burst"}', values: 0 40x30}
    alert_rule_test:
      - {alertname: CountersignDegradedDecisions, eval_time: 9m}
      - alertname: CountersignDegradedDecisions
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: cut-off, severity: warning}
            exp_annotations:
              summary: The Countersign shim cut-off decides without the service or a registry
              description: Enforced images that have no remembered pass may be denied. Run `countersign doctor`.

  - name: a spool that grows, or is full and drops events, is reported
    interval: 1m
    input_series:
      - {series: 'countersign_shim_spool_bytes{instance="growing"}', values: 0+4096x30}
      - {series: 'countersign_shim_spool_bytes{instance="full"}', values: 268435456x30}
      - {series: 'countersign_shim_events_dropped_total{instance="full"}', values: 0+3x30}
    alert_rule_test:
      - alertname: CountersignSpoolGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: growing, severity: warning}
            exp_annotations:
              summary: The Countersign shim growing cannot upload its events
              description: &spool >-
                They are lost once the spool is full, or if the node fails and the spool has no volume.
                Check the service and its Postgres.
          - exp_labels: {instance: full, severity: warning}
            exp_annotations:
              summary: The Countersign shim full cannot upload its events
              description: *spool

  - name: a spool that empties again is not reported
    interval: 1m
    input_series:
      - {series: 'countersign_shim_spool_bytes{instance="a"}', values: 0x9 0+4096x10 0 512+512x10}
      - {series: 'countersign_shim_events_dropped_total{instance="a"}', values: 0x32}
    alert_rule_test:
      - {alertname: CountersignSpoolGrowing, eval_time: 30m}

  - name: a rollout that has halted or is late is reported, once for all replicas
    interval: 1m
    input_series:
      - {series: 'countersign_rollout_waves{policy="signed", state="halted", instance="a"}', values: 0x4 1x5}
      - {series: 'countersign_rollout_waves{policy="signed", state="halted", instance="b"}', values: 0x4 1x5}
      - {series: 'countersign_rollout_waves{policy="sbom", state="waiting", instance="a"}', values: 1x10}
      - {series: 'countersign_rollout_late_seconds{policy="sbom", instance="a"}', values: 86100+60x10}
    alert_rule_test:
      - {alertname: CountersignRolloutHalted, eval_time: 3m}
      - {alertname: CountersignRolloutLate, eval_time: 3m}
      - alertname: CountersignRolloutHalted
        eval_time: 8m
        exp_alerts:
          - exp_labels: {policy: signed, severity: warning}
            exp_annotations:
              summary: The rollout of signed has halted
              description: What enforces goes on doing so. Run `countersign rollout status` for the cause.
      - alertname: CountersignRolloutLate
        eval_time: 8m
        exp_alerts:
          - exp_labels: {policy: sbom, severity: warning}
            exp_annotations:
              summary: A wave of sbom has been due for over a day
              description: Run `countersign rollout status` for what it waits for.
