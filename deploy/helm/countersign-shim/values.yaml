# Required, one of these two. The file that `countersign cluster add` wrote: --set-file join=join.yaml
join: ""
# Or a Secret that has it under the key join.yaml. A new join file needs no restart.
existingSecret: ""

# `cargo xtask images --push HOST/PREFIX` pushes it as HOST/PREFIX/countersign-shim.
image:
  repository: countersign-shim
  # By default, the chart's appVersion.
  tag: ""
  # sha256:HEX, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Put the shim on its node's network, where the control plane cannot reach Pods, as on EKS with an overlay
# network. Each replica then needs a node of its own, and the namespace the `privileged` Pod Security level.
hostNetwork: false
# Where the API server calls. By default 10250, which a private GKE cluster's firewall leaves open.
# With hostNetwork the kubelet has that port, and the default is 10260.
webhookPort: null
# Probes and /metrics. By default 8080, or 10261 with hostNetwork.
httpPort: null

# Send a Pod's pull secret to the service when its registry refuses the service.
# This lets the shim get every Secret in the cluster.
forwardPullSecrets: false
# Serve no webhook. Image policies are then scanned, but not enforced.
noWebhook: false
# Report no workloads and scan nothing, so that only admission is judged.
noInventory: false

scan:
  # RBAC rules for CEL policies: `list` on what they match besides workloads, and `get` and `list` on
  # the params of native ones. Such as [{apiGroups: [""], resources: [services], verbs: [list]}].
  # With `get` on a custom resource, the shim reads its team label, and checks it when a Pod claims
  # it as an excepted owner.
  extraRules: []

# Events that the service has not yet stored.
spool:
  # For each replica. Past it, while the service is away, new events are dropped and counted.
  bytes: 268435456
  # Without this, a spool goes with a node that fails. With it, the shim is a StatefulSet with a claim
  # for each replica, and Kubernetes does not let the claim's settings change.
  persistence:
    enabled: false
    size: 1Gi
    # By default, the cluster's default class.
    storageClass: ""
    # A new volume belongs to root, so this group is given to it and to the shim. It is left out on
    # OpenShift, which chooses its own, and where it is null.
    fsGroup: 65532

# The shim knows the API server by a secret in the webhooks' paths. Add a NetworkPolicy where tenants may
# read webhook configurations. Where the API server's calls come from differs between clusters, and a wrong
# guess would refuse new Pods wherever a policy enforces. So there is none until you name the peers.
networkPolicy:
  enabled: false
  # Such as [{ipBlock: {cidr: 10.0.0.0/28}}], or the Pods of the Konnectivity agent.
  webhookFrom: []
  # Who may read /metrics. By default, anyone.
  metricsFrom: []

# Added to the container's arguments, each as --flag=value. See `countersign-shim --help`.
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
    cpu: 50m
    memory: 128Mi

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
# The shim's group of deploy/alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}
