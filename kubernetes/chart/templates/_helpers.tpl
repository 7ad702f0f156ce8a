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

{{/* (list $ ROLE KEY): a random value that upgrades keep. NATS reads one that begins with a digit as a number. */}}
{{- define "simuscale.secret" -}}
{{- $root := first . }}
{{- $stored := lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" $root.Release.Name (index . 1)) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "simuscale.metadata" (initial .) | nindent 2 }}
data:
  {{ last . }}: {{ dig "data" (last .) (printf "s%s" (randAlphaNum 40) | b64enc) $stored }}
{{- end }}

{{- define "simuscale.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: {{ eq (last .) "autoscaler" }}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "simuscale.confined" -}}
resources: {{ toJson (get (first .).Values (last .)).resources }}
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
image: {{ required "set `image` to the one built from kubernetes/Containerfile" $root.Values.image | quote }}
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
{{- $prometheusLogin := eq $role "autoscaler" | ternary $root.Values.prometheus.loginSecret "" }}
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
  - { name: SIMUSCALE_BUS__USER, value: control }
  - name: SIMUSCALE_BUS__PASSWORD
    valueFrom:
      secretKeyRef: { name: {{ include "simuscale.passwordSecret" $root | quote }}, key: password }
  {{- end }}
{{- end }}

{{- define "simuscale.template" -}}
labels:
  {{- include "simuscale.selector" . | nindent 2 }}
annotations:
  checksum/config: {{ include (print (first .).Template.BasePath "/config.yaml") (first .) | sha256sum | quote }}
{{- end }}
