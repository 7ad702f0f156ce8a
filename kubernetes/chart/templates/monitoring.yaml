{{- if (.Values.serviceMonitor).enabled }}
{{- range $name, $runs := dict "autoscaler" true "coordinator" .Values.coordinator.enabled "agent" .Values.agent.enabled }}
{{- if $runs }}
{{- $role := list $ $name }}
{{- if ne $name "coordinator" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "simuscale.selector" $role | nindent 4 }}
  ports:
    - { name: http, port: 9090, targetPort: http }
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
    {{- with $.Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "simuscale.selector" $role | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $.Values.serviceMonitor.interval | default "30s" }}
      # Our `service` label is the service that is scaled.
      honorLabels: true
      relabelings:
        - { action: replace, targetLabel: job, replacement: simuscale }
        - { action: replace, targetLabel: role, replacement: {{ $name }} }
      {{- if eq $name "coordinator" }}
      authorization:
        credentials: { name: {{ include "simuscale.tokenSecret" $ | quote }}, key: token }
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "simuscale.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
