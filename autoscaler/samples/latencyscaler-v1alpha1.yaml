apiVersion: simuscale.io/v1alpha1
kind: LatencyScaler
metadata: { name: api.v2, namespace: shop }
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: api }
  slo: { latency: 400ms, percentile: 99, budget: 2% }
  minReplicas: 2
  maxReplicas: 20
  mode: active
  policy: demand
  concurrency: 4
  serviceTime: 50ms
  coldStart: 20s
  scaleInHold: 2m
  network: 10ms
