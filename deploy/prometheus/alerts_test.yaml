# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]

tests:
  - name: replicas
    interval: 1m
    input_series:
      - { series: 'ackgate_ready{job="j", instance="a"}', values: 1x9 1x9 0x9 stale }
      - { series: 'ackgate_ready{job="j", instance="b"}', values: 1x9 0x9 0x9 stale }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 9m, exp_samples: [] }
      - expr: &firing count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 19m
        exp_samples: [{ labels: '{alertname="AckgateReplicaNotReady"}', value: 1 }]
      - expr: *firing
        eval_time: 29m
        exp_samples: [{ labels: '{alertname="AckgateNotReady"}', value: 1 }]
      - expr: *firing
        eval_time: 39m
        exp_samples: [{ labels: '{alertname="AckgateAbsent"}', value: 1 }]

  - name: a takeover fires nothing, and an owner that nobody replaces does
    interval: 1m
    input_series:
      - &ready { series: ackgate_ready, values: 1x60 }
      - { series: 'ackgate_owned{instance="a", subscription="moved"}', values: 1x4 stale }
      - { series: 'ackgate_owned{instance="b", subscription="moved"}', values: _x5 0 1x9 }
      - { series: 'ackgate_owned{instance="a", subscription="orphan"}', values: 1x4 stale }
      - { series: 'ackgate_owned{instance="b", subscription="orphan"}', values: _x5 0x9 }
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: [{ labels: '{alertname="AckgateUnowned", subscription="orphan"}', value: 1 }]

  - name: only faults block, whatever their cause and owner of the moment
    interval: 1m
    input_series:
      - *ready
      - { series: 'ackgate_blocked{subscription="flowing"}', values: 0x9 }
      - { series: 'ackgate_blocked{subscription="paused", blocked_by="paused"}', values: 1x9 }
      - { series: 'ackgate_blocked{subscription="busy", blocked_by="workers_busy"}', values: 1x9 }
      - { series: 'ackgate_blocked{subscription="lost", blocked_by="ledger_lost"}', values: 1x9 }
      - series: 'ackgate_blocked{instance="a", subscription="stuck", blocked_by="stream"}'
        values: 1x3 stale
      - series: 'ackgate_blocked{instance="b", subscription="stuck", blocked_by="no_workers"}'
        values: _x4 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="AckgateHalted", subscription="lost"}', value: 1 }
          - { labels: '{alertname="AckgateBlocked", subscription="stuck"}', value: 1 }

  - name: age counts unless the subscription is paused
    interval: 1m
    input_series:
      - *ready
      - { series: 'ackgate_blocked{subscription="paused", blocked_by="paused"}', values: 1x9 }
      - { series: 'ackgate_backlog_age_seconds{subscription="paused"}', values: 900x9 }
      - { series: 'ackgate_backlog_age_seconds{subscription="late"}', values: 900x9 }
      - { series: 'ackgate_backlog_age_seconds{subscription="old"}', values: 30x9 }
      - { series: 'ackgate_oldest_open_age_seconds{subscription="paused"}', values: 14400x9 }
      - { series: 'ackgate_oldest_open_age_seconds{subscription="late"}', values: 900x9 }
      - { series: 'ackgate_oldest_open_age_seconds{subscription="old"}', values: 14400x9 }
    alert_rule_test:
      - alertname: AckgateBehind
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, subscription: late }
            exp_annotations: { summary: late is 15m 0s behind. }
      - alertname: AckgateOldMessage
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, subscription: old }
            exp_annotations: { summary: The oldest open message of old is 4h 0m 0s old. }

  - name: defers are no failures, and a dead letter is news for a quarter of an hour
    interval: 1m
    input_series:
      - *ready
      - { series: 'ackgate_attempts_total{subscription="bad", outcome="ack"}', values: 0+60x20 }
      - { series: 'ackgate_attempts_total{subscription="bad", outcome="nak"}', values: 0+60x20 }
      - { series: 'ackgate_attempts_total{subscription="ok", outcome="defer"}', values: 0+60x20 }
      - { series: 'ackgate_attempts_total{subscription="ok", outcome="nak"}', values: 0+6x20 }
      - { series: 'ackgate_endings_total{subscription="bad", ending="dead"}', values: 0x9 1x40 }
      - { series: 'ackgate_endings_total{subscription="ok", ending="stale"}', values: 0+9x50 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="AckgateFailing", subscription="bad"}', value: 1 }
          - { labels: '{alertname="AckgateDeadLetters", subscription="bad"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: a failed assertion is news for a quarter of an hour
    interval: 1m
    input_series:
      - *ready
      - { series: 'ackgate_assertion_failures_total{subscription="bad"}', values: 0x9 1x40 }
      - { series: 'ackgate_assertion_failures_total{subscription="ok"}', values: 0x50 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="AckgateAssertionFailed", subscription="bad"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }
