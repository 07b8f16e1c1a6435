{{- $service := .Values.service -}}
{{- $ofBalancer := list "loadBalancerClass" "loadBalancerIP" "loadBalancerSourceRanges" -}}
{{- $ofAny := list "clusterIP" "externalIPs" "externalTrafficPolicy" "internalTrafficPolicy" "ipFamilies" "ipFamilyPolicy" "sessionAffinity" "trafficDistribution" -}}
{{- range $ofBalancer -}}
{{- if and (get $service .) (ne $service.type "LoadBalancer") -}}
{{- fail (printf "service.%s needs service.type to be LoadBalancer" .) -}}
{{- end -}}
{{- end -}}
{{- if and $service.nodePort (eq $service.type "ClusterIP") -}}
{{- fail "service.nodePort needs service.type to be NodePort or LoadBalancer" -}}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenantmux.name" . }}
  {{- include "tenantmux.namespaceAndMoreLabels" (list . $service.labels) | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- range $key := concat $ofAny $ofBalancer }}
  {{- with get $service $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "tenantmux.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ $service.port }}, targetPort: https{{ with $service.nodePort }}, nodePort: {{ . }}{{ end }}}
---
# A Service of its own, so that a load balancer never carries the admin port.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenantmux.name" . }}-metrics
  {{- include "tenantmux.namespaceAndMoreLabels" (list . (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tenantmux.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.listen.adminPort }}, targetPort: admin}
