{{- if (.Values.podDisruptionBudget).enabled }}
{{- range $name, $runs := dict "autoscaler" true "coordinator" .Values.coordinator.enabled "nats" (not .Values.nats.url) }}
{{- if $runs }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "simuscale.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "simuscale.selector" (list $ $name) | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
