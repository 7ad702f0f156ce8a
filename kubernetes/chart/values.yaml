# The image built from kubernetes/Containerfile, as your cluster pulls it. Required.
image: ""
imagePullSecrets: []

# For every pod. The same key under `autoscaler`, `coordinator`, `agent` or `nats` wins there.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# Takes IPv4 and IPv6. Give 0.0.0.0 for nodes whose kernel has no IPv6.
bindAddress: "::"

# This cluster's name on the bus. `simuscale kubernetes inject --cluster` must say the same.
cluster: default
# Act in this namespace only, with a Role in place of a ClusterRole.
watchNamespace: ""
# What may be scaled. Add, say, {apiGroup: argoproj.io, resource: rollouts}.
targets:
  - { apiGroup: apps, resource: deployments }
  - { apiGroup: apps, resource: statefulsets }

# For resources with `prometheus`, which need no sidecar.
prometheus:
  url: ""
  # Such as X-Scope-OrgID.
  headers: {}
  # A Secret whose keys are variables such as SIMUSCALE_PROMETHEUS__TOKEN.
  loginSecret: ""

autoscaler:
  # One writes; the others stand by.
  replicas: 2
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 1Gi }

coordinator:
  # Turn it off where another cluster's coordinator serves this one.
  enabled: true
  # A Secret with the key `token`. Left empty, one is made.
  tokenSecret: ""
  # Left empty, className is the cluster's default StorageClass. With neither, the pod stays Pending.
  storage: { size: 4Gi, className: "" }
  resources:
    requests: { cpu: 200m, memory: 128Mi }
    limits: { memory: 2Gi }

# Reports each node's figures, for the dashboard and the planner. Scaling does not need it.
agent:
  enabled: true
  tolerations: []
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 128Mi }

nats:
  # Your own server. Left empty, the chart runs one.
  url: ""
  # A Secret per role, whose keys are variables such as SIMUSCALE_BUS__USER and SIMUSCALE_BUS__PASSWORD.
  # For the chart's server give only `agent`: all telemetry then needs that login.
  loginSecrets: { autoscaler: "", coordinator: "", agent: "" }
  # For the chart's server: a Secret with the key `password`. Left empty, one is made.
  passwordSecret: ""
  image: nats:2.10.27
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }

# The Job that makes the token and the password, unless you name your own.
secrets:
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 128Mi }

# One pod of each role may be evicted at a time, so a node can always be drained.
podDisruptionBudget:
  enabled: true

# Closes the release's pods to all but each other and these peers.
networkPolicy:
  enabled: false
  # Who may reach NATS: the pods with sidecars.
  telemetryFrom:
    - namespaceSelector: {}
  # Who may reach the dashboard, the API and the metrics: Prometheus, KEDA, your ingress.
  httpFrom: []

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
