{{- if .Values.rbac.create -}}
{{- $name := include "tenantmux.name" . -}}
{{- $allowed := .Values.rbac.impersonate -}}
{{- if and $allowed.anyone (or $allowed.users $allowed.groups $allowed.serviceAccountNamespaces $allowed.extraKeys) -}}
{{- fail "the lists in rbac.impersonate limit nothing until rbac.impersonate.anyone is false" -}}
{{- end -}}
{{- $namesSomebody := or $allowed.users $allowed.serviceAccountNamespaces -}}
{{- $passesTokens := eq (get (include "tenantmux.config" . | fromYaml) "forwarding" | toString) "token" -}}
{{- if and (or $allowed.groups $allowed.extraKeys) (not $namesSomebody) -}}
{{- fail "rbac.impersonate allows nobody: its groups and extraKeys need users or serviceAccountNamespaces" -}}
{{- end -}}
{{- if not (or $allowed.anyone $namesSomebody $passesTokens) -}}
{{- fail "rbac.impersonate allows nobody: name users or serviceAccountNamespaces, or set `forwarding: token` in the config" -}}
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
rules:
  # To work out what each caller may see.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The types to cache. Reads of any other type are forwarded.
  {{- range concat (.Values.rbac.cachedTypes | default list) (.Values.rbac.extraCachedTypes | default list) }}
  {{- $parts := splitList "." . }}
  - apiGroups: [{{ eq . "*" | ternary "*" (rest $parts | join ".") | quote }}]
    resources: [{{ first $parts | quote }}]
    verbs: [list, watch]
  {{- end }}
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
  {{- if $allowed.anyone }}
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  # UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
  {{- else if $namesSomebody }}
  {{- with $allowed.users }}
  - apiGroups: [""]
    resources: [users]
    resourceNames: {{ toJson . }}
    verbs: [impersonate]
  {{- end }}
  {{- $groups := append ($allowed.groups | default list) "system:authenticated" }}
  {{- range $allowed.serviceAccountNamespaces }}
  {{- $groups = concat $groups (list "system:serviceaccounts" (printf "system:serviceaccounts:%s" .)) }}
  {{- end }}
  - apiGroups: [""]
    resources: [groups]
    resourceNames: {{ uniq $groups | toJson }}
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources:
      - uids
      {{- range list "credential-id" "node-name" "node-uid" "pod-name" "pod-uid" }}
      - userextras/authentication.kubernetes.io/{{ . }}
      {{- end }}
      {{- range $allowed.extraKeys }}
      - {{ printf "userextras/%s" . | quote }}
      {{- end }}
    verbs: [impersonate]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
{{ include "tenantmux.subjects" . }}
{{- range $allowed.serviceAccountNamespaces | default list | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-impersonate
  namespace: {{ quote . }}
  labels:
    {{- include "tenantmux.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-impersonate
  namespace: {{ quote . }}
  labels:
    {{- include "tenantmux.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-impersonate
{{ include "tenantmux.subjects" $ }}
{{- end }}
{{- end }}
