# Objects are named NAME: RELEASE-tenantmux, or just RELEASE if that has "tenantmux" in it.
nameOverride: ""              # in place of "tenantmux", there and in the label app.kubernetes.io/name
fullnameOverride: ""          # in place of NAME
commonLabels: {}              # on every object of the chart and on its pods, and in no selector

# There is no published image. Build the Dockerfile, push it, and name it here.
image:
  repository: tenantmux
  tag: ""                     # the chart's appVersion if empty
  digest: ""                  # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# The proxy's config file; see docs/configuration.md. Running pods pick up a change.
config: {}
# Or the text of that file: --set-file configFile=tenants.yaml
configFile: ""

tls:
  # generated:   Helm makes a CA, keeps it, and signs a new certificate at each upgrade. Not for `helm template` or Argo CD.
  # secret:      you provide the Secret.
  # certManager: cert-manager fills the Secret from issuerRef.
  source: generated
  secretName: ""              # NAME-tls if empty
  hosts: []                   # DNS names and IP addresses by which tenants reach the proxy
  serviceNames: true          # adds the Service's own names, which a public issuer refuses
  issuerRef: {}               # such as {kind: ClusterIssuer, name: internal}
  clientCASecretName: ""      # a Secret whose ca.crt signs the client certificates to accept

serviceAccount:
  create: true
  name: ""                    # NAME if empty
  annotations: {}

rbac:
  create: true
  # What the proxy may list and watch, as RESOURCE, RESOURCE.GROUP or *.GROUP. It forwards reads of other types.
  # Namespaces and the four RBAC types are always added.
  cachedTypes: ["*"]
  extraCachedTypes: []        # more of them, on top of a profile's list
  impersonate:
    anyone: true              # false: only the following, who may be nobody with `forwarding: token`
    users: []
    groups: []                # every group that those users are in; the built-in ones are added
    serviceAccountNamespaces: []
    extraKeys: []             # keys of user extras; those that Kubernetes itself sets are added
  # A ClusterRole for tenants, with the cluster-scoped reads that Argo CD and people need.
  clusterReader:
    create: false
    subjects: []              # as in a ClusterRoleBinding

service:
  type: ClusterIP
  port: 443
  annotations: {}
  labels: {}
  # As in a Service. Kubernetes decides those that are empty or 0.
  externalTrafficPolicy: ""   # Local keeps clients' addresses, for the audit log and the limit on failed logins
  internalTrafficPolicy: ""
  trafficDistribution: ""
  sessionAffinity: ""
  clusterIP: ""
  externalIPs: []
  ipFamilyPolicy: ""
  ipFamilies: []
  nodePort: 0
  loadBalancerClass: ""
  loadBalancerIP: ""
  loadBalancerSourceRanges: []

networkPolicy:
  enabled: true
  proxyFrom: []               # peers that may reach the proxy; anyone if empty
  metricsFrom:                # peers that may reach the admin port; nobody if empty
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress: []                  # unrestricted if empty; else allow the API server, and DNS and any OIDC issuer

# A priority level at the API server for the proxy's own requests.
flowControl:
  enabled: true
  shares: 40
  matchingPrecedence: 1000

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:                  # a ConfigMap for Grafana's sidecar
    enabled: false
    labels: {grafana_dashboard: "1"}

listen:
  address: 0.0.0.0            # "::" on an IPv6 or dual-stack cluster
  proxyPort: 8443
  adminPort: 9090

# The pod's grace period is their sum plus 10 s.
drain:
  delaySeconds: 5
  periodSeconds: 20

log:
  format: json
  level: info

extraArgs: []                 # such as --max-connections=50000
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraObjects: []              # more manifests, as objects or text; each is a Helm template

# Keep the memory limit well above config.cache.maxBytes, which is 2Gi unless set.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 4Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # if empty, replicas prefer different nodes
