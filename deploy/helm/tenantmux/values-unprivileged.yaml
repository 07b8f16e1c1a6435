# A proxy whose own account can impersonate nobody and read no Secret: helm install --values values-unprivileged.yaml
# docs/install.md says what that costs, under "Without cluster-admin".

config:
  forwarding: token           # requests go on with the caller's own token

rbac:
  impersonate: {anyone: false}
  # RBAC cannot say "all but Secrets", so the rest are named. Add custom resources in rbac.extraCachedTypes.
  cachedTypes:
    - configmaps
    - endpoints
    - events
    - limitranges
    - nodes
    - persistentvolumeclaims
    - persistentvolumes
    - pods
    - podtemplates
    - replicationcontrollers
    - resourcequotas
    - serviceaccounts
    - services
    - "*.admissionregistration.k8s.io"
    - "*.apiextensions.k8s.io"
    - "*.apiregistration.k8s.io"
    - "*.apps"
    - "*.autoscaling"
    - "*.batch"
    - "*.certificates.k8s.io"
    - "*.coordination.k8s.io"
    - "*.discovery.k8s.io"
    - "*.events.k8s.io"
    - "*.flowcontrol.apiserver.k8s.io"
    - "*.networking.k8s.io"
    - "*.node.k8s.io"
    - "*.policy"
    - "*.resource.k8s.io"
    - "*.scheduling.k8s.io"
    - "*.storage.k8s.io"
