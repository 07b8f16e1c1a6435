# Every setting at its default. The proxy behaves the same with no config file at all.
# Validate a file with: tenantmux check --config FILE

# See tenants.yaml. A caller that matches no entry still works: RBAC alone decides what it sees.
tenants: []

# For every tenant, listed or not, where it sets nothing itself.
defaults:
  unreadable: forbidden      # or empty
  shareChanges: live         # or relist: a grant or revocation ends cluster-wide watches with 410
  limits:                    # per tenant and replica; past one, the answer is 429
    watches: 10000
    requestsPerSecond: 1000
    burst: 5000              # if left out, five times requestsPerSecond
    concurrentLists: 1000
    bufferedBytes: 256Mi

# Keys are RESOURCE or RESOURCE.GROUP. "*" is every type without a key of its own.
resources:
  "*": {cache: lazy}         # lazy, warm or forward

cache:
  maxTypes: 500              # types held at once
  maxBytes: 2Gi              # objects and their history, over all types
  idleTimeout: 10m           # a lazy type that nobody uses for this long is freed
  historyBytes: 32Mi         # recent events kept per type and encoding, for watches that resume
  watchBacklogBytes: 16Mi    # a watch that falls this far behind is closed

authorization:
  confirm: false             # true: the API server confirms each local "yes"
  stalenessBound: 10s        # with RBAC older than this, reads from memory get 503
  maxEntriesPerNamespace: 20000   # rules, names and subjects; past it, the largest Roles and RoleBindings are left out

authentication:
  audience: tenantmux        # of tokens from `tenantmux kubeconfig --proxy-only`
  reviewInterval: 30s        # how long a TokenReview's answer is trusted
  jwt: []                    # see oidc.yaml

forwarding: impersonate      # or token: requests go on with their caller's own token

# Keep the last line: a reload then refuses any file that was cut short before it.
...
