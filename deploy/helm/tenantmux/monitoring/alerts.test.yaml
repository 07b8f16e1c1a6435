# For `promtool test rules`. Beside each faulty series stands one that must not alert.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'tenantmux_build_info{instance="web"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: TenantmuxAbsent, eval_time: 14m, exp_alerts: []}
      - alertname: TenantmuxAbsent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of tenantmux is being scraped. Check its pods and its NetworkPolicy.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_rbac_holding{instance="web"}', values: 0 1 1}
      - {series: 'tenantmux_rbac_holding{instance="blip"}', values: 0 0 1}
    alert_rule_test:
      - alertname: TenantmuxRbacStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: web}
            exp_annotations:
              summary: web cannot confirm RBAC, so it holds watches back. Check the API server and etcd.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_authorization_disagreements_total{instance="web"}', values: 0 1x20}
      - {series: 'tenantmux_authorization_disagreement{instance="web"}', values: 0 1 0x20}
      - {series: 'tenantmux_authorization_disagreements_total{instance="long-ago"}', values: 3x20}
    alert_rule_test:
      - alertname: TenantmuxAuthorizationDisagrees
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: web}
            exp_annotations:
              summary: web served a read that the API server denies. Set authorization.confirm.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_refusals_total{instance="web", reason="unavailable"}', values: 0+10x20}
      - {series: 'tenantmux_requests_total{instance="web", route="refused", code="503"}', values: 0+10x20}
      - {series: 'tenantmux_requests_total{instance="web", route="memory", code="200"}', values: 0+90x20}
      - {series: 'tenantmux_refusals_total{instance="busy", reason="unavailable"}', values: 0+10x20}
      - {series: 'tenantmux_refusals_total{instance="busy", reason="forbidden"}', values: 0+500x20}
      - {series: 'tenantmux_requests_total{instance="busy", route="memory", code="200"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: TenantmuxUnavailable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: web}
            exp_annotations:
              summary: web fails 10% of requests. Its log names the cause.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_upstream_credential_refusals_total{instance="web"}', values: 0+60x10}
      - {series: 'tenantmux_upstream_credential_refusals_total{instance="renewed"}', values: 0x7 4x3}
    alert_rule_test:
      - alertname: TenantmuxCredentialRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: web}
            exp_annotations:
              summary: The API server refuses the credential of web. Replace it, or mend its exec plugin.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_feed_lag_seconds{instance="web", resource="pods"}', values: 0+60x5}
      - {series: 'tenantmux_feed_lag_seconds{instance="web", resource="secrets"}', values: 0 30 90 0 0 30}
    alert_rule_test:
      - alertname: TenantmuxFeedDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, resource: pods}
            exp_annotations:
              summary: web cannot watch pods, so tenants get no events for it.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_config_valid{instance="web"}', values: 1 0x3}
      - {series: 'tenantmux_config_valid{instance="mended"}', values: 1 0 0 0 1}
    alert_rule_test:
      - alertname: TenantmuxConfigInvalid
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web}
            exp_annotations:
              summary: web refuses its config file and keeps the old one. A new pod would not start.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_reloads_total{instance="web", what="tls", result="failed"}', values: 0 1x5}
      - {series: 'tenantmux_reloads_total{instance="web", what="upstream", result="ok"}', values: 0+1x5}
    alert_rule_test:
      - alertname: TenantmuxReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, what: tls, result: failed}
            exp_annotations:
              summary: web could not reload its tls files and kept the old ones.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_certificate_expiry_timestamp_seconds{instance="web"}', values: 1123200x15}
      - {series: 'tenantmux_certificate_expiry_timestamp_seconds{instance="15-days"}', values: 1296000x15}
    alert_rule_test:
      - alertname: TenantmuxCertificateExpiring
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web}
            exp_annotations:
              summary: The certificate of web has less than 14 days left.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_refusals_total{instance="web", reason="connections"}', values: 0+1x15}
      - {series: 'tenantmux_refusals_total{instance="once", reason="connections"}', values: 0x12 500x3}
    alert_rule_test:
      - alertname: TenantmuxConnectionsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, reason: connections}
            exp_annotations:
              summary: web is at --max-connections. Raise it, or add replicas.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_refusals_total{instance="web", reason="watches"}', values: 0+1x20}
      - {series: 'tenantmux_refusals_total{instance="web", reason="forbidden"}', values: 0+100x20}
      - {series: 'tenantmux_refusals_total{instance="burst", reason="rate"}', values: 0x15 900x5}
    alert_rule_test:
      - alertname: TenantmuxTenantLimited
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, reason: watches}
            exp_annotations:
              summary: A tenant of web stays at its watches limit. The audit log names it.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_watch_ends_total{instance="web", reason="slow_reader"}', values: 0+1x35}
      - {series: 'tenantmux_watch_ends_total{instance="once", reason="slow_reader"}', values: 0x30 9x5}
    alert_rule_test:
      - alertname: TenantmuxSlowReaders
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web, reason: slow_reader}
            exp_annotations:
              summary: web keeps closing watches that fall behind. The audit log names their tenant.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_watch_ends_total{instance="web", reason="too_old"}', values: 0+50x25}
      - {series: 'tenantmux_watch_ends_total{instance="web", reason="relisted"}', values: 0+50x25}
      - {series: 'tenantmux_watch_ends_total{instance="busy", reason="timeout"}', values: 0+1000x25}
      - {series: 'tenantmux_watch_ends_total{instance="restart", reason="relisted"}', values: 0x22 5000x3}
    alert_rule_test:
      - alertname: TenantmuxWatchesExpiring
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web}
            exp_annotations:
              summary: web keeps making clients list again. Check cache.historyBytes and cache.maxBytes.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_audit_dropped_total{instance="web"}', values: 0 7x5}
      - {series: 'tenantmux_audit_dropped_total{instance="long-ago"}', values: 7x5}
    alert_rule_test:
      - alertname: TenantmuxAuditEventsLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web}
            exp_annotations:
              summary: web lost audit events, because its log is too slow or failed.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_stored_tokens_expiring{instance="a", tenant="shop"}', values: 1x45}
      - {series: 'tenantmux_stored_tokens_expiring{instance="b", tenant="shop"}', values: 1x45}
      - {series: 'tenantmux_stored_tokens_expiring{instance="a", tenant="now-and-then"}', values: _x30 1 1 stale}
      - {series: 'tenantmux_stored_tokens_expiring{instance="a", tenant="replaced"}', values: 1x10 0x35}
      - {series: 'tenantmux_stored_tokens_expiring{instance="a", tenant="other"}', values: 0x45}
    alert_rule_test:
      - alertname: TenantmuxStoredTokenExpiring
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: shop}
            exp_annotations:
              summary: A stored token of the tenant shop expires soon. The proxy's log names its account.
          - exp_labels: {severity: warning, tenant: now-and-then}
            exp_annotations:
              summary: A stored token of the tenant now-and-then expires soon. The proxy's log names its account.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_token_refusals_total{job="blind", token="stored", reason="expired"}', values: 0+3000x30}
      # One try every 10 minutes, at each replica in turn.
      - {series: 'tenantmux_token_refusals_total{job="slow", instance="a", token="stored", reason="invalid"}', values: 0 1x19 2x9}
      - {series: 'tenantmux_token_refusals_total{job="slow", instance="b", token="stored", reason="invalid"}', values: 0x10 1x19}
      - {series: 'tenantmux_token_refusals_total{job="once", token="stored", reason="expired"}', values: 0x12 5x17}
      - {series: 'tenantmux_token_refusals_total{job="rotating", token="short_lived", reason="expired"}', values: 0+10x30}
      - {series: 'tenantmux_token_refusals_total{job="rotating", token="short_lived", reason="invalid"}', values: 0+10x30}
      - {series: 'tenantmux_token_refusals_total{job="stuck", token="short_lived", reason="expired"}', values: 0+3000x30}
      - {series: 'tenantmux_token_refusals_total{job="burst", token="unsigned", reason="invalid"}', values: 0x20 9000x9}
    alert_rule_test:
      - alertname: TenantmuxStoredTokenRefused
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, job: blind, reason: expired}
            exp_annotations:
              summary: A client keeps getting 401 for a stored token that is expired. The proxy's log names its account.
          - exp_labels: {severity: warning, job: slow, reason: invalid}
            exp_annotations:
              summary: A client keeps getting 401 for a stored token that is invalid. The proxy's log names its account.
      - alertname: TenantmuxLoginsFailing
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: warning, job: stuck, token: short_lived}
            exp_annotations:
              summary: Clients keep getting 401 for short_lived tokens. The proxy's log has their addresses.

  - interval: 1m
    input_series:
      # A series begins with its first refusal.
      - {series: 'tenantmux_merged_watch_refusals_total{tenant="shop", resource="secrets", reason="proxy_rights"}', values: _x3 1+2x12}
      - {series: 'tenantmux_merged_watch_refusals_total{tenant="once", resource="secrets", reason="proxy_rights"}', values: 1x11 2x3}
      - {series: 'tenantmux_merged_watch_refusals_total{tenant="other", resource="other", reason="proxy_rights"}', values: 0x15}
    alert_rule_test:
      - alertname: TenantmuxMergedWatchRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, tenant: shop, resource: secrets, reason: proxy_rights}
            exp_annotations:
              summary: The tenant shop cannot watch secrets across its namespaces (proxy_rights), and may look healthy.

  - interval: 1m
    input_series:
      - {series: 'tenantmux_rbac_objects_left_out{instance="web"}', values: 0 2x10}
      - {series: 'tenantmux_rbac_objects_left_out{instance="brief"}', values: 0 2 2 0x8}
    alert_rule_test:
      - alertname: TenantmuxRbacLeftOut
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: web}
            exp_annotations:
              summary: web leaves Roles or RoleBindings out of every share, as their namespace has too many entries.
