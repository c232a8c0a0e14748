# Prometheus alert rules. Every process reports the same gauges for its group, so they are combined with max.
groups:
  - name: stream-runtime
    rules:
      - alert: StreamEntriesLost
        expr: sum by (stream, group) (increase(stream_runtime_lost_entries_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Entries of {{ $labels.stream }} were trimmed while {{ $labels.group }} had them pending"
      - alert: StreamEntriesTrimmed
        expr: sum by (stream, group) (increase(stream_runtime_trimmed_entries_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Entries of {{ $labels.stream }} were trimmed before {{ $labels.group }} had read them"
      - alert: StreamBacklogOld
        expr: max by (stream, group) (stream_runtime_oldest_unread_age_seconds) > 300
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} is more than 5 minutes behind on {{ $labels.stream }}"
      - alert: StreamEntryStuck
        # The default retries take about 13 minutes. Entries that wait at the gate or for their turn are not stuck.
        expr: >
          max by (stream, group) (stream_runtime_oldest_pending_age_seconds) > 1800
          unless max by (stream, group) (stream_runtime_gate_closed) > 0
          unless max by (stream, group) (stream_runtime_set_aside_entries) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "See streamctl pending {{ $labels.stream }} {{ $labels.group }}"
      - alert: StreamBreakerOpen
        expr: max by (stream, group) (stream_runtime_gate_closed{reason="breaker_open"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.stream }} has stopped, since its runs keep failing"
      - alert: StreamOutputsStuck
        expr: max by (stream, group) (stream_runtime_oldest_staged_age_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Outputs of {{ $labels.group }} on {{ $labels.stream }} do not reach their stream; see streamctl doctor"
      - alert: StreamScheduleOverdue
        expr: max by (stream) (stream_runtime_overdue_messages) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Scheduled messages of {{ $labels.stream }} are not being added; see streamctl doctor"
      - alert: StreamDeadLetters
        expr: max by (stream, group) (stream_runtime_dead_entries) > 0
        labels: { severity: warning }
        annotations:
          summary: "See streamctl dead list {{ $labels.stream }} {{ $labels.group }} --by-error"
      - alert: StreamRunsFailing
        expr: >
          sum by (stream, group) (rate(stream_runtime_runs_total{outcome=~"error|panic|timeout|crash"}[5m]))
          / sum by (stream, group) (rate(stream_runtime_runs_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "More than a tenth of the runs of {{ $labels.group }} on {{ $labels.stream }} fail"
      - alert: StreamReconnecting
        expr: max by (stream, group) (increase(stream_runtime_reconnects_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: "Workers of {{ $labels.group }} keep losing Redis"
      - alert: StreamDisconnected
        expr: min by (stream, group) (stream_runtime_connected) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A process of {{ $labels.group }} on {{ $labels.stream }} cannot use Redis; see its log"
      - alert: StreamWorkersGone
        # It reads its own alerts, so that it keeps firing after the group's last samples have left the window. To
        # end it for a retired group, leave that group out of ALERTS below for a few minutes, as with group!="old".
        expr: >
          (
            count by (stream, group) (stream_runtime_runs_total offset 15m)
            or count by (stream, group) (ALERTS{alertname="StreamWorkersGone"})
          )
          unless count by (stream, group) (stream_runtime_runs_total)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No process of {{ $labels.group }} on {{ $labels.stream }} reports any more"
