# A group of machines that SimuScale sizes, behind a pool of your load balancer. See docs/heat.md.
heat_template_version: 2018-08-31

parameters:
  desired_capacity:
    description: SimuScale sets this. Leave it out of your own updates.
    type: number
    default: 1
  image:
    description: Holds the simuscale package, curl, and your service, which starts at boot.
    type: string
  flavor: { type: string }
  network: { type: string }
  pool:
    description: The load balancer's pool.
    type: string
  service: { type: string, default: api }
  service_port: { type: number, default: 8000 }
  nats_url: { type: string, hidden: true }

resources:
  machines:
    type: OS::Heat::AutoScalingGroup
    properties:
      # At least as wide as the service's `replicas`.
      min_size: 0
      max_size: 5
      desired_capacity: { get_param: desired_capacity }
      resource:
        type: machine.yaml
        properties:
          image: { get_param: image }
          flavor: { get_param: flavor }
          network: { get_param: network }
          pool: { get_param: pool }
          service: { get_param: service }
          service_port: { get_param: service_port }
          nats_url: { get_param: nats_url }
