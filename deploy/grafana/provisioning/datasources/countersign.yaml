# Grafana fills in the variables from its environment. The dashboards refer to the uids.
apiVersion: 1
datasources:
  - name: Countersign Postgres
    uid: countersign-postgres
    type: grafana-postgresql-datasource
    access: proxy
    url: $COUNTERSIGN_POSTGRES_ADDRESS
    user: countersign_reader
    jsonData:
      database: $COUNTERSIGN_POSTGRES_DATABASE
      sslmode: $COUNTERSIGN_POSTGRES_SSLMODE
      postgresVersion: 1500
      maxOpenConns: 5
    secureJsonData:
      password: $COUNTERSIGN_READER_PASSWORD
  - name: Countersign Prometheus
    uid: countersign-prometheus
    type: prometheus
    access: proxy
    url: $COUNTERSIGN_PROMETHEUS_URL
    jsonData:
      # Must be at least the scrape interval, or rates have gaps.
      timeInterval: 60s
