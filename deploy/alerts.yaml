# A Prometheus rule file. docs/operations.md says what to do about each alert.
groups:
  - name: countersign
    rules:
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
