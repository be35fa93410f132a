# Alerts for one Heddle cluster. The thresholds are starting points. docs/monitoring.md has the metrics.
groups:
  - name: heddle-cluster
    rules:
      - alert: HeddleNoLeader
        expr: absent(heddle_am_leader == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No AM leads. Check that one runs, and that it can write to the store.
      - alert: HeddleNoStandbyAm
        expr: count(heddle_am_leader) < 2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Only one AM is up.
      - alert: HeddleNoWorkers
        expr: heddle_workers{state="serving"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker takes tasks.
      - alert: HeddleWorkerNotJoined
        expr: heddle_worker_joined == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has not joined an AM. Its log says why."
      - alert: HeddleDispatcherSlow
        expr: histogram_quantile(0.99, rate(heddle_am_dispatch_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The AM is slow to handle events. Give it more CPU, or more --lanes.
      - alert: HeddleMailboxSlow
        expr: histogram_quantile(0.99, rate(heddle_worker_mail_wait_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Tasks on {{ $labels.instance }} are slow to take their mail. It may have too many slots."

  - name: heddle-jobs
    rules:
      - alert: HeddleJobsWaiting
        expr: heddle_waiting_jobs > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Jobs of {{ $labels.tenant }} have been waiting for 30 minutes. `heddle why` says for what."
      - alert: HeddleJobFailed
        # A series starts at 1, which increase() would miss.
        expr: |
          increase(heddle_ended_jobs_total{state=~"failed|error"}[15m]) > 0
          or (heddle_ended_jobs_total{state=~"failed|error"} unless heddle_ended_jobs_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: "A job of {{ $labels.tenant }} has ended in the state {{ $labels.state }}."
      - alert: HeddleCheckpointsStalled
        expr: heddle_stream_checkpoint_age_seconds > 600
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job_name }} has committed nothing for 10 minutes. See `heddle why {{ $labels.job_id }}`."
      - alert: HeddleStreamRestarting
        expr: increase(heddle_stream_restarts_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} keeps restarting. See `heddle why {{ $labels.job_id }}`."
      - alert: HeddleWatermarkBehind
        # A job that is catching up is left alone.
        expr: heddle_stream_watermark_lag_seconds > 900 and delta(heddle_stream_watermark_lag_seconds[10m]) >= 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} is over 15 minutes behind, and not catching up."
      - alert: HeddleStandbyBehind
        expr: heddle_stream_standby_lag_checkpoints > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A standby of {{ $labels.job_name }} is behind, so a failover would be slow."
