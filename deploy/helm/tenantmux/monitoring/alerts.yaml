groups:
  - name: tenantmux
    rules:
      - alert: TenantmuxAbsent
        expr: absent(tenantmux_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of tenantmux is being scraped. Check its pods and its NetworkPolicy.

      - alert: TenantmuxRbacStale
        expr: tenantmux_rbac_holding == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot confirm RBAC, so it holds watches back. Check the API server and etcd."

      - alert: TenantmuxAuthorizationDisagrees
        expr: increase(tenantmux_authorization_disagreements_total[30m]) > 0 or tenantmux_authorization_disagreement == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} served a read that the API server denies. Set authorization.confirm."

      - alert: TenantmuxUnavailable
        expr: |
          sum without (reason) (rate(tenantmux_refusals_total{reason=~"unavailable|proxy_credential"}[5m]))
            / sum without (route, code) (rate(tenantmux_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of requests. Its log names the cause."

      - alert: TenantmuxCredentialRefused
        expr: increase(tenantmux_upstream_credential_refusals_total[3m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The API server refuses the credential of {{ $labels.instance }}. Replace it, or mend its exec plugin."

      - alert: TenantmuxFeedDown
        expr: tenantmux_feed_lag_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}, so tenants get no events for it."

      - alert: TenantmuxRbacLeftOut
        expr: tenantmux_rbac_objects_left_out > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves Roles or RoleBindings out of every share, as their namespace has too many entries."

      - alert: TenantmuxConfigInvalid
        expr: tenantmux_config_valid == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses its config file and keeps the old one. A new pod would not start."

      - alert: TenantmuxReloadFailed
        expr: increase(tenantmux_reloads_total{what=~"tls|upstream", result="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not reload its {{ $labels.what }} files and kept the old ones."

      - alert: TenantmuxCertificateExpiring
        expr: tenantmux_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has less than 14 days left."

      # A client that calls now and then may reach another replica each time, so these four sum over replicas.
      # A tenant can cause each of them, so none is critical.
      - alert: TenantmuxStoredTokenExpiring
        expr: max by (job, tenant) (max_over_time(tenantmux_stored_tokens_expiring[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A stored token of the tenant {{ $labels.tenant }} expires soon. The proxy's log names its account."

      # `for` outlasts the range, so that one try with an old kubeconfig does not count, and one every 10 minutes does.
      - alert: TenantmuxStoredTokenRefused
        expr: sum by (job, reason) (increase(tenantmux_token_refusals_total{token="stored"}[12m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A client keeps getting 401 for a stored token that is {{ $labels.reason }}. The proxy's log names its account."

      # Clients that renew a token after its first 401 stay far below this rate.
      - alert: TenantmuxLoginsFailing
        expr: sum by (job, token) (rate(tenantmux_token_refusals_total{token!="stored"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clients keep getting 401 for {{ $labels.token }} tokens. The proxy's log has their addresses."

      - alert: TenantmuxMergedWatchRefused
        expr: sum by (job, tenant, resource, reason) (increase(tenantmux_merged_watch_refusals_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The tenant {{ $labels.tenant }} cannot watch {{ $labels.resource }} across its namespaces ({{ $labels.reason }}), and may look healthy."

      - alert: TenantmuxConnectionsRefused
        expr: increase(tenantmux_refusals_total{reason=~"connections|displaced"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at --max-connections. Raise it, or add replicas."

      - alert: TenantmuxTenantLimited
        expr: rate(tenantmux_refusals_total{reason=~"rate|watches|lists|buffered_bytes"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A tenant of {{ $labels.instance }} stays at its {{ $labels.reason }} limit. The audit log names it."

      - alert: TenantmuxSlowReaders
        expr: rate(tenantmux_watch_ends_total{reason="slow_reader"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing watches that fall behind. The audit log names their tenant."

      - alert: TenantmuxWatchesExpiring
        expr: sum without (reason) (rate(tenantmux_watch_ends_total{reason=~"relisted|too_old|feed_stopped"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps making clients list again. Check cache.historyBytes and cache.maxBytes."

      - alert: TenantmuxAuditEventsLost
        expr: increase(tenantmux_audit_dropped_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lost audit events, because its log is too slow or failed."
