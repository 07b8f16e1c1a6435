# Tenants with settings of their own. RBAC decides what each may see; nothing here grants anything.

tenants:
  # A team and its Argo CD. A caller belongs to the first entry that names its user or one of its groups.
  - name: team-a
    match:
      users: ["system:serviceaccount:team-a:argocd"]
      groups: [team-a]
    # Cluster-wide lists and watches show only these, even if a stranger binds the team in another namespace.
    namespaces: [team-a, "team-a-*"]
    # Argo CD lists every type and stops at the first 403, so answer with an empty list instead.
    unreadable: empty
    limits: {watches: 2000, requestsPerSecond: 200}

  # Every ServiceAccount of two namespaces, on one small budget.
  - name: ci
    match:
      groups: ["system:serviceaccounts:ci", "system:serviceaccounts:ci-nightly"]
    limits: {requestsPerSecond: 50, burst: 500, concurrentLists: 100}

  # Every other team's Argo CD account. Each namespace is a tenant of its own, with these limits for itself.
  - name: teams
    match:
      users: ["system:serviceaccount:*:argocd"]
    namespaces: ["{namespace}", "{namespace}-*"]
    unreadable: empty
    limits: {watches: 1000}

resources:
  secrets: {cache: forward}          # never held in the proxy's memory
  deployments.apps: {cache: warm}    # loaded before the proxy is ready, and never freed

# Keep the last line: a reload then refuses any file that was cut short before it.
...
