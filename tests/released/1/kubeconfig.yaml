apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: THE-CA
    server: https://proxy.example.com
  name: shop-dev-shop
contexts:
- context:
    cluster: shop-dev-shop
    namespace: shop-dev
    user: shop-dev-shop
  name: shop-dev-shop
current-context: shop-dev-shop
kind: Config
users:
- name: shop-dev-shop
  user:
    token: THE-TOKEN
