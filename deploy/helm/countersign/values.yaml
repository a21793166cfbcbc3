# Required: the https:// URLs at which shims and the command line reach the gRPC port. They go into
# join files, and their hosts into the service's certificate.
advertiseUrls: []

# Required: a Postgres 15 or later. Give one of `url` and `existingSecret`.
database:
  # postgres://USER:PASSWORD@HOST:PORT/DATABASE
  url: ""
  existingSecret: ""
  # The URL's key in that Secret.
  key: url

# The fleet's first admin token, of at least 32 characters. With neither `value` nor `existingSecret`
# the chart makes one and keeps it. That takes a look at the cluster, so give one of them where the
# chart is rendered by `helm template`, as Argo CD does. The database takes it only once, so changing
# it here rotates nothing: use `countersign token rotate`, or `countersign token reset` if it is lost.
adminToken:
  value: ""
  existingSecret: ""
  # The token's key in that Secret.
  key: token

# `cargo xtask images --push HOST/PREFIX` pushes it as HOST/PREFIX/countersign.
image:
  repository: countersign
  # By default, the chart's appVersion.
  tag: ""
  # sha256:HEX, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The gRPC port. The service does its own TLS, so whatever is in front must pass TCP through.
service:
  # LoadBalancer lets other clusters reach it. Keep that off the open internet, by your cloud's
  # annotation for an internal one or by source ranges.
  type: ClusterIP
  port: 443
  annotations: {}
  loadBalancerClass: ""
  loadBalancerSourceRanges: []

# TLS passthrough by a Gateway API TLSRoute, for the hosts of `advertiseUrls`.
tlsRoute:
  enabled: false
  # Such as [{name: shared, namespace: gateways, sectionName: passthrough}].
  parentRefs: []
  # By default v1, as in Gateway API 1.5, unless the cluster serves only v1alpha2.
  version: ""

# TLS passthrough by an OpenShift Route, for the host of the first of `advertiseUrls`.
route:
  enabled: false
  annotations: {}

# The web page. With no `url` it is reached by `kubectl port-forward` alone.
web:
  # https://HOST, where people open it. Identity providers send them back to URL/callback.
  url: ""
  # These two end TLS for the host of `url`, and pass on the page alone, without /metrics.
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # The Secret with the host's certificate. By default the controller's own is used.
    tlsSecret: ""
  httpRoute:
    enabled: false
    # A Gateway's HTTPS listener, such as [{name: shared, namespace: gateways, sectionName: https}].
    parentRefs: []
  # The address ranges of the proxies that end TLS. With an Ingress or an HTTPRoute, by default the private ones.
  # With none, the Service NAME-web speaks TLS itself.
  proxies: []
  # A Secret with tls.crt and tls.key for that. By default the certificate is gRPC's.
  tlsSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt. By default the certificate is from the fleet's own CA.
  existingSecret: ""

# Registry logins, or `credHelpers` that name ecr-login, gcr or acr for each host.
dockerConfig:
  existingSecret: ""
  key: .dockerconfigjson

# The service has no rights in Kubernetes. Its account is for cloud workload identity.
serviceAccount:
  # Such as eks.amazonaws.com/role-arn. Azure also needs a label in `podLabels`.
  annotations: {}

# Added to the container's arguments, each as --flag=value. See `countersign serve --help`.
extraArgs: []
# Such as OTEL_EXPORTER_OTLP_ENDPOINT for traces, or RUST_LOG.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# text or json.
logFormat: json

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

resources:
  requests:
    cpu: 250m
    memory: 512Mi

podLabels: {}
podAnnotations: {}
# These two meet the `restricted` Pod Security level. They name no user or group, so that
# OpenShift can choose them; elsewhere the image's user holds.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# By default, replicas prefer different nodes.
topologySpreadConstraints: []

# These two need the Prometheus Operator. Give the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# All of deploy/alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for each Grafana dashboard, with the labels that Grafana's sidecar looks for.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
