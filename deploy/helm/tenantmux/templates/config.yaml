{{- $text := include "tenantmux.config" . -}}
{{- if .Values.configFile -}}
{{- /* A profile sets a key in config, which a file may then repeat. */ -}}
{{- range $key, $value := .Values.config -}}
{{- if ne (toJson $value) (get (fromYaml $text) $key | toJson) -}}
{{- fail (printf "set config or configFile, not both, or make the file say %s too" (dict $key $value | toJson)) -}}
{{- end -}}
{{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tenantmux.name" . }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
data:
  {{- /* The last line tells the proxy that the file is whole. */}}
  {{- dict "config.yaml" (printf "%s\n...\n" (regexReplaceAll "(\\n\\.\\.\\.)?\\s*$" $text "")) | toYaml | nindent 2 }}
