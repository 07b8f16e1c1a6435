# JWTs from OIDC issuers, verified by the proxy. The API server need not know these issuers.
# Each entry has the shape of the `jwt` list in Kubernetes' AuthenticationConfiguration, without CEL.

authentication:
  jwt:
    - issuer:
        url: https://login.example.com    # exactly the tokens' `iss`
        audiences: [tenantmux]            # a token's `aud` must hold one of these
        # discoveryURL: https://login.internal/.well-known/openid-configuration
        # certificateAuthority: |         # PEM text; the system's roots by default
        # jwksFile: keys.json             # instead of discovery; relative to this file
      claimValidationRules:
        - {claim: hd, requiredValue: example.com}
      claimMappings:
        # Prefixes keep the issuer's names apart from the cluster's. Bind roles to the prefixed names.
        username: {claim: email, prefix: "oidc:"}
        groups: {claim: groups, prefix: "oidc:"}
        uid: {claim: sub}

tenants:
  - name: payments
    match: {groups: ["oidc:payments"]}

# Keep the last line: a reload then refuses any file that was cut short before it.
...
