# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy cluster, with an old failure and a job that is catching up
    interval: 1m
    input_series:
      - { series: 'heddle_am_leader{instance="a"}', values: 1x40 }
      - { series: 'heddle_am_leader{instance="b"}', values: 0x40 }
      - { series: 'heddle_workers{state="serving"}', values: 2x40 }
      - { series: 'heddle_workers{state="draining"}', values: 0x40 }
      - { series: heddle_worker_joined, values: 1x40 }
      - { series: 'heddle_am_dispatch_seconds_bucket{le="0.1"}', values: 0+100x40 }
      - { series: 'heddle_am_dispatch_seconds_bucket{le="+Inf"}', values: 0+100x40 }
      - { series: 'heddle_worker_mail_wait_seconds_bucket{le="0.1"}', values: 0+100x40 }
      - { series: 'heddle_worker_mail_wait_seconds_bucket{le="+Inf"}', values: 0+100x40 }
      - { series: heddle_waiting_jobs, values: 0x30 1x10 }
      - { series: 'heddle_ended_jobs_total{state="failed"}', values: 1x40 }
      - { series: 'heddle_ended_jobs_total{state="succeeded"}', values: 1+1x40 }
      - { series: heddle_stream_checkpoint_age_seconds, values: 5x40 }
      - { series: heddle_stream_restarts_total, values: 9x40 }
      - { series: heddle_stream_watermark_lag_seconds, values: 9000-100x40 }
      - { series: heddle_stream_standby_lag_checkpoints, values: 1x40 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: [] }

  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: heddle_am_leader, values: 0x40 }
      - { series: 'heddle_workers{state="serving"}', values: 0x40 }
      - { series: heddle_worker_joined, values: 0x40 }
      - { series: 'heddle_am_dispatch_seconds_bucket{le="1"}', values: 0+50x40 }
      - { series: 'heddle_am_dispatch_seconds_bucket{le="+Inf"}', values: 0+100x40 }
      - { series: 'heddle_worker_mail_wait_seconds_bucket{le="1"}', values: 0+50x40 }
      - { series: 'heddle_worker_mail_wait_seconds_bucket{le="+Inf"}', values: 0+100x40 }
      - { series: heddle_waiting_jobs, values: 1x40 }
      - { series: 'heddle_ended_jobs_total{state="failed"}', values: 1x35 2x4 }
      - { series: 'heddle_ended_jobs_total{state="error"}', values: _x35 1x5 }
      - { series: heddle_stream_checkpoint_age_seconds, values: 0+60x40 }
      - { series: heddle_stream_restarts_total, values: 0+1x40 }
      - { series: heddle_stream_watermark_lag_seconds, values: 0+60x40 }
      - { series: heddle_stream_standby_lag_checkpoints, values: 20x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="HeddleNoLeader"}', value: 1 }
          - { labels: '{alertname="HeddleNoStandbyAm"}', value: 1 }
          - { labels: '{alertname="HeddleNoWorkers"}', value: 1 }
          - { labels: '{alertname="HeddleWorkerNotJoined"}', value: 1 }
          - { labels: '{alertname="HeddleDispatcherSlow"}', value: 1 }
          - { labels: '{alertname="HeddleMailboxSlow"}', value: 1 }
          - { labels: '{alertname="HeddleJobsWaiting"}', value: 1 }
          - { labels: '{alertname="HeddleJobFailed"}', value: 2 }
          - { labels: '{alertname="HeddleCheckpointsStalled"}', value: 1 }
          - { labels: '{alertname="HeddleStreamRestarting"}', value: 1 }
          - { labels: '{alertname="HeddleWatermarkBehind"}', value: 1 }
          - { labels: '{alertname="HeddleStandbyBehind"}', value: 1 }
