//! The oracle for who may read what. It shares no code with the proxy's RBAC.

use tokio::time::Instant;

use super::{
    cluster::{Cluster, Kind, Rule, Spec},
    setting::GROUP,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub name: &'static str,
    pub in_group: bool,
    /// The tenant setting `namespaces`.
    pub narrowed_to: Option<&'static [&'static str]>,
    /// The tenant setting `unreadable: empty`.
    pub wants_empty: bool,
}

pub const USERS: [User; 3] = [
    User { name: "plain", in_group: true, narrowed_to: None, wants_empty: false },
    User { name: "narrowed", in_group: true, narrowed_to: Some(&["a", "a-b"]), wants_empty: false },
    User { name: "lenient", in_group: false, narrowed_to: None, wants_empty: true },
];

impl User {
    pub fn named(name: &str) -> Option<Self> {
        USERS.into_iter().find(|user| user.name == name)
    }
}

impl Cluster {
    /// An empty namespace or name asks for all of them.
    pub fn allows(&self, user: User, kind: Kind, namespace: &str, name: &str) -> bool {
        self.allowed_since(Instant::now(), user, kind, namespace, name)
    }

    /// Whether a binding and its role both stood at some moment after `since`. It need not be the same moment:
    /// the API server too learns of roles and of bindings through separate watches.
    pub fn allowed_since(&self, since: Instant, user: User, kind: Kind, namespace: &str, name: &str) -> bool {
        let opens = |rule: &Rule| rule.kinds.contains(&kind) && rule.only_name.is_none_or(|only| only == name);
        self.had_rule_since(since, user, namespace, opens)
    }

    /// The same for a view of volumes, which only a ClusterRoleBinding grants.
    pub fn had_view_since(&self, since: Instant, user: User, view: &str) -> bool {
        self.had_rule_since(since, user, "", |rule| rule.views.contains(&view))
    }

    fn had_rule_since(&self, since: Instant, user: User, namespace: &str, opens: impl Fn(&Rule) -> bool) -> bool {
        let local = self.standing_since(Kind::RoleBinding, since).filter(|binding| binding.namespace == namespace);
        local.chain(self.standing_since(Kind::ClusterRoleBinding, since)).any(|version| {
            let Spec::Binding(binding) = &version.spec else { return false };
            let home = if binding.role_kind == Kind::Role { version.namespace } else { "" };
            let opens = |spec: &Spec| matches!(spec, Spec::Role(rule) if opens(rule));
            (binding.subject == user.name || (binding.subject == GROUP && user.in_group))
                && self
                    .standing_since(binding.role_kind, since)
                    .any(|role| role.namespace == home && role.name == binding.role && opens(&role.spec))
        })
    }
}
