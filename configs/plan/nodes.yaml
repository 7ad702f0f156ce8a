# cpu is in cores. A bare memory figure is MB.
resources:
  - name: edge-1
    cpu: 2
    memory: 4Gi
    cost: 1
    labels: {tier: edge, zone: shop-1}
  - name: edge-2
    cpu: 2
    memory: 4096
    cost: 1
    labels: {tier: edge, zone: shop-2}
  - name: cloud-1
    cpu: 8
    memory: 16Gi
    cost: 9
    labels: {tier: cloud, zone: central, disk: ssd}
  - name: cloud-2
    cpu: 4
    memory: 16Gi
    cost: 4
    labels: {tier: cloud, zone: central}
  - name: batch-1
    cpu: 4
    memory: 8Gi
    cost: 2
    labels: {tier: cloud, zone: central, pool: batch}
    taints: ["dedicated=batch:NoSchedule"]
