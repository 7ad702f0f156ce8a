{{/* Most of these take (list $ ROLE). */}}

{{- define "simuscale.selector" -}}
app.kubernetes.io/name: simuscale
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "simuscale.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "simuscale.selector" . | nindent 2 }}
{{- end }}

{{- define "simuscale.natsUrl" -}}
{{ .Values.nats.url | default (printf "nats://%s-nats.%s.svc:4222" .Release.Name .Release.Namespace) }}
{{- end }}

{{- define "simuscale.passwordSecret" -}}
{{ .Values.nats.passwordSecret | default (printf "%s-nats" .Release.Name) }}
{{- end }}

{{- define "simuscale.tokenSecret" -}}
{{ .Values.coordinator.tokenSecret | default (printf "%s-coordinator" .Release.Name) }}
{{- end }}

{{- define "simuscale.image" -}}
{{ required "set `image` to the one built from kubernetes/Containerfile" .Values.image | quote }}
{{- end }}

{{/* The login of the autoscalers and the coordinator at the chart's NATS. */}}
{{- define "simuscale.controlLogin" -}}
- { name: SIMUSCALE_BUS__USER, value: control }
- name: SIMUSCALE_BUS__PASSWORD
  valueFrom:
    secretKeyRef: { name: {{ include "simuscale.passwordSecret" . | quote }}, key: password }
{{- end }}

{{- define "simuscale.pod" -}}
{{- $values := (first .).Values }}
{{- $own := get $values (last .) | default dict -}}
enableServiceLinks: false
automountServiceAccountToken: {{ has (last .) (list "autoscaler" "secrets") }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $own $key | default (get $values $key) }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "simuscale.confined" -}}
resources: {{ (get (first .).Values (last .) | default dict).resources | default dict | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The container of one of our roles. It ends in `env`, for the caller to add to. */}}
{{- define "simuscale.container" -}}
{{- $root := first . }}
{{- $role := last . -}}
name: {{ $role }}
image: {{ include "simuscale.image" $root }}
command: {{ eq $role "agent" | ternary (list "/simuscale-agent") (list "/simuscale" $role) | toJson }}
args: [--config, /etc/simuscale/{{ $role }}.toml]
ports:
  - { name: http, containerPort: 9090 }
readinessProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 5
  timeoutSeconds: 5
# Not /healthz: a restart does not mend an outage of the bus.
livenessProbe:
  tcpSocket: { port: http }
  initialDelaySeconds: 60
volumeMounts:
  - { name: config, mountPath: /etc/simuscale, readOnly: true }
  - { name: state, mountPath: /var/lib/simuscale }
{{ include "simuscale.confined" . }}
{{- $prometheusLogin := eq $role "autoscaler" | ternary ($root.Values.prometheus).loginSecret "" }}
{{- with list (get $root.Values.nats.loginSecrets $role) $prometheusLogin | compact }}
envFrom:
  {{- range . }}
  - secretRef: { name: {{ quote . }} }
  {{- end }}
{{- end }}
env:
  - { name: SIMUSCALE_STATE_DIR, value: /var/lib/simuscale }
  - { name: SIMUSCALE_CLUSTER, value: {{ quote $root.Values.cluster }} }
  - { name: SIMUSCALE_BUS__URL, value: {{ include "simuscale.natsUrl" $root | quote }} }
  {{- if and (not $root.Values.nats.url) (ne $role "agent") }}
  {{- include "simuscale.controlLogin" $root | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "simuscale.template" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) | default dict }}
{{- $config := dict "checksum/config" (include (print $root.Template.BasePath "/config.yaml") $root | sha256sum) -}}
labels: {{ merge (include "simuscale.selector" . | fromYaml) ($own.podLabels | default dict) ($root.Values.podLabels | default dict) | toJson }}
annotations: {{ merge $config ($own.podAnnotations | default dict) ($root.Values.podAnnotations | default dict) | toJson }}
{{- end }}
