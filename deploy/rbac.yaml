# The proxy's own account.
apiVersion: v1
kind: Namespace
metadata:
  name: tenantmux
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantmux
  namespace: tenantmux
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantmux
rules:
  # Feeds. The four RBAC types and Namespaces are required; any other type that is left out is forwarded.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  # To tell built-in, custom and aggregated types apart.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  # UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantmux
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantmux
subjects:
  - kind: ServiceAccount
    name: tenantmux
    namespace: tenantmux
