{{- if (.Values.networkPolicy).enabled }}
{{- $ours := dict "matchLabels" (dict "app.kubernetes.io/name" "simuscale" "app.kubernetes.io/instance" .Release.Name) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "simuscale.metadata" (list $ "ingress") | nindent 2 }}
spec:
  podSelector: {{ toJson $ours }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 4222 }]
      from: {{ prepend (.Values.networkPolicy.telemetryFrom | default list) (dict "podSelector" $ours) | toJson }}
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .Values.networkPolicy.httpFrom }}
    - ports: [{ port: 9090 }]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
