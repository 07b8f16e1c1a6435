{{- $name := include "tenantmux.name" . -}}
{{- $address := .Values.listen.address -}}
{{- if contains ":" $address }}{{ $address = printf "[%s]" $address }}{{ end -}}
{{- $image := .Values.image -}}
{{- if regexMatch ":[^/]*$" $image.repository -}}
{{- fail "image.repository ends in a tag; put that in image.tag" -}}
{{- end -}}
{{- $version := empty $image.digest | ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  {{- include "tenantmux.namespaceAndLabels" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "tenantmux.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector := include "tenantmux.selector" . | fromYaml }}
        {{- merge $selector (.Values.podLabels | default dict) (include "tenantmux.labels" . | fromYaml) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tenantmux.account" . }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The drain's delay and period, 5 s for the last responses, and time to flush the audit log.
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.periodSeconds 10 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: tenantmux
          image: {{ print $image.repository $version | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            - serve
            - --listen={{ $address }}:{{ .Values.listen.proxyPort }}
            - --admin-listen={{ $address }}:{{ .Values.listen.adminPort }}
            - --tls-cert=/etc/tenantmux/tls/tls.crt
            - --tls-key=/etc/tenantmux/tls/tls.key
            {{- if .Values.tls.clientCASecretName }}
            - --client-ca=/etc/tenantmux/client-ca/ca.crt
            {{- end }}
            - --config=/etc/tenantmux/config/config.yaml
            - --drain-delay={{ .Values.drain.delaySeconds }}s
            - --drain-period={{ .Values.drain.periodSeconds }}s
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.listen.proxyPort }}}
            - {name: admin, containerPort: {{ .Values.listen.adminPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 3
          # A restart drops every watch, so it takes a minute of silence.
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          # Whole folders, because Kubernetes does not update a subPath. The proxy reloads them as it runs.
          volumeMounts:
            - {name: config, mountPath: /etc/tenantmux/config, readOnly: true}
            - {name: tls, mountPath: /etc/tenantmux/tls, readOnly: true}
            {{- if .Values.tls.clientCASecretName }}
            - {name: client-ca, mountPath: /etc/tenantmux/client-ca, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        - name: tls
          secret:
            secretName: {{ include "tenantmux.tlsSecret" . }}
        {{- with .Values.tls.clientCASecretName }}
        - name: client-ca
          secret:
            secretName: {{ . }}
            # The Secret may hold the CA's key too.
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tenantmux.selector" . | nindent 14 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
