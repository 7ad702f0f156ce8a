# Scrapes every role. The addresses are coordinator.listen, autoscaler.listen and node.listen.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: simuscale
    # If the coordinator has a token:
    # authorization:
    #   credentials_file: /etc/simuscale/token
    static_configs:
      - targets: ["127.0.0.1:9090"]
        labels: { role: coordinator }
      - targets: ["127.0.0.1:9092"]
        labels: { role: autoscaler }
      - targets: ["127.0.0.1:9091"]
        labels: { role: agent }
