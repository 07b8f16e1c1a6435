//! Stored tokens that do not work, or soon will not. Only their claims are kept, so no finding can hold a token.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    callers::name_of,
    cluster::{Cluster, Metadata, Object, Reference, Secret, core},
    command::Kubectl,
    finding::Finding,
    survey::Survey,
};
use crate::{
    api::{service_account_user, split_service_account},
    authn::notice_for,
    config::Forwarding,
};

const ANCHOR_LABELS: &str = "app.kubernetes.io/managed-by=tenantmux,app.kubernetes.io/component=token";
const FLUX_TYPES: [&str; 2] = ["kustomizations.kustomize.toolkit.fluxcd.io", "helmreleases.helm.toolkit.fluxcd.io"];
const RENEWAL: &str = "Issue a new one with `tenantmux kubeconfig`, or store none: see its flag --pod-token.";

/// The empty Secret that `tenantmux kubeconfig` binds a token to.
pub struct Anchor {
    pub user: String,
    namespace: String,
    name: String,
    life: Life,
}

#[derive(Clone, Copy)]
struct Life {
    issued: Timestamp,
    expires: Timestamp,
}

/// What a ServiceAccount's token says of itself.
#[derive(Deserialize)]
pub struct Claims {
    #[serde(rename = "sub")]
    pub user: String,
    #[serde(default)]
    iat: i64,
    exp: Option<i64>,
    #[serde(default)]
    aud: Value,
    #[serde(default, rename = "kubernetes.io")]
    binding: Binding,
}

#[derive(Default, Deserialize)]
struct Binding {
    secret: Option<Reference>,
}

impl Anchor {
    pub async fn all(cluster: &Cluster) -> anyhow::Result<Vec<Self>> {
        Ok(cluster.list_metadata(&core("secrets"), "", ANCHOR_LABELS).await?.into_iter().filter_map(Self::of).collect())
    }

    fn of(secret: Metadata) -> Option<Self> {
        let user = service_account_user(&secret.namespace, &secret.owner_references.first()?.name);
        split_service_account(&user)?;
        let issued = secret.creation_timestamp?.parse().ok()?;
        let life = Life { issued, expires: secret.annotations.get("tenantmux/expires-by")?.parse().ok()? };
        Some(Self { user, namespace: secret.namespace, name: secret.name, life })
    }
}

impl Claims {
    pub fn of(token: &str) -> Option<Self> {
        let claims: Self = jsonwebtoken::dangerous::insecure_decode_claims(token.trim()).ok()?;
        split_service_account(&claims.user).is_some().then_some(claims)
    }

    pub fn is_bound_to(&self, anchor: &Anchor) -> bool {
        self.user == anchor.user && self.binding.secret.as_ref().is_some_and(|secret| secret.name == anchor.name)
    }

    fn life(&self) -> Option<Life> {
        Some(Life { issued: Timestamp::from_second(self.iat).ok()?, expires: Timestamp::from_second(self.exp?).ok()? })
    }
}

impl Life {
    fn usual_notice(self) -> Option<Duration> {
        notice_for(self.expires.duration_since(self.issued).try_into().ok()?)
    }

    fn ends_within(self, time: Duration) -> bool {
        Duration::try_from(self.expires.duration_since(Timestamp::now())).map_or(true, |left| left <= time)
    }

    fn end(self) -> String {
        format!("{} at {:.0}", if self.ends_within(Duration::ZERO) { "expired" } else { "expires" }, self.expires)
    }
}

pub async fn failing(survey: &Survey, within: Option<Duration>) -> anyhow::Result<Vec<Finding>> {
    let of_flux = of_flux(survey).await?;
    let of_argocd = survey.argocd.iter().flat_map(|argocd| {
        let holder = move |secret| format!("Argo CD's cluster Secret {}/{secret}", argocd.namespace);
        argocd.clusters.iter().filter_map(move |cluster| Some((holder(&cluster.secret), cluster.token.as_ref()?)))
    });
    let held: Vec<_> = of_argocd.chain(of_flux.iter().map(|(holder, claims)| (holder.clone(), claims))).collect();

    let (mut findings, config) = (Vec::new(), &survey.install.config);
    for (holder, claims) in &held {
        if config.forwarding == Forwarding::Token && claims.aud == json!([config.authentication.audience]) {
            let whose = name_of(&claims.user);
            findings.push(Finding::problem(
                format!("The token of {whose} in {holder} is --proxy-only, which `forwarding: token` refuses."),
                RENEWAL,
            ));
        }
        let is_due = |life: &Life| life.ends_within(within.or(life.usual_notice()).unwrap_or_default());
        if let Some(life) = claims.life().filter(is_due) {
            let message = format!("The token of {} in {holder} {}.", name_of(&claims.user), life.end());
            findings.push(Finding::problem(message, RENEWAL));
        }
    }
    let is_due = |anchor: &Anchor| within.or(anchor.life.usual_notice()).is_some_and(|it| anchor.life.ends_within(it));
    // A token itself tells more than its Secret, since the server may have shortened its life.
    let elsewhere = survey.anchors.iter().filter(|anchor| !held.iter().any(|(_, claims)| claims.is_bound_to(anchor)));
    for anchor in elsewhere.filter(|anchor| is_due(anchor)) {
        let Anchor { user, namespace, name, life } = anchor;
        let token = format!("A token of {}, bound to the Secret {namespace}/{name}, {}.", name_of(user), life.end());
        let replaces = |other: &Anchor| other.user == *user && other.life.expires > life.expires && !is_due(other);
        let finding = if survey.anchors.iter().any(replaces) {
            let cure = "Once its holder has the newer token, delete the Secret.";
            Finding::note(format!("{token} The account has one that lasts longer."), cure)
                .with(Kubectl::delete("secret", namespace, name))
        } else {
            Finding::problem(token, format!("{RENEWAL} If nobody uses it, delete the Secret, which revokes it."))
        };
        findings.push(finding);
    }
    Ok(findings)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FluxSpec {
    kube_config: FluxKubeconfig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FluxKubeconfig {
    secret_ref: Option<SecretKey>,
}

#[derive(Default, Deserialize, PartialEq, Eq, Hash, Clone)]
#[serde(default)]
struct SecretKey {
    name: String,
    key: Option<String>,
}

/// The tokens of `tenantmux kubeconfig` that Flux objects use. Any other may be for another cluster.
async fn of_flux(survey: &Survey) -> anyhow::Result<Vec<(String, Claims)>> {
    let (mut held, mut seen) = (Vec::new(), HashSet::new());
    for kind in survey.types.iter().filter(|kind| FLUX_TYPES.contains(&&*kind.key.to_string())) {
        for Object { metadata, spec } in survey.cluster.list::<Object<FluxSpec>>(&kind.key, "", "").await? {
            let namespace = metadata.namespace;
            let unseen = spec.kube_config.secret_ref.filter(|it| seen.insert((namespace.clone(), it.clone())));
            let Some(SecretKey { name, key }) = unseen else { continue };
            let Some(secret) = survey.cluster.get::<Secret>(&core("secrets"), &namespace, &name).await? else {
                continue;
            };
            let kubeconfig =
                key.map_or_else(|| secret.text("value") + &secret.text("value.yaml"), |it| secret.text(&it));
            // Whatever the document's form, a token is a word of its own.
            let words = kubeconfig.split(|letter: char| !(letter.is_ascii_alphanumeric() || "-_.".contains(letter)));
            let ours =
                words.filter_map(Claims::of).filter(|it| survey.anchors.iter().any(|anchor| it.is_bound_to(anchor)));
            held.extend(ours.map(|claims| (format!("Flux's Secret {namespace}/{name}"), claims)));
        }
    }
    Ok(held)
}
