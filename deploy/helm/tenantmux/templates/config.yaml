{{- if and .Values.config .Values.configFile -}}
{{- fail "set config or configFile, not both" -}}
{{- end -}}
{{- $text := .Values.configFile | default (toYaml (.Values.config | default dict)) | trimPrefix "\ufeff" | replace "\r\n" "\n" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tenantmux.name" . }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
data:
  {{- /* The last line tells the proxy that the file is whole. */}}
  {{- dict "config.yaml" (printf "%s\n...\n" (regexReplaceAll "(\\n\\.\\.\\.)?\\s*$" $text "")) | toYaml | nindent 2 }}
