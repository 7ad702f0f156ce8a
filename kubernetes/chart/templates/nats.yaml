{{- if not .Values.nats.url }}
{{- $role := list $ "nats" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  replicas: 1
  # Two servers that are not joined would each hear half the sidecars.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "simuscale.selector" $role | nindent 6 }}
  template:
    metadata:
      {{- include "simuscale.template" $role | nindent 6 }}
    spec:
      {{- include "simuscale.pod" $role | nindent 6 }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          args: [--config, /etc/simuscale/nats.conf]
          env:
            - name: CONTROL_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ include "simuscale.passwordSecret" $ | quote }}, key: password }
          ports:
            - { name: nats, containerPort: 4222 }
          readinessProbe:
            tcpSocket: { port: nats }
            periodSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/simuscale, readOnly: true }
          {{- include "simuscale.confined" $role | nindent 10 }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "simuscale.metadata" $role | nindent 2 }}
spec:
  selector:
    {{- include "simuscale.selector" $role | nindent 4 }}
  ports:
    - { name: nats, port: 4222, targetPort: nats }
{{- if not .Values.nats.passwordSecret }}
---
{{ include "simuscale.secret" (append $role "password") }}
{{- end }}
{{- end }}
