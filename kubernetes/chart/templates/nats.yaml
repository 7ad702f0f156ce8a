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
      # NATS would parse a password in a variable, so these write each login to a file, escaped.
      initContainers:
        {{- range $login := list "control" (.Values.nats.loginSecrets.agent | empty | ternary "" "agent") | compact }}
        - name: {{ $login }}-login
          image: {{ include "simuscale.image" $ }}
          command: [/simuscale, kubernetes, write-nats-login, /etc/logins/{{ $login }}.conf]
          {{- if eq $login "control" }}
          env:
            {{- include "simuscale.controlLogin" $ | nindent 12 }}
          {{- else }}
          envFrom:
            - secretRef: { name: {{ quote $.Values.nats.loginSecrets.agent }} }
          {{- end }}
          volumeMounts:
            - { name: logins, mountPath: /etc/logins }
          {{- include "simuscale.confined" $role | nindent 10 }}
        {{- end }}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          args: [--config, /etc/simuscale/nats.conf]
          ports:
            - { name: nats, containerPort: 4222 }
          readinessProbe:
            tcpSocket: { port: nats }
            periodSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/simuscale, readOnly: true }
            - { name: logins, mountPath: /etc/logins, readOnly: true }
          {{- include "simuscale.confined" $role | nindent 10 }}
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name }}-config } }
        - { name: logins, emptyDir: { medium: Memory, sizeLimit: 1Mi } }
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
{{- end }}
