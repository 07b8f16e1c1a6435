{{/* Short enough for a suffix to fit in a DNS label. */}}
{{- define "tenantmux.name" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name -}}
{{- $name := contains $chart .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $chart) -}}
{{- .Values.fullnameOverride | default $name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "tenantmux.selector" -}}
app.kubernetes.io/name: {{ .Values.nameOverride | default "tenantmux" | toYaml }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* commonLabels replace none of the chart's own, which selectors rely on. */}}
{{- define "tenantmux.labels" -}}
{{- $own := set (include "tenantmux.selector" . | fromYaml) "app.kubernetes.io/version" .Chart.AppVersion -}}
{{- merge $own (.Values.commonLabels | default dict) | toYaml -}}
{{- end }}

{{/* The end of a namespaced object's metadata. Takes a list: the root, and labels of this object alone. */}}
{{- define "tenantmux.namespaceAndMoreLabels" -}}
{{- $root := first . -}}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (dict) (last . | default dict) (include "tenantmux.labels" $root | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- define "tenantmux.namespaceAndLabels" -}}
{{- include "tenantmux.namespaceAndMoreLabels" (list . dict) -}}
{{- end }}

{{/* The text of the proxy's config file. */}}
{{- define "tenantmux.config" -}}
{{- .Values.configFile | default (toYaml (.Values.config | default dict)) | trimPrefix "\ufeff" | replace "\r\n" "\n" -}}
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
