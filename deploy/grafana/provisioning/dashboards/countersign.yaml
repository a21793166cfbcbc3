apiVersion: 1
providers:
  - name: countersign
    folder: Countersign
    type: file
    options:
      path: /etc/grafana/dashboards/countersign
