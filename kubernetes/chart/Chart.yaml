apiVersion: v2
name: simuscale
description: Keeps a latency objective with the fewest replicas
type: application
version: 0.2.0
appVersion: 0.1.0
# Native sidecars are stable from 1.33 on.
kubeVersion: ">=1.33.0-0"
