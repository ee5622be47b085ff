# Prometheus alert rules for levee. The thresholds are a start; docs/metrics.md
# explains the metrics. Add this file to rule_files in prometheus.yml.
# After a change, run: promtool test rules alerts_test.yml
groups:
  - name: levee
    rules:
      - alert: LeveeReadsFailing
        expr: |
          sum by (job, cache) (rate(levee_cache_reads_total{outcome=~"shed|failed"}[5m]))
            / sum by (job, cache) (rate(levee_cache_reads_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.cache }} are shed or fail"
          description: Callers get errors. Look at the database, then at the origin's budget and at StaleIfError.

      # A caller whose deadline is shorter than MaxWait gives up before its load is shed, so
      # an overload can show in no other outcome. The threshold is higher than the one above
      # because a healthy service also has callers that hang up.
      - alert: LeveeReadsAbandoned
        expr: |
          sum by (job, cache) (rate(levee_cache_reads_total{outcome="abandoned"}[5m]))
            / sum by (job, cache) (rate(levee_cache_reads_total[5m])) > 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reads of {{ $labels.cache }} are abandoned by their callers"
          description: Callers' deadlines end before an answer comes. Look at the origin's queued loads, then at load times.

      - alert: LeveeBreakerOpen
        expr: max by (job, origin) (avg_over_time(levee_origin_breaker_open[2m])) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The breaker of {{ $labels.origin }} is open most of the time
          description: So many loads of one or more caches, or calls of Do, fail that levee has stopped sending them. Their misses are shed or served stale, and the rest go on. The log names what is stopped.

      - alert: LeveeWritesWaiting
        expr: levee_store_pending_writes > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has invalidations that have not reached Redis"
          description: Other processes may serve the old values. If this process stops first, they stay until their TTL.

      - alert: LeveeRedisUnavailable
        expr: levee_store_shards_down > 0 or levee_store_linked == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use all of Redis"
          description: Reads go to the local tier and, within the budget, to the database.

      - alert: LeveeRedisFull
        expr: sum by (job, cache) (rate(levee_cache_redis_full_errors_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis is full, and stores no value of {{ $labels.cache }}
          description: Each process loads for itself. Raise maxmemory, or set maxmemory-policy to allkeys-lru.

      - alert: LeveeRedisRejectsCalls
        expr: sum by (job, cache) (rate(levee_cache_redis_other_errors_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis answers the calls of {{ $labels.cache }} with errors
          description: Each process loads for itself. Its log has the error, and levee check the remedy.

      - alert: LeveeBudgetExhausted
        expr: sum by (job, origin) (rate(levee_origin_shed_loads_total{reason=~"queue_full|waited"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Loads of {{ $labels.origin }} keep being shed for want of a permit
          description: The caches need more loads than the budget allows. Lengthen TTLs, speed up the queries or raise the budget.

      - alert: LeveeLoadsSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, cache, le) (rate(levee_cache_load_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The slowest 1% of the loads of {{ $labels.cache }} take over a second
          description: Each holds a permit for that long, so the same budget serves fewer misses.

      - alert: LeveeValuesNotShared
        expr: |
          sum by (job, cache) (
            rate(levee_cache_unreadable_records_total[5m]) + rate(levee_cache_unstorable_values_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Values of {{ $labels.cache }} cannot be stored in Redis or read from it
          description: A value is too large, or its type changed and Version did not. The process's log says which.

      - alert: LeveeFilterHidesRows
        expr: sum by (job, cache) (increase(levee_filter_audit_misses_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The filter of {{ $labels.cache }} refuses keys that exist
          description: Something inserts rows and does not call Invalidate.

      - alert: LeveeFilterNotInUse
        expr: levee_filter_in_use == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The filter of {{ $labels.cache }} is not in use on {{ $labels.instance }}
          description: Reads of absent keys reach the database. Look for failed scans, and at the link to Redis.

      - alert: LeveeStaleReads
        expr: |
          sum by (job, cache) (increase(levee_cache_audit_mismatches_total[15m]))
            / sum by (job, cache) (increase(levee_cache_audited_reads_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "At least {{ $value | humanizePercentage }} of the hits of {{ $labels.cache }} are stale"
          description: Something changes rows and does not invalidate them. The log has the keys.

      - alert: LeveeFollowerBehind
        expr: max by (job, follower) (levee_follower_lag_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The follower {{ $labels.follower }} is {{ $value | humanizeDuration }} behind its database"
          description: Changes since then may be served stale, and new rows hidden by a filter. The log says what holds it up.

      - alert: LeveeFollowerClearsOften
        expr: sum by (job, follower) (increase(levee_follower_clears_total[15m])) > 100
        labels: {severity: warning}
        annotations:
          summary: The follower {{ $labels.follower }} keeps invalidating whole caches
          description: Their reloads use up the budget. Unless a rule asks for it, the log gives the reason.
