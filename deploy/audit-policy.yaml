# A policy for the API server's --audit-policy-file that leaves out tenantmux's own requests.
# To use it with a policy of your own, put the rules of level None ahead of yours: the first match wins.
#
# A policy is matched before impersonation, so it takes every forwarded request for the proxy's. These rules therefore
# name no write, and no `get` of a workload or Secret: exec, attach and port-forward over WebSocket are a `get`.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # Feeds and probes. Tenants' lists and watches are in the proxy's own audit log, whether it forwards them or not.
  # Lists by somebody who has stolen the proxy's token are in no log. To see those of Secrets, put a rule for them first.
  - level: None
    users: [system:serviceaccount:tenantmux:tenantmux]
    verbs: [list, watch]
  # Reviews, which store nothing.
  - level: None
    users: [system:serviceaccount:tenantmux:tenantmux]
    verbs: [create]
    resources:
      - {group: authentication.k8s.io, resources: [tokenreviews]}
      - {group: authorization.k8s.io, resources: [subjectaccessreviews, selfsubjectrulesreviews]}
  # Descriptions of types.
  - level: None
    users: [system:serviceaccount:tenantmux:tenantmux]
    verbs: [get]
    resources:
      - {group: apiextensions.k8s.io, resources: [customresourcedefinitions]}
      - {group: apiregistration.k8s.io, resources: [apiservices]}
  - level: None
    users: [system:serviceaccount:tenantmux:tenantmux]
    verbs: [get]
    nonResourceURLs: [/readyz, /version, /api, /api/*, /apis, /apis/*, /openid/v1/jwks]

  - level: Metadata
