//! OIDC issuers, in the shape of the `jwt` list of Kubernetes' AuthenticationConfiguration.

use std::{collections::HashSet, path::PathBuf};

use http::Uri;

use super::{error::ConfigError, fields::Fields, yaml::Node};

const NO_CEL: &str = "CEL expressions are not evaluated";

#[derive(Clone, Debug, PartialEq)]
pub struct JwtAuthenticator {
    /// Compared exactly with a token's `iss`.
    pub url: String,
    pub discovery_url: Option<String>,
    /// PEM text. Without it, the system's roots are trusted.
    pub certificate_authority: Option<String>,
    /// Takes the place of discovery.
    pub jwks_file: Option<PathBuf>,
    pub audiences: Vec<String>,
    /// Claims, each with the text that it must have.
    pub required_claims: Vec<(String, String)>,
    pub username: PrefixedClaim,
    pub groups: Option<PrefixedClaim>,
    pub uid_claim: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrefixedClaim {
    pub claim: String,
    pub prefix: String,
}

pub(super) fn read(node: &Node) -> Result<Vec<JwtAuthenticator>, ConfigError> {
    let mut urls = HashSet::new();
    node.list(|entry| {
        let authenticator = read_authenticator(entry)?;
        if !urls.insert(authenticator.url.clone()) {
            return Err(entry.error(format!("the issuer {:?} is listed twice", authenticator.url)));
        }
        Ok(authenticator)
    })
}

fn read_authenticator(node: &Node) -> Result<JwtAuthenticator, ConfigError> {
    let valid = ["issuer", "claimValidationRules", "claimMappings"];
    let fields = supported_fields(node, &valid, &[("userValidationRules", NO_CEL)])?;
    let issuer = fields.required("issuer", Ok)?;
    let issuer = supported_fields(
        issuer,
        &["url", "discoveryURL", "certificateAuthority", "jwksFile", "audiences", "audienceMatchPolicy"],
        &[("egressSelectorType", "the proxy connects to issuers directly")],
    )?;
    let mappings = fields.required("claimMappings", Ok)?;
    let mappings = supported_fields(mappings, &["username", "groups", "uid"], &[("extra", NO_CEL)])?;

    issuer.optional("audienceMatchPolicy", |node| node.choice(&[("MatchAny", ())]))?;
    let discovery_url = issuer.optional("discoveryURL", read_url)?;
    let certificate_authority = issuer.optional("certificateAuthority", read_pem)?;
    let jwks_file = issuer.optional("jwksFile", |node| {
        if discovery_url.is_some() || certificate_authority.is_some() {
            return Err(node.error("takes the place of discovery; remove discoveryURL and certificateAuthority"));
        }
        node.name().map(PathBuf::from)
    })?;
    Ok(JwtAuthenticator {
        url: issuer.required("url", read_url)?,
        discovery_url,
        certificate_authority,
        jwks_file,
        audiences: issuer.required("audiences", read_audiences)?,
        required_claims: fields.optional("claimValidationRules", |node| node.list(read_rule))?.unwrap_or_default(),
        username: mappings.required("username", read_prefixed_claim)?,
        groups: mappings.optional("groups", read_prefixed_claim)?,
        uid_claim: mappings.optional("uid", |node| {
            supported_fields(node, &["claim"], &[("expression", NO_CEL)])?.required("claim", Node::name)
        })?,
    })
}

/// Tells a key that Kubernetes knows and the proxy does not from a mistyped one.
fn supported_fields<'a>(node: &'a Node, valid: &[&str], refused: &[(&str, &str)]) -> Result<Fields<'a>, ConfigError> {
    for entry in node.entries()? {
        if let Some((key, reason)) = refused.iter().find(|(key, _)| *key == entry.key) {
            return Err(node.key_error(entry, format!("{key:?} is not supported: {reason}")));
        }
    }
    node.fields(valid)
}

fn read_url(node: &Node) -> Result<String, ConfigError> {
    node.scalar("an https URL without credentials, query or fragment", |text| {
        let url: Uri = text.parse().ok()?;
        let authority = url.authority().filter(|authority| !authority.host().is_empty())?;
        let is_plain = !authority.as_str().contains('@') && !text.contains(['?', '#']);
        (text.starts_with("https://") && is_plain).then(|| text.to_owned())
    })
}

fn read_pem(node: &Node) -> Result<String, ConfigError> {
    node.scalar("PEM certificates themselves, not a path or base64", |text| {
        text.contains("-----BEGIN CERTIFICATE-----").then(|| text.to_owned())
    })
}

fn read_audiences(node: &Node) -> Result<Vec<String>, ConfigError> {
    let audiences = node.list(Node::name)?;
    if audiences.is_empty() {
        return Err(node.error("is empty; name at least one audience"));
    }
    Ok(audiences)
}

fn read_rule(node: &Node) -> Result<(String, String), ConfigError> {
    let fields = supported_fields(node, &["claim", "requiredValue"], &[("expression", NO_CEL), ("message", NO_CEL)])?;
    Ok((fields.required("claim", Node::name)?, fields.optional("requiredValue", Node::text)?.unwrap_or_default()))
}

fn read_prefixed_claim(node: &Node) -> Result<PrefixedClaim, ConfigError> {
    let fields = supported_fields(node, &["claim", "prefix"], &[("expression", NO_CEL)])?;
    let claim = fields.required("claim", Node::name)?;
    let prefix = fields.optional("prefix", |node| {
        node.scalar("a prefix that does not start with system: or a space", |text| {
            let is_reserved = text.starts_with("system:") || text.starts_with(char::is_whitespace);
            (!is_reserved && !text.contains(char::is_control)).then(|| text.to_owned())
        })
    })?;
    // No default: without a prefix the issuer can name any user of the cluster, which must be a choice.
    let prefix = prefix.ok_or_else(|| node.error("the key \"prefix\" is missing; write prefix: \"\" for none"))?;
    Ok(PrefixedClaim { claim, prefix })
}
