# For the Prometheus of compose.yaml.
global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: countersign
    static_configs:
      - targets: ["countersign:7080"]
