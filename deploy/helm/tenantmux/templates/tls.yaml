{{- $name := include "tenantmux.name" . -}}
{{- $hosts := include "tenantmux.hosts" . | fromJson -}}
{{- if and .Values.tls.issuerRef (ne .Values.tls.source "certManager") -}}
{{- fail "tls.issuerRef is used only when tls.source is certManager" -}}
{{- end -}}
{{- if eq .Values.tls.source "generated" -}}
{{- if .Values.tls.secretName -}}
{{- fail "tls.secretName needs tls.source to be secret or certManager" -}}
{{- end -}}
{{- /* Tenants' kubeconfigs hold the CA, so it has to outlive upgrades. */ -}}
{{- $ca := dict -}}
{{- with (lookup "v1" "Secret" .Release.Namespace (printf "%s-ca" $name)).data -}}
{{- $ca = buildCustomCert (get . "tls.crt") (get . "tls.key") -}}
{{- else -}}
{{- $ca = genCA (printf "%s-ca" $name) 3650 -}}
{{- end -}}
{{- /* macOS refuses a server certificate that lasts more than 825 days. */ -}}
{{- $serving := genSignedCert $name $hosts.addresses $hosts.names 820 $ca -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-ca
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tenantmux.tlsSecret" . }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
type: kubernetes.io/tls
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $serving.Cert }}
  tls.key: {{ b64enc $serving.Key }}
{{- else if eq .Values.tls.source "certManager" -}}
{{- $_ := required "tls.issuerRef.name is required when tls.source is certManager" .Values.tls.issuerRef.name -}}
{{- if not (or $hosts.names $hosts.addresses) -}}
{{- fail "tls.hosts is required when tls.serviceNames is false" -}}
{{- end -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
spec:
  secretName: {{ include "tenantmux.tlsSecret" . }}
  issuerRef:
    {{- toYaml .Values.tls.issuerRef | nindent 4 }}
  {{- with $hosts.names }}
  dnsNames: {{ toJson . }}
  {{- end }}
  {{- with $hosts.addresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}
