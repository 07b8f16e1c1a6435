apiVersion: v1
kind: Secret
metadata:
  labels:
    argocd.argoproj.io/secret-type: cluster
  name: shop-dev-shop
  namespace: argocd
stringData:
  config: "{\"bearerToken\":\"THE-TOKEN\",\"tlsClientConfig\":{\"caData\":\"THE-CA\"}}"
  name: shop-dev-shop
  server: https://proxy.example.com/t/shop-dev-shop
