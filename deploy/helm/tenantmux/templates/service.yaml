apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenantmux.name" . }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "tenantmux.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
---
# A Service of its own, so that a load balancer never carries the admin port.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tenantmux.name" . }}-metrics
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "tenantmux.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.listen.adminPort }}, targetPort: admin}
