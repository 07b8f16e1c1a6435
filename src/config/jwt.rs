//! OIDC issuers, in the shape of the `jwt` list of Kubernetes' AuthenticationConfiguration.
//!
//! As there, an empty field is an absent one, except for `prefix`.

use std::{collections::HashSet, path::PathBuf};

use http::Uri;

use super::{
    error::ConfigError,
    yaml::{Entry, Node, Value},
};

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
    if is_empty(node) {
        return Ok(Vec::new());
    }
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
        audiences: issuer
            .optional("audiences", |node| node.list(Node::name))?
            .ok_or_else(|| issuer.0.error("name at least one audience in \"audiences\""))?,
        required_claims: fields.optional("claimValidationRules", |node| node.list(read_rule))?.unwrap_or_default(),
        username: mappings.required("username", |node| {
            read_prefixed_claim(node)?.ok_or_else(|| node.error("the key \"claim\" is missing or empty"))
        })?,
        groups: mappings.optional("groups", read_prefixed_claim)?.flatten(),
        uid_claim: mappings.optional("uid", |node| {
            supported_fields(node, &["claim"], &[("expression", NO_CEL)])?.required("claim", Node::name)
        })?,
    })
}

fn is_empty(node: &Node) -> bool {
    match &node.value {
        Value::Null => true,
        Value::Text(text) => text.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.iter().all(|entry| is_empty(&entry.node)),
    }
}

/// A mapping whose keys are all known, and whose empty values do not count.
struct Filled<'a>(&'a Node);

impl<'a> Filled<'a> {
    fn even_if_empty(&self, key: &str) -> Option<&'a Node> {
        self.0.entries().ok()?.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        self.even_if_empty(key).filter(|node| !is_empty(node)).map(read).transpose()
    }

    fn required<T>(&self, key: &str, read: impl FnOnce(&'a Node) -> Result<T, ConfigError>) -> Result<T, ConfigError> {
        self.optional(key, read)?.ok_or_else(|| self.0.error(format!("the key {key:?} is missing or empty")))
    }
}

/// Tells a key that Kubernetes knows and the proxy does not from a mistyped one.
fn supported_fields<'a>(node: &'a Node, valid: &[&str], refused: &[(&str, &str)]) -> Result<Filled<'a>, ConfigError> {
    let mut others: Vec<Entry> = Vec::new();
    for entry in node.entries()? {
        match refused.iter().find(|(key, _)| *key == entry.key) {
            Some(_) if is_empty(&entry.node) => {}
            Some((key, reason)) => return Err(node.key_error(entry, format!("{key:?} is not supported: {reason}"))),
            None => others.push(entry.clone()),
        }
    }
    Node { at: node.at, path: node.path.clone(), value: Value::Map(others) }.fields(valid)?;
    Ok(Filled(node))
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

fn read_rule(node: &Node) -> Result<(String, String), ConfigError> {
    let fields = supported_fields(node, &["claim", "requiredValue"], &[("expression", NO_CEL), ("message", NO_CEL)])?;
    Ok((fields.required("claim", Node::name)?, fields.optional("requiredValue", Node::text)?.unwrap_or_default()))
}

/// `None` if it names no claim.
fn read_prefixed_claim(node: &Node) -> Result<Option<PrefixedClaim>, ConfigError> {
    let fields = supported_fields(node, &["claim", "prefix"], &[("expression", NO_CEL)])?;
    let Some(claim) = fields.optional("claim", Node::name)? else { return Ok(None) };
    // No default: without a prefix the issuer can name any user of the cluster, which must be a choice.
    let prefix = fields.even_if_empty("prefix");
    let prefix = prefix.ok_or_else(|| node.error("the key \"prefix\" is missing; write prefix: \"\" for none"))?;
    let prefix = prefix.scalar("a prefix that does not start with system: or a space", |text| {
        let is_reserved = text.starts_with("system:") || text.starts_with(char::is_whitespace);
        (!is_reserved && !text.contains(char::is_control)).then(|| text.to_owned())
    })?;
    Ok(Some(PrefixedClaim { claim, prefix }))
}
