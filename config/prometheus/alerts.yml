# Alert rules for a Prometheus job named "nbfilter" that scrapes /metrics.
groups:
  - name: nbfilter
    rules:
      - alert: NbfilterDown
        expr: up{job="nbfilter"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: nbfilter does not answer, so mail is deferred. See systemctl status nbfilter.
      - alert: NbfilterNextHopFailing
        expr: rate(nbfilter_errors_total{source="next_hop"}[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The next hop is failing, so mail is deferred. Run nbfilter doctor.
      - alert: NbfilterNextHopTakesNoMail
        expr: >
          sum by (instance) (rate(nbfilter_next_hop_deferrals_total[10m]))
          + sum by (instance) (rate(nbfilter_next_hop_refusals_total{stage!="rcpt"}[10m]))
          > 0.1 * sum by (instance) (rate(nbfilter_actions_total[10m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The next hop defers or refuses over a tenth of the mail. Run nbfilter overview.
      - alert: NbfilterRedisDown
        expr: nbfilter_redis_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Redis is away, so mail is not scored. Run nbfilter doctor.
      - alert: NbfilterRedisTakesNoWrites
        expr: rate(nbfilter_errors_total{source="redis_writes"}[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis takes no writes, so nothing is learned. Run nbfilter doctor.
      - alert: NbfilterModelLost
        expr: increase(nbfilter_errors_total{source="model_lost"}[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: The model has vanished from Redis. Run nbfilter doctor, then import a backup.
      - alert: NbfilterLoginBraked
        expr: max(nbfilter_braked_logins) > 0
        labels: { severity: critical }
        annotations:
          summary: A login sent too much, and may be stolen. Its mail waits. Run nbfilter brakes.
      - alert: NbfilterLogDropping
        expr: increase(nbfilter_errors_total{source="log"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Log lines are being dropped. Check whatever reads or stores standard error.
      - alert: NbfilterReportsFailing
        expr: rate(nbfilter_reports_total{result="failed"}[15m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Reports keep failing. The log's report events give the cause.
      - alert: NbfilterUntrained
        expr: nbfilter_model_spam_messages < 10 or nbfilter_model_ham_messages < 10
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The model is too small to tag anything. Run nbfilter train.
      - alert: NbfilterFalsePositives
        expr: >
          sum(increase(nbfilter_corrections_total{mistake="false_positive"}[1d])) > 5
          and sum(increase(nbfilter_corrections_total{mistake="false_positive"}[1d]))
          > 0.02 * sum(increase(nbfilter_verdicts_total{verdict="spam"}[1d]))
        labels: { severity: warning }
        annotations:
          summary: Users rescue over 2% of tagged mail. Run nbfilter evaluate to choose spam_at.
      - alert: NbfilterSlowScoring
        expr: >
          histogram_quantile(0.99, sum by (le, instance)
          (rate(nbfilter_stage_seconds_bucket{stage="score"}[5m]))) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Scoring is slow. Check the load on Redis and on the workers.
      - alert: NbfilterCrashing
        expr: >
          increase(nbfilter_restarts_total[1h]) > 2
          or increase(nbfilter_errors_total{source="internal"}[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: Processes die or hit bugs. See the log's restart and bug events.
