//! Constrained impersonation, as of Kubernetes 1.36: a right to be somebody, and another for each thing done as them.

use super::{
    Attributes, Identity, RequestInfo, TypeKey,
    identity::is_dns_subdomain,
    impersonation::{AUTHENTICATION_GROUP, Impersonation},
};

const NODE_NAME: &str = "authentication.kubernetes.io/node-name";

/// The verb for taking on an identity, and those for acting under it.
struct Mode {
    identity: &'static str,
    actions: &'static [&'static str],
}

macro_rules! mode {
    ($name:literal) => {
        mode!($name: "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection" "proxy" "head" "post" "put" "options")
    };
    ($name:literal: $($verb:literal)*) => {
        Mode { identity: concat!("impersonate:", $name), actions: &[$(concat!("impersonate-on:", $name, ":", $verb)),*] }
    };
}

const ASSOCIATED_NODE: Mode = mode!("associated-node");
const ARBITRARY_NODE: Mode = mode!("arbitrary-node");
const SERVICE_ACCOUNT: Mode = mode!("serviceaccount");
const USER_INFO: Mode = mode!("user-info");

impl Mode {
    /// `identities` are the rights as the old verb `impersonate` has them.
    fn way(&self, target: Identity, identities: &[Attributes], request: &Attributes) -> Option<Impersonation> {
        let action = self.actions.iter().find(|action| action.rsplit(':').next() == Some(request.verb))?;
        let identities = identities.iter().map(|need| Attributes {
            kind: TypeKey::new(AUTHENTICATION_GROUP, "v1", &need.kind.resource),
            ..need.with_verb(self.identity)
        });
        Some(Impersonation { target, needs: [request.with_verb(action)].into_iter().chain(identities).collect() })
    }
}

impl Impersonation {
    /// The other ways in which `caller` can be allowed to make `request` as the same user, in the server's order.
    pub fn constrained(&self, caller: &Identity, request: &Attributes) -> Vec<Self> {
        // The request becomes the key of a cached review.
        if request.texts().iter().any(|text| text.len() > RequestInfo::MAX_NAME_BYTES) {
            return Vec::new();
        }
        let (Self { target, needs }, is_user_alone) = (self, self.needs.len() == 1);
        let node = target.user().strip_prefix("system:node:").filter(|name| is_dns_subdomain(name));
        match node {
            Some(node) if is_user_alone => as_node(target.user(), node, caller, request),
            None if target.service_account_namespace().is_none() && needs.iter().all(may_be_constrained) => {
                USER_INFO.way(target.clone(), needs, request).into_iter().collect()
            }
            None if is_user_alone => SERVICE_ACCOUNT.way(target.clone(), needs, request).into_iter().collect(),
            _ => Vec::new(),
        }
    }
}

fn as_node(user: &str, node: &str, caller: &Identity, request: &Attributes) -> Vec<Impersonation> {
    let runs_there = caller.service_account_namespace().is_some()
        && caller.extra().get(NODE_NAME).is_some_and(|names| names == &[node]);
    let modes = runs_there.then_some((ASSOCIATED_NODE, "*")).into_iter().chain([(ARBITRARY_NODE, node)]);
    let way = |(mode, name): (Mode, &str)| {
        let target = Identity::new(user.to_owned(), None, vec!["system:nodes".to_owned()], [].into()).ok()?;
        let need = Attributes { name: name.to_owned(), ..Attributes::new("", TypeKey::new("", "v1", "nodes")) };
        mode.way(target, &[need], request)
    };
    modes.filter_map(way).collect()
}

/// The server never lets a constrained caller be a superuser, or carry an extra of an odd form.
fn may_be_constrained(need: &Attributes) -> bool {
    let is_path_byte =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"/-._~%!$&'()*+,;=:".contains(&byte);
    let is_key =
        |(domain, path): (&str, &str)| is_dns_subdomain(domain) && !path.is_empty() && path.bytes().all(is_path_byte);
    match need.kind.resource.as_str() {
        "groups" => need.name != "system:masters",
        "userextras" => !need.name.is_empty() && need.subresource.split_once('/').is_some_and(is_key),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, HeaderName};

    use super::*;
    use crate::api::impersonation::requested;

    /// Each way as its needs, for an account whose pod runs on `n1` and that lists Pods in `a`.
    fn ways(headers: &[(&str, &str)]) -> Vec<String> {
        let name = |name: &str| HeaderName::try_from(format!("impersonate-{name}")).unwrap();
        let headers: HeaderMap = headers.iter().map(|(key, value)| (name(key), value.parse().unwrap())).collect();
        let extra = [(NODE_NAME.to_owned(), vec!["n1".to_owned()])].into();
        let caller = Identity::new("system:serviceaccount:a:agent".into(), None, Vec::new(), extra).unwrap();
        let request = Attributes { namespace: "a".into(), ..Attributes::new("list", TypeKey::new("", "v1", "pods")) };
        let show = |it: &Attributes| format!("{} {} {}/{}", it.verb, it.kind, it.namespace, it.name);
        let ways = requested(&headers).unwrap().unwrap().constrained(&caller, &request);
        ways.iter().map(|way| way.needs.iter().map(show).collect::<Vec<_>>().join(", ")).collect()
    }

    #[test]
    fn each_kind_of_user_has_its_modes() {
        assert_eq!(
            ways(&[("user", "ann"), ("group", "devs")]),
            ["impersonate-on:user-info:list pods a/, impersonate:user-info users.authentication.k8s.io /ann, \
              impersonate:user-info groups.authentication.k8s.io /devs"]
        );
        assert_eq!(
            ways(&[("user", "system:serviceaccount:b:dev")]),
            ["impersonate-on:serviceaccount:list pods a/, \
              impersonate:serviceaccount serviceaccounts.authentication.k8s.io b/dev"]
        );
        let arbitrary = |node| {
            format!(
                "impersonate-on:arbitrary-node:list pods a/, impersonate:arbitrary-node nodes.authentication.k8s.io /{node}"
            )
        };
        let associated =
            "impersonate-on:associated-node:list pods a/, impersonate:associated-node nodes.authentication.k8s.io /*";
        assert_eq!(ways(&[("user", "system:node:n1")]), [associated.to_owned(), arbitrary("n1")]);
        assert_eq!(ways(&[("user", "system:node:n2")]), [arbitrary("n2")]);
        assert_eq!(ways(&[("user", "ann"), ("extra-example.com%2Fteam", "a")]).len(), 1);
    }

    #[test]
    fn some_identities_need_the_old_verb() {
        for headers in [
            [("user", "ann"), ("group", "system:masters")],
            [("user", "ann"), ("extra-team", "a")],
            [("user", "ann"), ("extra-example.com%2F%54eam", "a")],
            [("user", "ann"), ("extra-example.com%2Fteam", "")],
            [("user", "system:serviceaccount:b:dev"), ("group", "devs")],
            [("user", "system:serviceaccount:b:dev"), ("uid", "7")],
            [("user", "system:node:n1"), ("group", "system:nodes")],
        ] {
            assert_eq!(ways(&headers), [""; 0], "{headers:?}");
        }
    }
}
