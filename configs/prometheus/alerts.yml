# Autoscalers and coordinators both export simuscale_service_*, so these rules take the maximum
# for each service. They keep working while either is down.
groups:
  - name: simuscale-services
    rules:
      # The short window ends the alert once the service has recovered.
      - alert: SimuScaleObjectiveMissed
        expr: |
          max by (cluster, service) (rate(simuscale_service_violations_total[1h]) / rate(simuscale_service_windows_total[1h]) > simuscale_service_budget_ratio)
          and
          max by (cluster, service) (rate(simuscale_service_violations_total[5m]) / rate(simuscale_service_windows_total[5m]) > simuscale_service_budget_ratio)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.service }} is overspending its budget. Run simuscale explain."

      - alert: SimuScaleCondition
        expr: max by (cluster, service, condition) (simuscale_service_condition) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.service }} has raised {{ $labels.condition }}. Run simuscale doctor."

      - alert: SimuScaleAutoscalerSilent
        expr: min by (cluster, service) (simuscale_service_decision_age_seconds) > 30
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No decision for {{ $labels.cluster }}/{{ $labels.service }} reaches the coordinator."

  - name: simuscale-roles
    rules:
      - alert: SimuScaleRoleDown
        expr: up{job="simuscale"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: SimuScaleBusDown
        expr: simuscale_bus_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost NATS."

      - alert: SimuScalePublishesRefused
        expr: increase(simuscale_bus_refused_publishes_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "NATS permissions refuse messages from {{ $labels.instance }}."

      - alert: SimuScaleHistoryUnwritable
        expr: simuscale_history_writable == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its history. Check its disk."
