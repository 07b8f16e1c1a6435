{{/* Short enough for a suffix to fit in a DNS label. */}}
{{- define "tenantmux.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "tenantmux.selector" -}}
app.kubernetes.io/name: tenantmux
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tenantmux.labels" -}}
{{ include "tenantmux.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The end of a namespaced object's metadata. More labels may follow. */}}
{{- define "tenantmux.namespaceAndLabels" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tenantmux.labels" . | nindent 2 }}
{{- end }}

{{- define "tenantmux.account" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "tenantmux.name" .) -}}
{{- else -}}
{{- required "serviceAccount.name is required when serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "tenantmux.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tenantmux.account" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "tenantmux.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "tenantmux.name" .)) -}}
{{- end }}

{{/* What the certificate is for, as JSON. The loopback names are for a port-forward. */}}
{{- define "tenantmux.hosts" -}}
{{- $hosts := .Values.tls.hosts | default list -}}
{{- $service := printf "%s.%s.svc" (include "tenantmux.name" .) .Release.Namespace -}}
{{- if eq .Values.tls.source "generated" -}}
{{- $hosts = concat $hosts (list "localhost" "127.0.0.1") -}}
{{- end -}}
{{- if .Values.tls.serviceNames -}}
{{- $hosts = concat (list $service (printf "%s.cluster.local" $service)) $hosts -}}
{{- end -}}
{{- $names := list -}}
{{- $addresses := list -}}
{{- range uniq $hosts -}}
{{- if regexMatch "^[0-9.]+$|:" . -}}
{{- $addresses = append $addresses . -}}
{{- else -}}
{{- $names = append $names . -}}
{{- end -}}
{{- end -}}
{{- dict "names" $names "addresses" $addresses | toJson -}}
{{- end }}
