# Tests of alerts.yml, for: promtool test rules alerts_test.yml
# Each series has one sample a minute. "0+60x30" starts at 0 and grows by 60, 30 times.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  # Every series that a rule reads is here, with the brief troubles of an ordinary day.
  - name: healthy
    interval: 1m
    input_series:
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="local"}
        values: 0+9700x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="shed"}
        values: 0+40x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="failed"}
        values: 0+40x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="abandoned"}
        values: 0+220x30
      - series: levee_origin_breaker_open{job="app", instance="a", origin="db"}
        values: 0+0x9 1 0+0x19
      - series: levee_store_pending_writes{job="app", instance="a"}
        values: 0+0x9 1 0+0x19
      - series: levee_store_shards_down{job="app", instance="a"}
        values: 0+0x9 1 0+0x19
      - series: levee_store_linked{job="app", instance="a"}
        values: 1+0x9 0 1+0x19
      - series: levee_cache_redis_full_errors_total{job="app", instance="a", cache="users"}
        values: 0+0x9 5+0x20
      - series: levee_cache_redis_other_errors_total{job="app", instance="a", cache="users"}
        values: 0+0x9 5+0x20
      - series: levee_cache_unreadable_records_total{job="app", instance="a", cache="users"}
        values: 0+0x9 5+0x20
      - series: levee_cache_unstorable_values_total{job="app", instance="a", cache="users"}
        values: 0+0x9 5+0x20
      - series: levee_origin_shed_loads_total{job="app", instance="a", origin="db", reason="queue_full"}
        values: 0+0x9 5+0x20
      - series: levee_origin_shed_loads_total{job="app", instance="a", origin="db", reason="waited"}
        values: 0+0x9 5+0x20
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="1"}
        values: 0+995x30
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="2.5"}
        values: 0+1000x30
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="+Inf"}
        values: 0+1000x30
      - series: levee_filter_audit_misses_total{job="app", instance="a", cache="users"}
        values: 0+0x30
      - series: levee_filter_in_use{job="app", instance="a", cache="users"}
        values: 0+0x4 1+0x25
      - series: levee_cache_audited_reads_total{job="app", instance="a", cache="users"}
        values: 0+60x30
      - series: levee_cache_audit_mismatches_total{job="app", instance="a", cache="users"}
        values: 0+0x30
      - series: levee_follower_lag_seconds{job="app", instance="a", follower="shop"}
        values: 3+0x9 40 3+0x19
      - series: levee_follower_clears_total{job="app", instance="a", follower="shop"}
        values: 0+2x30
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: reads are shed or fail
    interval: 1m
    input_series:
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="local"}
        values: 0+980x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="shed"}
        values: 0+10x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="failed"}
        values: 0+10x30
    alert_rule_test:
      - {alertname: LeveeReadsFailing, eval_time: 2m, exp_alerts: []}
      - alertname: LeveeReadsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: app, cache: users}
            exp_annotations:
              summary: 2% of the reads of users are shed or fail
              description: Callers get errors. Look at the database, then at the origin's budget and at StaleIfError.

  - name: callers' deadlines are shorter than MaxWait, so nothing is shed
    interval: 1m
    input_series:
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="loaded"}
        values: 0+43x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="abandoned"}
        values: 0+957x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="shed"}
        values: 0+0x30
      - series: levee_cache_reads_total{job="app", instance="a", cache="users", outcome="failed"}
        values: 0+0x30
    alert_rule_test:
      - {alertname: LeveeReadsAbandoned, eval_time: 2m, exp_alerts: []}
      - alertname: LeveeReadsAbandoned
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: app, cache: users}
            exp_annotations:
              summary: 95.7% of the reads of users are abandoned by their callers
              description: Callers' deadlines end before an answer comes. Look at the origin's queued loads, then at load times.

  - name: the breaker stays open
    interval: 1m
    input_series:
      - series: levee_origin_breaker_open{job="app", instance="a", origin="db"}
        values: 1+0x30
    alert_rule_test:
      - {alertname: LeveeBreakerOpen, eval_time: 0m, exp_alerts: []}
      - alertname: LeveeBreakerOpen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: app, origin: db}
            exp_annotations:
              summary: The breaker of db is open most of the time
              description: So many loads of one or more caches, or calls of Do, fail that levee has stopped sending them. Their misses are shed or served stale, and the rest go on. The log names what is stopped.

  - name: writes wait for Redis
    interval: 1m
    input_series:
      - series: levee_store_pending_writes{job="app", instance="a"}
        values: 3+0x30
    alert_rule_test:
      - {alertname: LeveeWritesWaiting, eval_time: 1m, exp_alerts: []}
      - alertname: LeveeWritesWaiting
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: app, instance: a}
            exp_annotations:
              summary: a has invalidations that have not reached Redis
              description: Other processes may serve the old values. If this process stops first, they stay until their TTL.

  - name: a shard is down
    interval: 1m
    input_series:
      - series: levee_store_shards_down{job="app", instance="a"}
        values: 1+0x30
      - series: levee_store_linked{job="app", instance="a"}
        values: 1+0x30
    alert_rule_test:
      - {alertname: LeveeRedisUnavailable, eval_time: 0m, exp_alerts: []}
      - alertname: LeveeRedisUnavailable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, instance: a}
            exp_annotations:
              summary: a cannot use all of Redis
              description: Reads go to the local tier and, within the budget, to the database.

  - name: the link is down
    interval: 1m
    input_series:
      - series: levee_store_shards_down{job="app", instance="a"}
        values: 0+0x30
      - series: levee_store_linked{job="app", instance="a"}
        values: 0+0x30
    alert_rule_test:
      - {alertname: LeveeRedisUnavailable, eval_time: 0m, exp_alerts: []}
      - alertname: LeveeRedisUnavailable
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, instance: a}
            exp_annotations:
              summary: a cannot use all of Redis
              description: Reads go to the local tier and, within the budget, to the database.

  - name: Redis is full
    interval: 1m
    input_series:
      - series: levee_cache_redis_full_errors_total{job="app", instance="a", cache="users"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: LeveeRedisFull, eval_time: 5m, exp_alerts: []}
      - alertname: LeveeRedisFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: Redis is full, and stores no value of users
              description: Each process loads for itself. Raise maxmemory, or set maxmemory-policy to allkeys-lru.

  - name: Redis rejects calls
    interval: 1m
    input_series:
      - series: levee_cache_redis_other_errors_total{job="app", instance="a", cache="users"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: LeveeRedisRejectsCalls, eval_time: 5m, exp_alerts: []}
      - alertname: LeveeRedisRejectsCalls
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: Redis answers the calls of users with errors
              description: Each process loads for itself. Its log has the error, and levee check the remedy.

  - name: the queue is full
    interval: 1m
    input_series:
      - series: levee_origin_shed_loads_total{job="app", instance="a", origin="db", reason="queue_full"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: LeveeBudgetExhausted, eval_time: 5m, exp_alerts: []}
      - alertname: LeveeBudgetExhausted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, origin: db}
            exp_annotations:
              summary: Loads of db keep being shed for want of a permit
              description: The caches need more loads than the budget allows. Lengthen TTLs, speed up the queries or raise the budget.

  - name: loads wait too long
    interval: 1m
    input_series:
      - series: levee_origin_shed_loads_total{job="app", instance="a", origin="db", reason="waited"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: LeveeBudgetExhausted, eval_time: 5m, exp_alerts: []}
      - alertname: LeveeBudgetExhausted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, origin: db}
            exp_annotations:
              summary: Loads of db keep being shed for want of a permit
              description: The caches need more loads than the budget allows. Lengthen TTLs, speed up the queries or raise the budget.

  - name: loads are slow
    interval: 1m
    input_series:
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="1"}
        values: 0+950x30
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="2.5"}
        values: 0+1000x30
      - series: levee_cache_load_duration_seconds_bucket{job="app", instance="a", cache="users", le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - {alertname: LeveeLoadsSlow, eval_time: 10m, exp_alerts: []}
      - alertname: LeveeLoadsSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: The slowest 1% of the loads of users take over a second
              description: Each holds a permit for that long, so the same budget serves fewer misses.

  - name: records do not decode
    interval: 1m
    input_series:
      - series: levee_cache_unreadable_records_total{job="app", instance="a", cache="users"}
        values: 0+6x30
      - series: levee_cache_unstorable_values_total{job="app", instance="a", cache="users"}
        values: 0+0x30
    alert_rule_test:
      - {alertname: LeveeValuesNotShared, eval_time: 15m, exp_alerts: []}
      - alertname: LeveeValuesNotShared
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: Values of users cannot be stored in Redis or read from it
              description: A value is too large, or its type changed and Version did not. The process's log says which.

  - name: values are too large
    interval: 1m
    input_series:
      - series: levee_cache_unreadable_records_total{job="app", instance="a", cache="users"}
        values: 0+0x30
      - series: levee_cache_unstorable_values_total{job="app", instance="a", cache="users"}
        values: 0+6x30
    alert_rule_test:
      - {alertname: LeveeValuesNotShared, eval_time: 15m, exp_alerts: []}
      - alertname: LeveeValuesNotShared
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: Values of users cannot be stored in Redis or read from it
              description: A value is too large, or its type changed and Version did not. The process's log says which.

  - name: the filter hides one row
    interval: 1m
    input_series:
      - series: levee_filter_audit_misses_total{job="app", instance="a", cache="users"}
        values: 0+0x9 1+0x20
    alert_rule_test:
      - {alertname: LeveeFilterHidesRows, eval_time: 9m, exp_alerts: []}
      - alertname: LeveeFilterHidesRows
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: The filter of users refuses keys that exist
              description: Something inserts rows and does not call Invalidate.

  - name: the filter is not in use
    interval: 1m
    input_series:
      - series: levee_filter_in_use{job="app", instance="a", cache="users"}
        values: 0+0x30
    alert_rule_test:
      - {alertname: LeveeFilterNotInUse, eval_time: 14m, exp_alerts: []}
      - alertname: LeveeFilterNotInUse
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users, instance: a}
            exp_annotations:
              summary: The filter of users is not in use on a
              description: Reads of absent keys reach the database. Look for failed scans, and at the link to Redis.

  - name: the audit finds stale values
    interval: 1m
    input_series:
      - series: levee_cache_audited_reads_total{job="app", instance="a", cache="users"}
        values: 0+100x30
      - series: levee_cache_audit_mismatches_total{job="app", instance="a", cache="users"}
        values: 0+2x30
    alert_rule_test:
      - {alertname: LeveeStaleReads, eval_time: 0m, exp_alerts: []}
      - alertname: LeveeStaleReads
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, cache: users}
            exp_annotations:
              summary: At least 2% of the hits of users are stale
              description: Something changes rows and does not invalidate them. The log has the keys.

  - name: the follower is behind
    interval: 1m
    input_series:
      - series: levee_follower_lag_seconds{job="app", instance="a", follower="shop"}
        values: 90+0x30
    alert_rule_test:
      - {alertname: LeveeFollowerBehind, eval_time: 0m, exp_alerts: []}
      - alertname: LeveeFollowerBehind
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: app, follower: shop}
            exp_annotations:
              summary: The follower shop is 1m 30s behind its database
              description: Changes since then may be served stale, and new rows hidden by a filter. The log says what holds it up.

  - name: the follower clears often
    interval: 1m
    input_series:
      - series: levee_follower_clears_total{job="app", instance="a", follower="shop"}
        values: 0+12x30
    alert_rule_test:
      - {alertname: LeveeFollowerClearsOften, eval_time: 8m, exp_alerts: []}
      - alertname: LeveeFollowerClearsOften
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, job: app, follower: shop}
            exp_annotations:
              summary: The follower shop keeps invalidating whole caches
              description: Their reloads use up the budget. Unless a rule asks for it, the log gives the reason.
