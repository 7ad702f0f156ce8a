{{- $name := printf "%s-autoscaler" .Release.Name }}
{{- $kind := empty .Values.watchNamespace | ternary "ClusterRole" "Role" }}
{{- $scaling := dict "name" (printf "%s-%s-scaling" .Release.Namespace .Release.Name) }}
{{- with .Values.watchNamespace }}{{ $_ := set $scaling "namespace" (toString .) }}{{ end }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "simuscale.metadata" (list $ "autoscaler") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $scaling }}
rules:
  - { apiGroups: [simuscale.io], resources: [latencyscalers], verbs: [get, list, watch] }
  - { apiGroups: [simuscale.io], resources: [latencyscalers/status], verbs: [patch] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  # To stand back where one of these has the target.
  - { apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch] }
  - { apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch] }
  {{- range .Values.targets }}
  - { apiGroups: [{{ quote .apiGroup }}], resources: [{{ printf "%s/scale" .resource | quote }}], verbs: [get, patch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $scaling }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $scaling.name }} }
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "simuscale.metadata" (list $ "election") | nindent 2 }}
rules:
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Release.Name }}], verbs: [get, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "simuscale.metadata" (list $ "election") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-election }
subjects: {{ toJson $subjects }}
