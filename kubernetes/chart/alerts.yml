# Autoscalers and coordinators both export simuscale_service_*, so these rules take the maximum
# for each service. They keep working while either is down.
groups:
  - name: simuscale-services
    rules:
      # Objectives on requests. In each pair, the short window ends the alert once the service has recovered.
      # The factors suit a window of 30 days: 2% of its budget in an hour, and 5% in six hours.
      - alert: SimuScaleBudgetBurningFast
        expr: |
          max by (cluster, service) (rate(simuscale_service_slow_requests_total[1h]) / rate(simuscale_service_judged_requests_total[1h]) > 14.4 * simuscale_service_request_budget_ratio)
          and
          max by (cluster, service) (rate(simuscale_service_slow_requests_total[5m]) / rate(simuscale_service_judged_requests_total[5m]) > 14.4 * simuscale_service_request_budget_ratio)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.service }} burns its budget more than 14 times too fast. Run simuscale explain."

      - alert: SimuScaleBudgetBurning
        expr: |
          max by (cluster, service) (rate(simuscale_service_slow_requests_total[6h]) / rate(simuscale_service_judged_requests_total[6h]) > 6 * simuscale_service_request_budget_ratio)
          and
          max by (cluster, service) (rate(simuscale_service_slow_requests_total[30m]) / rate(simuscale_service_judged_requests_total[30m]) > 6 * simuscale_service_request_budget_ratio)
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.service }} burns its budget more than 6 times too fast. Run simuscale explain."

      # A burn rate near 1 is what SimuScale aims at, so the slow alert reads the coordinator's account instead.
      - alert: SimuScaleBudgetOverspent
        expr: |
          min by (cluster, service) (
            simuscale_service_budget_left_ratio < 0
            and simuscale_service_window_seen_seconds > 0.1 * simuscale_service_objective_window_seconds
          )
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.cluster }}/{{ $labels.service }} has overspent the budget of its window. Run simuscale explain."

      # Objectives on seconds.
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
