# One member of group.yaml. It is complete, and so counts as ready, once its service answers.
heat_template_version: 2018-08-31

parameters:
  image: { type: string }
  flavor: { type: string }
  network: { type: string }
  security_group: { type: string }
  pool: { type: string }
  service:
    type: string
    constraints: [{ allowed_pattern: "[A-Za-z0-9_-]+" }]
  service_port: { type: number }
  nats_url:
    type: string
    hidden: true
    constraints: [{ allowed_pattern: "[^\\s'\"]+" }]

resources:
  ready_handle:
    type: OS::Heat::WaitConditionHandle

  server:
    type: OS::Nova::Server
    properties:
      image: { get_param: image }
      flavor: { get_param: flavor }
      networks: [{ network: { get_param: network } }]
      security_groups: [default, { get_param: security_group }]
      user_data_format: RAW
      user_data:
        str_replace:
          params:
            # The autoscaler knows a member by its physical id, which is this stack's.
            <member>: { get_param: "OS::stack_id" }
            <service>: { get_param: service }
            <port>: { get_param: service_port }
            <nats_url>: { get_param: nats_url }
            <notify>: { get_attr: [ready_handle, curl_cli] }
          template: |
            #!/bin/sh
            set -eu
            (umask 077; echo 'SIMUSCALE_BUS__URL=<nats_url>' >/etc/simuscale-sidecar.env)
            cat >/etc/systemd/system/simuscale-sidecar.service <<UNIT
            [Service]
            ExecStart=/usr/bin/simuscale-agent sidecar --service <service> --node <member> --listen 0.0.0.0:8080 --upstream 127.0.0.1:<port>
            EnvironmentFile=/etc/simuscale-sidecar.env
            DynamicUser=yes
            Restart=always
            [Install]
            WantedBy=multi-user.target
            UNIT
            systemctl enable --now simuscale-sidecar
            until curl --silent --output /dev/null http://127.0.0.1:<port>/; do sleep 1; done
            <notify> --data-binary '{"status": "SUCCESS"}'

  ready:
    type: OS::Heat::WaitCondition
    depends_on: server
    properties:
      handle: { get_resource: ready_handle }
      timeout: 600

  # Made last and deleted first, so a machine leaves the pool before it stops.
  pool_member:
    type: OS::Octavia::PoolMember
    depends_on: ready
    properties:
      pool: { get_param: pool }
      address: { get_attr: [server, networks, { get_param: network }, 0] }
      protocol_port: 8080
