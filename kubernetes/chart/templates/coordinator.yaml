{{- if .Values.coordinator.enabled }}
{{- $role := list $ "coordinator" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-coordinator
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
            - { name: SQLITE_TMPDIR, value: /var/lib/simuscale }
            - name: SIMUSCALE_COORDINATOR__TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "simuscale.tokenSecret" $ | quote }}
                  key: token
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.coordinator.storage.size }} }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  selector:
    {{- include "simuscale.selector" $role | nindent 4 }}
  ports:
    - { name: http, port: 9090, targetPort: http }
{{- end }}
