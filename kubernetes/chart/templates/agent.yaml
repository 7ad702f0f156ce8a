{{- if .Values.agent.enabled }}
{{- $role := list $ "agent" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "simuscale.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "simuscale.template" $role | nindent 6 }}
    spec:
      {{- include "simuscale.pod" $role | nindent 6 }}
      containers:
        - {{ include "simuscale.container" $role | indent 10 | trim }}
            - name: SIMUSCALE_HOST_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        - { name: state, emptyDir: { sizeLimit: 16Mi } }
{{- end }}
