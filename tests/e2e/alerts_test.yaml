# For `promtool test rules`. test_fleet.py puts the rules beside it.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failure outlasts a missed scrape, and ends when it is cleared
    interval: 1m
    input_series:
      - {series: 'pgstore_host_state{host="a",state="failed"}', values: 0x4 1x4 stale _ 1x4 0x10}
      - {series: 'pgstore_host_state{host="b",state="failed"}', values: 0x30}
      - {series: 'pgstore_fabric_findings{kind="slow_fabric",severity="fail"}', values: _x4 1x12 stale}
      - {series: 'pgstore_fabric_findings{kind="slow_rail",severity="warn"}', values: 1x30}
      - {series: 'pgstore_fabric_findings{scope="job",kind="stalled",severity="fail"}', values: _x4 1x12 stale}
      - {series: 'pgstore_part_drifting{host="b",part="b/gpu3"}', values: _x4 1x12 stale}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3m, exp_samples: []}
      - expr: count by (alertname, host, kind) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="PgstoreHostFailed",host="a"}', value: 1}
          - {labels: '{alertname="PgstoreFabricFailed",kind="slow_fabric"}', value: 1}
          - {labels: '{alertname="PgstoreAllHostsFail",kind="stalled"}', value: 1}
          - {labels: '{alertname="PgstorePartDrifting",host="b"}', value: 1}
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: suspicion waits for a nightly check, and missed checks are noticed
    interval: 5m
    input_series:
      - {series: 'pgstore_host_state{host="a",state="suspect"}', values: 1x700}
      - {series: 'pgstore_host_state{host="b",state="suspect"}', values: 0x700}
      - {series: 'pgstore_host_state_since_time_seconds{host="a"}', values: 0x700}
      - {series: 'pgstore_host_state_since_time_seconds{host="b"}', values: -9999999x700}
      - {series: 'pgstore_host_state_since_time_seconds{host="never"}', values: -1100000x700}
      - {series: 'pgstore_host_tested_time_seconds{host="a"}', values: -1100000x700}
      - {series: 'pgstore_host_tested_time_seconds{host="b"}', values: 0+300x700}
      - {series: 'pgstore_host_network_tested_time_seconds{host="b"}', values: 0x700}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25h, exp_samples: []}
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 27h
        exp_samples:
          - {labels: '{alertname="PgstoreHostSuspect",host="a"}', value: 1}
      - expr: count by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 51h
        exp_samples:
          - {labels: '{alertname="PgstoreHostSuspect",host="a"}', value: 1}
          - {labels: '{alertname="PgstoreHostUntested",host="a"}', value: 1}
          - {labels: '{alertname="PgstoreHostUntested",host="never"}', value: 1}
          - {labels: '{alertname="PgstoreNothingTested"}', value: 1}

  - name: a daemon that is down
    interval: 1m
    input_series:
      - {series: 'up{job="pgstore",instance="head:8080"}', values: 1 0x20}
    alert_rule_test:
      - {alertname: PgstoreDown, eval_time: 5m, exp_alerts: []}
      - alertname: PgstoreDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: pgstore, instance: "head:8080"}
            exp_annotations:
              summary: pgstored at head:8080 does not answer
              description: While it is down, the other pgstore alerts are silent.
