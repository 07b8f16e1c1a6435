apiVersion: v2
name: tenantmux
description: A multi-tenant access proxy for Kubernetes, with many tenants on one upstream watch
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [proxy, multi-tenancy, rbac]
