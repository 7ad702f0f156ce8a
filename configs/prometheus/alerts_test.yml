# promtool test rules configs/prometheus/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a burn alerts by its speed, once for two exporters, and not after recovery or for an objective on seconds
    interval: 1m
    input_series:
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="fast",instance="a"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="fast",instance="a"}', values: 0+0x360 200+200x59 }
      - { series: 'simuscale_service_request_budget_ratio{cluster="c",service="fast",instance="a"}', values: 0.01+0x420 }
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="fast",instance="b"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="fast",instance="b"}', values: 0+0x360 200+200x59 }
      - { series: 'simuscale_service_request_budget_ratio{cluster="c",service="fast",instance="b"}', values: 0.01+0x420 }
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="steady"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="steady"}', values: 0+80x420 }
      - { series: 'simuscale_service_request_budget_ratio{cluster="c",service="steady"}', values: 0.01+0x420 }
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="kept"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="kept"}', values: 0+10x420 }
      - { series: 'simuscale_service_request_budget_ratio{cluster="c",service="kept"}', values: 0.01+0x420 }
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="recovered"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="recovered"}', values: 0+300x380 114000+0x39 }
      - { series: 'simuscale_service_request_budget_ratio{cluster="c",service="recovered"}', values: 0.01+0x420 }
      - { series: 'simuscale_service_judged_requests_total{cluster="c",service="seconds"}', values: 0+1000x420 }
      - { series: 'simuscale_service_slow_requests_total{cluster="c",service="seconds"}', values: 0+500x420 }
    alert_rule_test:
      - eval_time: 7h
        alertname: SimuScaleBudgetBurningFast
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, service: fast }
            exp_annotations: { summary: c/fast burns its budget more than 14 times too fast. Run simuscale explain. }
      - eval_time: 7h
        alertname: SimuScaleBudgetBurning
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, service: steady }
            exp_annotations: { summary: c/steady burns its budget more than 6 times too fast. Run simuscale explain. }

  - name: an overspent window alerts once a tenth of it has been seen
    interval: 1m
    input_series:
      - { series: 'simuscale_service_budget_left_ratio{cluster="c",service="over"}', values: -0.2+0x40 }
      - { series: 'simuscale_service_window_seen_seconds{cluster="c",service="over"}', values: 20000+0x40 }
      - { series: 'simuscale_service_objective_window_seconds{cluster="c",service="over"}', values: 86400+0x40 }
      - { series: 'simuscale_service_budget_left_ratio{cluster="c",service="new"}', values: -0.2+0x40 }
      - { series: 'simuscale_service_window_seen_seconds{cluster="c",service="new"}', values: 600+0x40 }
      - { series: 'simuscale_service_objective_window_seconds{cluster="c",service="new"}', values: 86400+0x40 }
      - { series: 'simuscale_service_budget_left_ratio{cluster="c",service="kept"}', values: 0.01+0x40 }
      - { series: 'simuscale_service_window_seen_seconds{cluster="c",service="kept"}', values: 20000+0x40 }
      - { series: 'simuscale_service_objective_window_seconds{cluster="c",service="kept"}', values: 86400+0x40 }
    alert_rule_test:
      - eval_time: 40m
        alertname: SimuScaleBudgetOverspent
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, service: over }
            exp_annotations: { summary: c/over has overspent the budget of its window. Run simuscale explain. }

  - name: an overspent budget fires once for two exporters; a kept, idle or recovered one does not
    interval: 1m
    input_series:
      - { series: 'simuscale_service_windows_total{cluster="c",service="over",instance="a"}', values: 0+60x60 }
      - { series: 'simuscale_service_violations_total{cluster="c",service="over",instance="a"}', values: 0+4x60 }
      - { series: 'simuscale_service_budget_ratio{cluster="c",service="over",instance="a"}', values: 0.05+0x60 }
      - { series: 'simuscale_service_windows_total{cluster="c",service="over",instance="b"}', values: 0+60x60 }
      - { series: 'simuscale_service_violations_total{cluster="c",service="over",instance="b"}', values: 0+4x60 }
      - { series: 'simuscale_service_budget_ratio{cluster="c",service="over",instance="b"}', values: 0.05+0x60 }
      - { series: 'simuscale_service_windows_total{cluster="c",service="kept"}', values: 0+60x60 }
      - { series: 'simuscale_service_violations_total{cluster="c",service="kept"}', values: 0+2x60 }
      - { series: 'simuscale_service_budget_ratio{cluster="c",service="kept"}', values: 0.05+0x60 }
      - { series: 'simuscale_service_windows_total{cluster="c",service="idle"}', values: 0+0x60 }
      - { series: 'simuscale_service_violations_total{cluster="c",service="idle"}', values: 0+0x60 }
      - { series: 'simuscale_service_budget_ratio{cluster="c",service="idle"}', values: 0.05+0x60 }
      - { series: 'simuscale_service_windows_total{cluster="c",service="recovered"}', values: 0+60x60 }
      - { series: 'simuscale_service_violations_total{cluster="c",service="recovered"}', values: 0+30x30 900+0x29 }
      - { series: 'simuscale_service_budget_ratio{cluster="c",service="recovered"}', values: 0.05+0x60 }
    alert_rule_test:
      - eval_time: 60m
        alertname: SimuScaleObjectiveMissed
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, service: over }
            exp_annotations: { summary: c/over is overspending its budget. Run simuscale explain. }

  - name: a condition fires only if it lasts
    interval: 1m
    input_series:
      - { series: 'simuscale_service_condition{cluster="c",service="api",condition="AtMaximum"}', values: 1+0x10 }
      - { series: 'simuscale_service_condition{cluster="c",service="api",condition="NoData"}', values: 1 1 stale }
    alert_rule_test:
      - { eval_time: 4m, alertname: SimuScaleCondition, exp_alerts: [] }
      - eval_time: 6m
        alertname: SimuScaleCondition
        exp_alerts:
          - exp_labels: { severity: warning, cluster: c, service: api, condition: AtMaximum }
            exp_annotations: { summary: c/api has raised AtMaximum. Run simuscale doctor. }

  - name: faults of the roles
    interval: 1m
    input_series:
      - { series: 'simuscale_service_decision_age_seconds{cluster="c",service="api"}', values: 0+60x10 }
      - { series: 'simuscale_service_decision_age_seconds{cluster="c",service="heard"}', values: 1+0x10 }
      - { series: 'up{job="simuscale",instance="a"}', values: 1 0+0x9 }
      - { series: 'up{job="simuscale",instance="well"}', values: 1+0x10 }
      - { series: 'up{job="other",instance="b"}', values: 0+0x10 }
      - { series: 'simuscale_bus_connected{instance="a"}', values: 1 0+0x9 }
      - { series: 'simuscale_bus_connected{instance="well"}', values: 1+0x10 }
      - { series: 'simuscale_bus_refused_publishes_total{instance="a"}', values: 0+1x10 }
      - { series: 'simuscale_bus_refused_publishes_total{instance="well"}', values: 7+0x10 }
      - { series: 'simuscale_history_writable{instance="a"}', values: 1 0+0x9 }
      - { series: 'simuscale_history_writable{instance="well"}', values: 1+0x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: SimuScaleAutoscalerSilent
        exp_alerts:
          - exp_labels: { severity: critical, cluster: c, service: api }
            exp_annotations: { summary: No decision for c/api reaches the coordinator. }
      - eval_time: 10m
        alertname: SimuScaleRoleDown
        exp_alerts:
          - exp_labels: { severity: critical, job: simuscale, instance: a }
            exp_annotations: { summary: a does not answer. }
      - eval_time: 10m
        alertname: SimuScaleBusDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a has lost NATS. }
      - eval_time: 10m
        alertname: SimuScalePublishesRefused
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: NATS permissions refuse messages from a. }
      - eval_time: 10m
        alertname: SimuScaleHistoryUnwritable
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: a cannot write its history. Check its disk. }
