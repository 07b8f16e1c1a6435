//! Stored tokens that do not work, or soon will not. Only their claims are kept, so no finding can hold a token.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    anchor::Anchor,
    callers::name_of,
    cluster::{Object, Secret, core},
    command::Kubectl,
    finding::Finding,
    survey::Survey,
};
use crate::{
    authn::{AccountToken, notice_for},
    config::Forwarding,
};

const FLUX_TYPES: [&str; 2] = ["kustomizations.kustomize.toolkit.fluxcd.io", "helmreleases.helm.toolkit.fluxcd.io"];
const RENEWAL: &str = "Issue a new one with `tenantmux kubeconfig`, or store none: see its flag --pod-token.";

#[derive(Clone, Copy)]
struct Life {
    length: Duration,
    expires: Timestamp,
}

impl Life {
    fn of_anchor(anchor: &Anchor) -> Self {
        let length = anchor.expires_by.duration_since(anchor.created).try_into().unwrap_or_default();
        Self { length, expires: anchor.expires_by }
    }

    fn of_token(token: &AccountToken) -> Option<Self> {
        Some(Self { length: token.life, expires: token.expires?.try_into().ok()? })
    }

    fn usual_notice(self) -> Option<Duration> {
        notice_for(self.length)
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
        if config.forwarding == Forwarding::Token
            && claims.sole_audience.as_ref() == Some(&config.authentication.audience)
        {
            let whose = name_of(&claims.user);
            findings.push(Finding::problem(
                format!("The token of {whose} in {holder} is --proxy-only, which `forwarding: token` refuses."),
                RENEWAL,
            ));
        }
        let is_due = |life: &Life| life.ends_within(within.or(life.usual_notice()).unwrap_or_default());
        if let Some(life) = Life::of_token(claims).filter(is_due) {
            let message = format!("The token of {} in {holder} {}.", name_of(&claims.user), life.end());
            findings.push(Finding::problem(message, RENEWAL));
        }
    }
    let is_due = |anchor: &Anchor| {
        let life = Life::of_anchor(anchor);
        within.or(life.usual_notice()).is_some_and(|it| life.ends_within(it))
    };
    // A token itself tells more than its Secret, since the server may have shortened its life.
    let elsewhere = survey.anchors.iter().filter(|anchor| !held.iter().any(|(_, claims)| anchor.binds(claims)));
    for anchor in elsewhere.filter(|anchor| is_due(anchor)) {
        let (Anchor { user, namespace, name, .. }, life) = (anchor, Life::of_anchor(anchor));
        let token = format!("A token of {}, bound to the Secret {namespace}/{name}, {}.", name_of(user), life.end());
        let replaces = |other: &Anchor| other.user == *user && other.expires_by > life.expires && !is_due(other);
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
async fn of_flux(survey: &Survey) -> anyhow::Result<Vec<(String, AccountToken)>> {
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
                words.filter_map(AccountToken::peek).filter(|it| survey.anchors.iter().any(|anchor| anchor.binds(it)));
            held.extend(ours.map(|claims| (format!("Flux's Secret {namespace}/{name}"), claims)));
        }
    }
    Ok(held)
}
