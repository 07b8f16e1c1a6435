{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tenantmux.name" . }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenantmux.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: {{ .Values.listen.proxyPort }}}]
      {{- with $policy.proxyFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    # The kubelet's probes need no rule: a pod's own node is always let in.
    - ports: [{port: {{ $.Values.listen.adminPort }}}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
