# The chart at its defaults. An overlay names the image and provides the Secret tenantmux-tls; see docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - tenantmux.yaml
