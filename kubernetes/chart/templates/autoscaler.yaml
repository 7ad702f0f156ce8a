{{- $role := list $ "autoscaler" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  replicas: {{ .Values.autoscaler.replicas }}
  selector:
    matchLabels:
      {{- include "simuscale.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "simuscale.template" $role | nindent 6 }}
    spec:
      {{- include "simuscale.pod" $role | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-autoscaler
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "simuscale.selector" $role | nindent 14 }}
      containers:
        - {{ include "simuscale.container" $role | indent 10 | trim }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        # Thresholds and orders, which the coordinator sends again to a new pod, and up to 0.7 MB of forecast a service.
        - { name: state, emptyDir: { sizeLimit: 2Gi } }
