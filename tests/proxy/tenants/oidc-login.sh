#!/usr/bin/env bash
# Stands in for `kubectl oidc-login` (int128/kubelogin 1.36), and takes only flags and values that its manual lists.
# $PERSON of $GROUP is who sits at the browser.
set -euo pipefail

refuse() { echo "oidc-login: $*" >&2 && exit 1; }

[[ ${1:-} == get-token ]] || refuse "unknown command ${1:-}"
shift
issuer='' client='' scope=openid grant=auto pkce=auto browser=opened trust=()
for argument; do
  value=${argument#*=}
  case $argument in
    --oidc-issuer-url=*) issuer=$value ;;
    --oidc-client-id=*) client=$value ;;
    --oidc-extra-scope=*) scope+=+${value//,/+} ;;
    --oidc-pkce-method=auto | --oidc-pkce-method=no | --oidc-pkce-method=S256) pkce=$value ;;
    --grant-type=auto | --grant-type=authcode | --grant-type=device-code) grant=$value ;;
    --skip-open-browser) browser=skipped ;;
    --certificate-authority-data=*)
      base64 -d <<<"$value" >"$HOME/issuer.pem"
      trust=("--certificate-authority=$HOME/issuer.pem")
      ;;
    *) refuse "unknown flag $argument" ;;
  esac
done
[[ $issuer && $client ]] || refuse "--oidc-issuer-url and --oidc-client-id are mandatory"
[[ $KUBERNETES_EXEC_INFO == *'"client.authentication.k8s.io/v1"'* ]] || refuse "unknown apiVersion"
echo "login: grant=$grant pkce=$pkce browser=$browser scope=$scope" >&2

# kubectl is the one HTTPS client that these tests can count on. Without a token it would ask for a password.
token=$(KUBECONFIG=/dev/null kubectl --server="$issuer" "${trust[@]}" --token=none \
  get --raw "/login?client_id=$client&scope=$scope&person=$PERSON&group=$GROUP")
echo "{\"apiVersion\":\"client.authentication.k8s.io/v1\",\"kind\":\"ExecCredential\",\"status\":{\"token\":$token}}"
