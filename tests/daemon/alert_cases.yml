rule_files: [../../config/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: nbfilter_redis_up, values: 1x10 0x10 }
      - { series: 'nbfilter_errors_total{source="next_hop"}', values: 0x5 0+3x30 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 10m
        exp_samples: [{ value: 0 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="NbfilterRedisDown"}', value: 1 }
          - { labels: '{alertname="NbfilterNextHopFailing"}', value: 1 }
  - interval: 1m
    input_series:
      - { series: 'nbfilter_errors_total{source="redis_writes"}', values: 0x10 0+60x10 }
      - { series: 'nbfilter_errors_total{source="model_lost"}', values: 0x15 1x5 }
      - { series: 'nbfilter_errors_total{source="log"}', values: 0x15 40x5 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 10m
        exp_samples: [{ value: 0 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="NbfilterRedisTakesNoWrites"}', value: 1 }
          - { labels: '{alertname="NbfilterModelLost"}', value: 1 }
          - { labels: '{alertname="NbfilterLogDropping"}', value: 1 }
  - interval: 1m
    input_series:
      - { series: 'nbfilter_actions_total{action="relayed"}', values: 0+10x60 }
      - { series: 'nbfilter_next_hop_refusals_total{stage="rcpt"}', values: 0+50x60 }
      - { series: 'nbfilter_next_hop_refusals_total{stage="data"}', values: 0x60 }
      - { series: 'nbfilter_next_hop_deferrals_total{stage="mail"}', values: 0x30 0+5x30 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 30m
        exp_samples: [{ value: 0 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{ labels: '{alertname="NbfilterNextHopTakesNoMail"}', value: 1 }]
  - interval: 1m
    input_series:
      - { series: 'nbfilter_braked_logins{instance="mx1"}', values: 0x4 1x5 0x5 }
      - { series: 'nbfilter_braked_logins{instance="mx2"}', values: 0x4 1x5 0x5 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 4m
        exp_samples: [{ value: 0 }]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="NbfilterLoginBraked"}', value: 1 }]
      - expr: count(ALERTS{alertstate="firing"}) or vector(0)
        eval_time: 12m
        exp_samples: [{ value: 0 }]
