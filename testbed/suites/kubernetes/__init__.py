"""The chart, and SimuScale as it installs it, on a real Kubernetes node."""
