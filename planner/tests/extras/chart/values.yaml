replicas: 2
cpu: 250m
