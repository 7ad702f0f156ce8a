apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latencyscalers.simuscale.io
spec:
  group: simuscale.io
  scope: Namespaced
  names: { kind: LatencyScaler, plural: latencyscalers, singular: latencyscaler, shortNames: [lsc] }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Target, type: string, jsonPath: .spec.scaleTargetRef.name }
        - { name: Latency, type: string, jsonPath: .spec.slo.latency }
        - { name: In time, type: string, jsonPath: .spec.slo.target }
        - { name: Min, type: integer, jsonPath: .spec.minReplicas }
        - { name: Max, type: integer, jsonPath: .spec.maxReplicas }
        - { name: Ready, type: integer, jsonPath: .status.readyReplicas }
        - { name: Desired, type: integer, jsonPath: .status.desiredReplicas }
        - { name: Scaling, type: string, jsonPath: '.status.conditions[?(@.type=="Scaling")].reason' }
        - { name: Reason, type: string, jsonPath: .status.reason }
        - { name: Objective, type: string, jsonPath: .status.objective, priority: 1 }
        - { name: Used, type: number, jsonPath: .status.shadow.meanUsed, priority: 1 }
        - { name: Would use, type: number, jsonPath: .status.shadow.meanRecommended, priority: 1 }
        - { name: Thresholds, type: string, jsonPath: .status.thresholds, priority: 1 }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: Keeps a workload's latency objective with the fewest replicas.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 96
              message: the name may have at most 96 characters
          properties:
            spec:
              type: object
              required: [scaleTargetRef, slo, maxReplicas]
              x-kubernetes-validations:
                - rule: self.minReplicas <= self.maxReplicas
                  message: minReplicas must be at most maxReplicas
              properties:
                scaleTargetRef:
                  description: Anything in this namespace that has a /scale subresource.
                  type: object
                  required: [name]
                  properties:
                    apiVersion: { type: string, default: apps/v1, pattern: "^([a-z0-9][a-z0-9.-]*/)?[a-z0-9]+$" }
                    kind: { type: string, default: Deployment }
                    name: { type: string, pattern: "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$" }
                slo:
                  description: >-
                    `target` of all requests succeed within `latency`, over `window`. Or, without a target:
                    in all but `budget` of the one-second windows, `percentile` is within `latency`.
                  type: object
                  required: [latency]
                  x-kubernetes-validations:
                    - rule: "!has(self.target) || !(has(self.percentile) || has(self.budget))"
                      message: target counts requests, while percentile and budget count seconds; set those two to null, or leave target out
                    - rule: "!has(self.window) || has(self.target)"
                      message: window belongs to a target; add one, such as 99%
                  properties:
                    latency: { type: string, description: "With a unit, such as 400ms." }
                    target: { type: string, description: "Such as 99%." }
                    window: { type: string, description: 30d when left out. }
                    percentile: { type: number, minimum: 1, maximum: 100, description: 95 when left out. }
                    budget: { type: string, description: 5% when left out. }
                    chunkGap: { type: string, description: The longest time allowed between two chunks of a stream. }
                    ignore:
                      description: Paths that are load but are not judged, such as /healthz or /export/*.
                      type: array
                      maxItems: 64
                      items: { type: string, maxLength: 200 }
                minReplicas: { type: integer, default: 1, minimum: 1, maximum: 100000 }
                maxReplicas: { type: integer, minimum: 1, maximum: 100000 }
                mode:
                  description: In shadow mode SimuScale recommends and never writes.
                  type: string
                  enum: [shadow, active]
                  default: shadow
                policy: { type: string, description: "auto when left out." }
                concurrency:
                  description: Requests that one pod serves at once. Learned when left out.
                  type: integer
                  minimum: 1
                  maximum: 100000
                maxConnections: { type: integer, minimum: 1, description: "Idle connections, such as WebSockets, that one pod may hold." }
                serviceTime: { type: string, description: The mean to assume until one is measured. }
                coldStart: { type: string, description: The start-up time to assume until one is measured. }
                scaleInHold: { type: string, description: The least time that fewer pods must suffice before any is stopped. }
                network: { type: string, description: The part of the objective that passes before a request reaches the pod. }
                prometheus:
                  description: Read the requests from Prometheus, so that no sidecar is needed. `{}` finds the histogram by the target's name.
                  type: object
                  properties:
                    metric: { type: string, description: The latency histogram's name. }
                    labels:
                      description: Only the series with these labels count.
                      type: object
                      additionalProperties: { type: string }
            status:
              type: object
              properties:
                observedGeneration: { type: integer }
                service: { type: string, description: The name under which sidecars report. }
                objective: { type: string, description: The objective in words. }
                mode: { type: string, description: "The mode in force, an operator's override included." }
                currentReplicas: { type: integer }
                readyReplicas: { type: integer }
                desiredReplicas: { type: integer, description: "The count that is set or, in shadow mode, recommended." }
                reason: { type: string }
                message: { type: string }
                thresholds: { type: string }
                thresholdsVersion: { type: integer }
                lastScaleTime: { type: string, format: date-time }
                shadow:
                  description: What was used against what SimuScale would have used, since it last set the count.
                  type: object
                  properties:
                    seconds: { type: number }
                    meanUsed: { type: number }
                    meanRecommended: { type: number }
                    usedReplicaSeconds: { type: number }
                    recommendedReplicaSeconds: { type: number }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      lastTransitionTime: { type: string, format: date-time }
