{{- $reader := .Values.rbac.clusterReader -}}
{{- if and $reader.subjects (not $reader.create) -}}
{{- fail "rbac.clusterReader.subjects needs rbac.clusterReader.create" -}}
{{- end -}}
{{- if $reader.create -}}
{{- $name := printf "%s-cluster-reader" (include "tenantmux.name" .) -}}
# What the cluster offers, and nothing that belongs to a tenant: no Namespaces, Nodes or PersistentVolumes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
rules:
  # Argo CD learns of new types from these two.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get, list, watch]
  # The classes that workloads name.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch]
{{- with $reader.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
