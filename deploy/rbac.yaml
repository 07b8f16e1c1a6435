# Generated from deploy/helm/tenantmux by scripts/generate-manifests. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: tenantmux
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantmux
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
rules:
  # To work out what each caller may see.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The types to cache. Reads of any other type are forwarded.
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
  # Kubernetes' default roles allow these too, unless a cluster has withdrawn them.
  - nonResourceURLs: [/readyz, /api, /api/*, /apis, /apis/*, /openid/v1/jwks]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews, selfsubjectrulesreviews]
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
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantmux
subjects:
  - kind: ServiceAccount
    name: tenantmux
    namespace: "tenantmux"
