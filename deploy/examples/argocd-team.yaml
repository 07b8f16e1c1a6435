# One team of a shared Argo CD; see docs/recipes/argocd.md. It holds no secret, so it can be kept in git,
# but where the team cannot change it: the Secret below decides where Argo CD sends its own token.
# Put in the team's name, its repositories, and the proxy's CA in base64 as caData.

apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
# Argo CD acts as this account. It needs no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: argocd, namespace: team-a}
automountServiceAccountToken: false
---
# Repeat this binding in each further namespace of the team.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: argocd, namespace: team-a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {kind: ServiceAccount, name: argocd, namespace: team-a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "argocd-read-types:team-a"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argocd-read-types}
subjects:
  - {kind: ServiceAccount, name: argocd, namespace: team-a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: impersonate-argocd, namespace: team-a}
rules:
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [argocd], verbs: [impersonate]}
---
# The controller watches and syncs. The server shows live objects and logs, and runs actions.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: impersonate-argocd, namespace: team-a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: impersonate-argocd}
subjects:
  - {kind: ServiceAccount, name: argocd-application-controller, namespace: argocd}
  - {kind: ServiceAccount, name: argocd-server, namespace: argocd}
---
# `tenantmux kubeconfig --pod-token --format argocd` prints this Secret and the project below.
apiVersion: v1
kind: Secret
metadata:
  name: team-a-argocd
  namespace: argocd
  labels: {argocd.argoproj.io/secret-type: cluster}
stringData:
  name: team-a-argocd
  server: https://tenantmux.tenantmux.svc/as/team-a/argocd
  project: team-a
  # The plugin hands over the token of Argo CD's own pod, and has it read again after 10 s.
  config: |
    {
      "execProviderConfig": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": [
          "-c",
          "token=$(cat \"$1\") && expiry=$(date -u -d @$(($(date +%s) + 10)) +%Y-%m-%dT%H:%M:%SZ) && printf '{\"apiVersion\":\"client.authentication.k8s.io/v1\",\"kind\":\"ExecCredential\",\"status\":{\"token\":\"%s\",\"expirationTimestamp\":\"%s\"}}' \"$token\" \"$expiry\"",
          "sh",
          "/var/run/secrets/kubernetes.io/serviceaccount/token"
        ]
      },
      "tlsClientConfig": {"caData": "PROXY_CA"}
    }
---
# Give the team no role that may write clusters or update this project: either leads to another team's cluster.
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: team-a, namespace: argocd}
spec:
  sourceRepos: ["https://git.example.com/team-a/*"]
  # The account's RoleBindings decide the namespaces.
  destinations:
    - {name: team-a-argocd, namespace: "*"}
  permitOnlyProjectScopedClusters: true
