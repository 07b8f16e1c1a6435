# Generated from deploy/helm/tenantmux by scripts/generate-manifests. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: tenantmux
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tenantmux
      app.kubernetes.io/instance: "tenantmux"
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443}]
    # The kubelet's probes need no rule: a pod's own node is always let in.
    - ports: [{port: 9090}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tenantmux
      app.kubernetes.io/instance: "tenantmux"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
data:
  config.yaml: |
    {}
    ...
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantmux
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
rules:
  # To work out what each caller may see.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The types to cache. Reads of any other type are forwarded.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  # To tell built-in, custom and aggregated types apart.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [get]
  # Kubernetes' default roles allow these too, unless a cluster has withdrawn them.
  - nonResourceURLs: [/readyz, /api, /api/*, /apis, /apis/*, /openid/v1/jwks]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews, selfsubjectrulesreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  # UIDs and extras. RBAC has no wildcard for the keys of userextras alone.
  - apiGroups: [authentication.k8s.io]
    resources: ["*"]
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantmux
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenantmux
subjects:
  - kind: ServiceAccount
    name: tenantmux
    namespace: "tenantmux"
---
apiVersion: v1
kind: Service
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/instance: "tenantmux"
  ports:
    - {name: https, port: 443, targetPort: https}
---
# A Service of its own, so that a load balancer never carries the admin port.
apiVersion: v1
kind: Service
metadata:
  name: tenantmux-metrics
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/component: metrics
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/instance: "tenantmux"
  ports:
    - {name: metrics, port: 9090, targetPort: admin}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tenantmux
  namespace: "tenantmux"
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tenantmux
      app.kubernetes.io/instance: "tenantmux"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: tenantmux
        app.kubernetes.io/name: tenantmux
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: tenantmux
      automountServiceAccountToken: true
      enableServiceLinks: false
      # The drain's delay and period, 5 s for the last responses, and time to flush the audit log.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tenantmux
          image: "tenantmux:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=0.0.0.0:8443
            - --admin-listen=0.0.0.0:9090
            - --tls-cert=/etc/tenantmux/tls/tls.crt
            - --tls-key=/etc/tenantmux/tls/tls.key
            - --config=/etc/tenantmux/config/config.yaml
            - --drain-delay=5s
            - --drain-period=20s
            - --log-format=json
            - --log-level=info
          ports:
            - {name: https, containerPort: 8443}
            - {name: admin, containerPort: 9090}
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
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 4Gi
            requests:
              cpu: 100m
              memory: 256Mi
          # Whole folders, because Kubernetes does not update a subPath. The proxy reloads them as it runs.
          volumeMounts:
            - {name: config, mountPath: /etc/tenantmux/config, readOnly: true}
            - {name: tls, mountPath: /etc/tenantmux/tls, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: tenantmux
        - name: tls
          secret:
            secretName: tenantmux-tls
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tenantmux
              app.kubernetes.io/instance: "tenantmux"
---
# A flow of its own, so that the check of RBAC's freshness does not queue behind large lists or a burst of logins.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenantmux-rbac
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  priorityLevelConfiguration:
    name: tenantmux
  matchingPrecedence: 1000
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: tenantmux
            namespace: tenantmux
      resourceRules:
        - {verbs: ["*"], apiGroups: [rbac.authorization.k8s.io], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tenantmux
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  priorityLevelConfiguration:
    name: tenantmux
  matchingPrecedence: 1001
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: tenantmux
            namespace: tenantmux
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
---
# For the proxy's own requests. The API server classifies a forwarded request as its tenant's.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: tenantmux
  labels:
    app.kubernetes.io/instance: tenantmux
    app.kubernetes.io/name: tenantmux
    app.kubernetes.io/version: 0.2.0
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 40
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 100}
