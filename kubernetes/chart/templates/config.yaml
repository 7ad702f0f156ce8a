apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "simuscale.metadata" (list $ "config") | nindent 2 }}
data:
  autoscaler.toml: |
    autoscaler.listen = "0.0.0.0:9090"
    kubernetes.lease = {{ toJson .Release.Name }}
    {{- with .Values.watchNamespace }}
    kubernetes.namespace = {{ toString . | toJson }}
    {{- end }}
    {{- with .Values.prometheus.url }}
    prometheus.url = {{ toString . | toJson }}
    {{- range $name, $value := $.Values.prometheus.headers }}
    prometheus.headers.{{ toJson $name }} = {{ toString $value | toJson }}
    {{- end }}
    {{- end }}
  coordinator.toml: |
    coordinator.listen = "0.0.0.0:9090"
  agent.toml: |
    node.listen = "0.0.0.0:9090"
  nats.conf: |
    port: 4222
    # Sidecars run in every namespace, so they have no password, and may only report.
    no_auth_user: agent
    authorization {
      users: [
        { user: control, password: $CONTROL_PASSWORD }
        {
          user: agent
          permissions { publish: ["simuscale.telemetry.>"], subscribe: ["simuscale.control.*.replicas.*"] }
        }
      ]
    }
