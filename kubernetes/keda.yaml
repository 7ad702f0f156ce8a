# KEDA sets the count that SimuScale wants for the LatencyScaler `api` in the namespace `shop`.
# docs/prometheus.md has the steps.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: { name: simuscale, namespace: shop }
spec:
  secretTargetRef:
    - { parameter: token, name: simuscale-token, key: token }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: api, namespace: shop }
spec:
  scaleTargetRef: { name: api }
  minReplicaCount: 2
  maxReplicaCount: 50
  advanced:
    horizontalPodAutoscalerConfig:
      # SimuScale has its own holds, so the HPA should pass each count on at once.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          policies: [{ type: Pods, value: 50, periodSeconds: 15 }]
        scaleDown:
          stabilizationWindowSeconds: 0
  triggers:
    - type: metrics-api
      metricType: AverageValue
      authenticationRef: { name: simuscale }
      metadata:
        url: http://simuscale-coordinator.simuscale:9090/api/v1/services/default/shop_api/replicas
        valueLocation: replicas
        targetValue: "1"
        authMode: bearer
