{{- $host := .Values.bindAddress | default "::" }}
{{- $listen := printf (contains ":" $host | ternary "[%s]:9090" "%s:9090") $host | toJson -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "simuscale.metadata" (list $ "config") | nindent 2 }}
data:
  autoscaler.toml: |
    autoscaler.listen = {{ $listen }}
    kubernetes.lease = {{ toJson .Release.Name }}
    {{- with .Values.watchNamespace }}
    kubernetes.namespace = {{ toString . | toJson }}
    {{- end }}
    {{- with (.Values.prometheus).url }}
    prometheus.url = {{ toString . | toJson }}
    {{- range $name, $value := $.Values.prometheus.headers }}
    prometheus.headers.{{ toJson $name }} = {{ toString $value | toJson }}
    {{- end }}
    {{- end }}
  coordinator.toml: |
    coordinator.listen = {{ $listen }}
  agent.toml: |
    node.listen = {{ $listen }}
  nats.conf: |
    port: 4222
    {{- if not .Values.nats.loginSecrets.agent }}
    no_auth_user: agent
    {{- end }}
    authorization {
      users: [
        {
          include ../logins/control.conf
        }
        # Agents and sidecars may only report.
        {
          {{ empty .Values.nats.loginSecrets.agent | ternary "user: agent" "include ../logins/agent.conf" }}
          permissions { publish: ["simuscale.telemetry.>"], subscribe: ["simuscale.control.*.replicas.*"] }
        }
      ]
    }
