{{- if .Values.flowControl.enabled -}}
{{- $name := include "tenantmux.name" . -}}
{{- $subject := dict "kind" "ServiceAccount" "serviceAccount" (dict "namespace" .Release.Namespace "name" (include "tenantmux.account" .)) -}}
# For the proxy's own requests. The API server classifies a forwarded request as its tenant's.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.shares }}
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 100}
---
# A flow of its own, so that the check of RBAC's freshness does not queue behind large lists or a burst of logins.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}-rbac
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ $name }}
  matchingPrecedence: {{ .Values.flowControl.matchingPrecedence }}
  rules:
    - subjects:
        {{- list $subject | toYaml | nindent 8 }}
      resourceRules:
        - {verbs: ["*"], apiGroups: [rbac.authorization.k8s.io], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ $name }}
  labels:
    {{- include "tenantmux.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ $name }}
  matchingPrecedence: {{ add1 .Values.flowControl.matchingPrecedence }}
  rules:
    - subjects:
        {{- list $subject | toYaml | nindent 8 }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
