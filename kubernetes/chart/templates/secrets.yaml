{{- /* A Job makes the random secrets in the cluster, so that the chart renders the same each time. */}}
{{- $wanted := dict }}
{{- if and .Values.coordinator.enabled (not .Values.coordinator.tokenSecret) }}{{ $_ := set $wanted "coordinator" "token" }}{{ end }}
{{- if not (or .Values.nats.url .Values.nats.passwordSecret) }}{{ $_ := set $wanted "nats" "password" }}{{ end }}

{{- /* Chart 0.1 made them itself. Helm would delete those if they left the release. */}}
{{- range $role, $key := $wanted }}
{{- $stored := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" $.Release.Name $role) }}
{{- if dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "simuscale.metadata" (list $ $role) | nindent 2 }}
data: {{ toJson $stored.data }}
{{- end }}
{{- end }}

{{- if $wanted }}
{{- $role := list $ "secrets" }}
{{- $name := printf "%s-secrets" .Release.Name }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  - { apiGroups: [""], resources: [secrets], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      {{- include "simuscale.template" $role | nindent 6 }}
    spec:
      {{- include "simuscale.pod" $role | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        {{- range $owner, $key := $wanted }}
        - name: {{ $key }}
          image: {{ include "simuscale.image" $ }}
          command: [/simuscale, kubernetes, create-secret, {{ $.Release.Name }}-{{ $owner }}, {{ $key }}]
          {{- include "simuscale.confined" $role | nindent 10 }}
        {{- end }}
{{- end }}
