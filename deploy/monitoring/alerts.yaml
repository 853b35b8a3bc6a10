# Prometheus alert rules. They take one scrape job to be one application. docs/operations.md says what to do about each.
groups:
  - name: statefun
    rules:
      - alert: StatefunWorkerDown
        expr: up == 0 and on (namespace, job, instance) max_over_time(statefun_ready[1h]) >= 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} cannot be scraped."

      - alert: StatefunWorkerNotReady
        expr: statefun_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} refuses messages. Its /readyz says why."

      - alert: StatefunPartitionsUnowned
        expr: max by (namespace, job) (statefun_partitions) - sum by (namespace, job) (statefun_owned_partitions) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No scraped worker of {{ $labels.job }} serves {{ $value }} partitions."

      - alert: StatefunHold
        expr: max by (namespace, job, kind) (statefun_holds) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} {{ $labels.kind }} holds. `statefun holds` lists the choices."

      - alert: StatefunFunctionUnavailable
        expr: max by (namespace, job, function) (statefun_function_unavailable) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The endpoint of {{ $labels.function }} is down, and its messages wait."

      - alert: StatefunAddressesFailing
        expr: sum by (namespace, job) (statefun_failing_addresses) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} addresses of {{ $labels.job }} keep failing. `statefun failing` lists them."

      - alert: StatefunMessagesWaiting
        expr: max by (namespace, job, function) (statefun_function_oldest_message_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message for {{ $labels.function }} has waited {{ $value | humanizeDuration }}."

      - alert: StatefunDeadLetters
        expr: sum by (namespace, job) (statefun_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} dead letters. `statefun dead-letters` lists them."

      - alert: StatefunLeftPaused
        expr: sum by (namespace, job) (statefun_paused_addresses) + max by (namespace, job) (statefun_paused_functions) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "Something in {{ $labels.job }} has been paused for hours."

      - alert: StatefunConnectorFailing
        expr: max by (namespace, job, connector, kind) (statefun_connector_problem) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.connector }} is held up by an error."

      - alert: StatefunIngressLagging
        expr: >-
          max by (namespace, job, connector, kind) (statefun_connector_lag_seconds) > 300
          or sum by (namespace, job, connector, kind) (statefun_connector_lag_records) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.connector }} is far behind its source."

      # Raise the limit if --materialize-interval is more than a minute.
      - alert: StatefunMaterializationStalled
        expr: statefun_materialization_age_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The worker {{ $labels.instance }} last materialized {{ $value | humanizeDuration }} ago, so its changelog grows."

      # This fires too if there has never been a backup, since there is no age then.
      - alert: StatefunBackupMissing
        expr: >-
          max by (namespace, job) (statefun_backup_interval_seconds)
          unless min by (namespace, job) (statefun_backup_age_seconds / statefun_backup_interval_seconds) < 2
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no backup from its last two intervals. `statefun status` says why."

      - alert: StatefunBackupFailing
        expr: max by (namespace, job) (statefun_backup_problem) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backups of {{ $labels.job }} have a problem. `statefun status` shows it."

      - alert: StatefunModuleRefused
        expr: statefun_module_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The worker {{ $labels.instance }} refused its edited module, and may not start again with it."

      - alert: StatefunCertificateExpiring
        expr: statefun_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} expires within a week."
