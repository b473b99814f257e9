# Prometheus alert rules for `pgstored --http`, scraped as the job "pgstore". They follow the
# fleet's state, so each lasts until its fault is cleared, and no drill raises one.
groups:
  - name: pgstore
    rules:
      - alert: PgstoreHostFailed
        expr: max_over_time(pgstore_host_state{state="failed"}[5m]) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.host }} has a confirmed fault"
          description: "Drain it. `pgctl hosts {{ $labels.host }}` says why, and what clears it."

      - alert: PgstoreFabricFailed
        expr: max_over_time(pgstore_fabric_findings{scope!="job",severity="fail"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The fabric has a fault: {{ $labels.kind }}"
          description: "`pgctl hosts` names the switch or rail, and the hosts behind it."

      - alert: PgstoreAllHostsFail
        expr: max_over_time(pgstore_fabric_findings{scope="job"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A check failed on all its hosts alike: {{ $labels.kind }}"
          description: "`pgctl hosts` has the run. Look for what they share, such as a new driver."

      # A job's suspicion is usually answered by the next nightly check, so this waits for one.
      - alert: PgstoreHostSuspect
        expr: >
          time() - max_over_time(pgstore_host_state_since_time_seconds[5m]) > 26 * 3600
          and ignoring (state) min_over_time(pgstore_host_state{state="suspect"}[5m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} has been suspect for over a day"
          description: "`pgctl hosts {{ $labels.host }}` says why."

      - alert: PgstorePartDrifting
        expr: max_over_time(pgstore_part_drifting[5m]) == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.part }} keeps losing speed"
          description: "`pgctl hosts {{ $labels.host }}` shows its trend."

      # Hosts that run long jobs are rightly left alone, so this is patient.
      - alert: PgstoreHostUntested
        expr: >
          time() - (
            max_over_time(pgstore_host_tested_time_seconds[5m])
            or max_over_time(pgstore_host_state_since_time_seconds[5m])
          ) > 14 * 86400
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.host }} has not been tested for two weeks"
          description: "If it has left the cluster: `pgctl hosts {{ $labels.host }} --forget REASON`."

      # Hosts' own health checks must not hide that the nightly check has stopped.
      - alert: PgstoreNothingTested
        expr: >
          time() - (
            max without (host) (pgstore_host_network_tested_time_seconds)
            or max without (host) (pgstore_host_tested_time_seconds)
          ) > 50 * 3600
        labels:
          severity: warning
        annotations:
          summary: "No check across hosts has passed for two nights"
          description: "See `systemctl status pgstore-nightly` and `pgctl runs`."

      - alert: PgstoreDown
        expr: up{job="pgstore"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "pgstored at {{ $labels.instance }} does not answer"
          description: "While it is down, the other pgstore alerts are silent."
