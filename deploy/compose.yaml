# The service with Postgres, Prometheus and Grafana, for a trial on one machine:
#   docker compose -f deploy/compose.yaml up --build --detach
# Ports are on loopback, and Postgres has none. Change the passwords before you open any further.
name: countersign

x-database-url: &database-url postgres://countersign:${POSTGRES_PASSWORD:-countersign}@postgres:5432/countersign
x-reader-password: &reader-password ${COUNTERSIGN_READER_PASSWORD:-reader}

services:
  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: countersign
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-countersign}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which is closed while the image sets the database up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=countersign]
      interval: 2s
      retries: 30

  countersign:
    build:
      context: ..
      dockerfile: deploy/Containerfile
      target: service
    restart: unless-stopped
    environment:
      COUNTERSIGN_DATABASE_URL: *database-url
      COUNTERSIGN_ADVERTISE_URL: https://127.0.0.1:7443
      # The page's port is published on loopback, and the engine passes that on from a private address.
      COUNTERSIGN_WEB_URL: http://127.0.0.1:7080
      COUNTERSIGN_WEB_PROXY: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
    ports:
      - 127.0.0.1:7443:7443
      - 127.0.0.1:7080:7080
    read_only: true
    cap_drop: [ALL]
    tmpfs: [/tmp]
    volumes:
      # The image's home folder, under which admin.yaml is kept.
      - countersign:/home/nonroot
    stop_grace_period: 25s
    healthcheck:
      # There is an admin config once the migrations have run.
      test: [CMD, countersign, config]
      interval: 5s
      retries: 30
    depends_on:
      postgres: {condition: service_healthy}

  # Makes Grafana's read-only role, and exits.
  reader-role:
    image: docker.io/library/postgres:17
    environment:
      DATABASE_URL: *database-url
      READER_PASSWORD: *reader-password
    entrypoint: [sh, -c]
    command:
      - |
        psql "$$DATABASE_URL" -v ON_ERROR_STOP=1 -v password="$$READER_PASSWORD" -f /reader-role.sql -f - <<'SQL'
        ALTER ROLE countersign_reader PASSWORD :'password';
        SQL
    volumes:
      - ./grafana/reader-role.sql:/reader-role.sql:ro
    depends_on:
      countersign: {condition: service_healthy}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: docker.io/grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin}
      COUNTERSIGN_POSTGRES_ADDRESS: postgres:5432
      COUNTERSIGN_POSTGRES_DATABASE: countersign
      COUNTERSIGN_POSTGRES_SSLMODE: disable
      COUNTERSIGN_READER_PASSWORD: *reader-password
      COUNTERSIGN_PROMETHEUS_URL: http://prometheus:9090
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/countersign:ro
      - grafana:/var/lib/grafana
    depends_on:
      reader-role: {condition: service_completed_successfully}
      prometheus: {condition: service_started}

volumes:
  countersign:
  grafana:
  postgres:
  prometheus:
