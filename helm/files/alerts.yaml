# Prometheus rules. docs/guides/operations.md says what to do about each. The chart narrows `installation` to its release.
groups:
  - name: headrace
    rules:
      - alert: HeadraceRecordsNearRetention
        expr: |-
          max by (installation, agent, topic) (
            headrace_oldest_unread_seconds{installation=~".*"} / headrace_retention_seconds{installation=~".*"}
          ) > 0.5
        labels: {severity: critical}
        annotations:
          summary: Unread records of {{ $labels.topic }} have used up half of their retention.

      - alert: HeadraceAgentBehind
        expr: max by (installation, agent, topic) (headrace_oldest_unread_seconds{installation=~".*"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.agent }} agent is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}.

      - alert: HeadraceAgentStalled
        expr: sum by (installation, agent) (headrace_stalled_partitions{installation=~".*"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.agent }} agent has input that it does not get past.

      - alert: HeadraceRoleDown
        # An installation may do without the trigger role, so that counts only if it ran within a day.
        expr: |-
          max by (installation, role) (headrace_ready_replicas{installation=~".*"}) == 0
          or max by (installation, role) (max_over_time(headrace_ready_replicas{installation=~".*", role="trigger"}[1d]))
          unless max by (installation, role) (headrace_ready_replicas{installation=~".*"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} is ready.

      - alert: HeadraceUnobserved
        expr: absent(headrace_kafka_up{installation=~".*"}) or max by (installation) (headrace_kafka_up{installation=~".*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No API replica is up and reaches Kafka, so most other alerts cannot fire.

      - alert: HeadraceNoWorker
        expr: |-
          max by (installation, group) (headrace_waiting_jobs{installation=~".*"}) > 0
          and max by (installation, group) (headrace_slots{installation=~".*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The worker group {{ $labels.group }} has {{ $value }} jobs waiting and no worker.

      - alert: HeadraceJobsWaiting
        expr: max by (installation, group) (headrace_waiting_jobs{installation=~".*"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The worker group {{ $labels.group }} has had jobs waiting for half an hour.

      - alert: HeadraceTriggersFailing
        expr: max by (installation) (headrace_failing_triggers{installation=~".*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Outside triggers have been failing for ten minutes. See `headrace status`.

      - alert: HeadraceAccessFileWrong
        expr: max by (installation) (headrace_access_file_wrong{installation=~".*"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The access file cannot be used, so a change of grants has not taken effect.

      - alert: HeadraceDeadLetters
        expr: |-
          sum by (installation) (increase(headrace_dead_letters_total{installation=~".*"}[15m])) > 0
          or max by (installation) (delta(headrace_dead_letters_waiting{installation=~".*"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records could not be processed. See `headrace dead-letter list`.

      - alert: HeadraceEventsExpiring
        expr: sum by (installation) (increase(headrace_events_expired_total{installation=~".*"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events have expired with no task waiting for them. See `headrace event expired`.

      - alert: HeadraceTransactionsAborting
        expr: sum by (installation, agent) (rate(headrace_aborts_total{installation=~".*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.agent }} agent keeps failing to commit.

      - alert: HeadraceTimersLate
        expr: |-
          histogram_quantile(0.99,
            sum by (installation, agent, le) (rate(headrace_timer_lateness_seconds_bucket{installation=~".*"}[5m]))
          ) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Timers of the {{ $labels.agent }} agent fire {{ $value | humanizeDuration }} late.

      - alert: HeadraceRestoreSlow
        expr: sum by (installation, agent) (headrace_restoring_partitions{installation=~".*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.agent }} agent has been restoring for ten minutes.
