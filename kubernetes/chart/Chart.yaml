apiVersion: v2
name: simuscale
description: Keeps a latency objective with the fewest replicas
type: application
version: 0.1.0
appVersion: 0.1.0
# A Service finds a native sidecar's port by its name from 1.33 on.
kubeVersion: ">=1.33.0-0"
