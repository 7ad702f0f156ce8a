# What version 0.1 made of kubernetes/example.yaml, without its HPA.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  selector:
    matchLabels:
      app: api
  template:
    metadata:
      labels:
        app: api
    spec:
      containers:
      - command:
        - /simuscale
        - demo-service
        - --host=0.0.0.0
        - --port=8080
        image: simuscale
        lifecycle:
          preStop:
            httpGet:
              path: /drain
              port: 15181
        name: api
        ports:
        - containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: 8080
          periodSeconds: 1
        resources:
          requests:
            cpu: 100m
            memory: 32Mi
      initContainers:
      - args:
        - sidecar
        - --service=$(POD_NAMESPACE)_api
        - --node=$(POD_NAME)
        - --cluster=default
        - --nats=nats://simuscale-nats.simuscale.svc:4222
        - --listen=0.0.0.0:15180
        - --upstream=127.0.0.1:8080
        - --drain-listen=0.0.0.0:15181
        - --drain-timeout=20s
        - --metrics-listen=0.0.0.0:15182
        command:
        - /simuscale-agent
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        image: simuscale
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /healthz
            port: 15182
          periodSeconds: 10
          timeoutSeconds: 5
        name: simuscale
        ports:
        - containerPort: 15180
          name: http
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /healthz
            port: 15182
          periodSeconds: 10
          timeoutSeconds: 5
        resources:
          limits:
            memory: 256Mi
          requests:
            cpu: 20m
            memory: 32Mi
        restartPolicy: Always
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 60
          httpGet:
            path: /healthz
            port: 15182
          periodSeconds: 1
          timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: api
spec:
  ports:
  - port: 80
    targetPort: http
  selector:
    app: api
