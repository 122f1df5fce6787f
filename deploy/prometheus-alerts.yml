# Alert rules for Outweir. List this file under rule_files, and name the scrape job outweir.
groups:
  - name: outweir
    rules:
      - alert: OutweirDown
        expr: up{job="outweir"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Outweir at {{ $labels.instance }} cannot be scraped"

      - alert: OutweirBreakerOpen
        expr: outweir_breaker_state > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The breaker {{ $labels.rule }} has not closed for a minute"

      - alert: OutweirOriginFailing
        expr: |
          sum by (origin) (rate(outweir_caller_calls_total{outcome=~"5xx|not-sent|unknown"}[5m]))
            / sum by (origin) (rate(outweir_caller_calls_total{outcome!="refused"}[5m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.origin }} fail"

      # increase() is blind to a series' first value, so the other two terms take a series that
      # is new, and one that a restart has begun again at the value it had. A series is
      # new only after an hour without it, since a failed scrape leaves a gap too.
      - alert: OutweirUnknownOutcomes
        expr: |
          sum by (resource) (
            increase(outweir_calls_total{outcome="unknown"}[10m]) > 0
            or (outweir_calls_total{outcome="unknown"} > 0
              unless last_over_time(outweir_calls_total{outcome="unknown"}[1h] offset 10m))
            or (outweir_calls_total{outcome="unknown"} > 0
              and on (job, instance) changes(process_start_time_seconds{job="outweir"}[10m]) > 0)
          )
        labels: { severity: warning }
        annotations:
          summary: "Calls to {{ $labels.resource }} were sent and got no reply; reconcile them"

      # Every node reports the same journal.
      - alert: OutweirUnresolvedCalls
        expr: max by (upstream) (outweir_journal_unresolved) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} calls to {{ $labels.upstream }} may or may not have been executed; resolve them in the journal"

      - alert: OutweirVendorRateLimiting
        expr: |
          sum by (origin) (rate(outweir_upstream_responses_total{status="429"}[5m]))
            / sum by (origin) (rate(outweir_upstream_responses_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.origin }} answers {{ $value | humanizePercentage }} of calls with 429"

      - alert: OutweirOutputLost
        expr: increase(outweir_output_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Outweir at {{ $labels.instance }} is losing its {{ $labels.output }} output"

      - alert: OutweirRuleRefusing
        expr: |
          sum by (rule) (rate(outweir_rule_decisions_total{decision="block"}[5m]))
            / sum by (rule) (rate(outweir_rule_decisions_total[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The rule {{ $labels.rule }} refuses {{ $value | humanizePercentage }} of its calls"

      - alert: OutweirCallsWaiting
        expr: histogram_quantile(0.95, sum by (origin, le) (rate(outweir_wait_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One call in twenty to {{ $labels.origin }} waits over {{ $value | humanizeDuration }}"

      - alert: OutweirIdsRunningOut
        expr: outweir_ids_left_seconds < 7 * 24 * 3600
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "The allocator {{ $labels.allocator }} runs out in {{ $value | humanizeDuration }}"

      - alert: OutweirIdsNeedAdvance
        expr: outweir_ids_need_advance == 1
        labels: { severity: critical }
        annotations:
          summary: "The allocator {{ $labels.allocator }} was restored, and answers 503 until advanced"

      - alert: OutweirNearKeyLimit
        expr: outweir_keys / outweir_keys_limit > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Outweir at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of --max-keys"

      - alert: OutweirNearFileLimit
        expr: process_open_fds{job="outweir"} / process_max_fds{job="outweir"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Outweir at {{ $labels.instance }} uses {{ $value | humanizePercentage }} of its open files"
