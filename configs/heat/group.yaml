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
  balancer_ranges:
    description: Where the load balancer's requests come from. Narrow it to its subnet.
    type: comma_delimited_list
    default: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
  service: { type: string, default: api }
  service_port: { type: number, default: 8000 }
  nats_url: { type: string, hidden: true }

resources:
  # A project's default group lets in only its own members, and the load balancer is not one.
  sidecar_port:
    type: OS::Neutron::SecurityGroup
    properties:
      rules:
        repeat:
          for_each: { <range>: { get_param: balancer_ranges } }
          template: { protocol: tcp, port_range_min: 8080, port_range_max: 8080, remote_ip_prefix: <range> }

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
          security_group: { get_resource: sidecar_port }
          pool: { get_param: pool }
          service: { get_param: service }
          service_port: { get_param: service_port }
          nats_url: { get_param: nats_url }
