groups:
  - name: exclusive-cron
    rules:
      # The first half needs any instance that reports. The second is for when none of the app's does:
      # it uses the last next tick that Prometheus saw. By OTLP, that metric's name ends in _seconds.
      - alert: JobOverdue
        expr: >
          max by (job_key) (exclusive_cron_job_overdue) > 0
          or
          max by (job_key) (
            time() - max by (job, job_key) (last_over_time({__name__=~"exclusive_cron_job_next_tick(_seconds)?"}[2d])) > 120
            unless on (job) exclusive_cron_store_up
          )
        for: 2m
        annotations:
          summary: 'No instance has dealt with a tick of {{ $labels.job_key }}'

      # "held" is not counted: a refused tryAcquire is normal.
      - alert: LockAcquisitionsFailing
        expr: >
          sum(rate(exclusive_cron_acquisitions_total{result=~"timeout|store-down|unguarded"}[5m]))
          / sum(rate(exclusive_cron_acquisitions_total[5m])) > 0.05
        for: 5m
        annotations:
          summary: 'More than 5% of lock requests time out or cannot reach the store'

      - alert: LockStoreDown
        expr: min(exclusive_cron_store_up) == 0
        for: 1m
        annotations:
          summary: 'An instance cannot reach the lock store'
