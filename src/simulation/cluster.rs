//! The truth: every version of every object, as etcd would hold them.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::setting::GROUP;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Secret,
    PersistentVolume,
    /// Only rules name it.
    Claim,
    Role,
    ClusterRole,
    RoleBinding,
    ClusterRoleBinding,
}

impl Kind {
    pub const COUNT: usize = 8;
    pub const DATA: [Self; 3] = [Self::ConfigMap, Self::Secret, Self::PersistentVolume];
    pub const RBAC: [Self; 4] = [Self::Role, Self::ClusterRole, Self::RoleBinding, Self::ClusterRoleBinding];

    pub fn of(resource: &str) -> Option<Self> {
        Self::DATA.into_iter().chain(Self::RBAC).chain([Self::Claim]).find(|kind| kind.resource() == resource)
    }

    pub fn resource(self) -> &'static str {
        [
            "configmaps",
            "secrets",
            "persistentvolumes",
            "persistentvolumeclaims",
            "roles",
            "clusterroles",
            "rolebindings",
            "clusterrolebindings",
        ][self as usize]
    }

    pub fn api_version(self) -> &'static str {
        if Self::DATA.contains(&self) { "v1" } else { "rbac.authorization.k8s.io/v1" }
    }
}

#[derive(Clone, Debug)]
pub enum Spec {
    Data { colour: &'static str },
    Volume { colour: &'static str, pool: &'static str, claim: &'static str, is_bound: bool },
    Role(Rule),
    Binding(Binding),
}

/// Allows list and watch, and grants views of volumes.
#[derive(Clone, Debug)]
pub struct Rule {
    pub kinds: &'static [Kind],
    pub only_name: Option<&'static str>,
    pub views: &'static [&'static str],
}

impl Rule {
    pub fn members(&self) -> String {
        let resources: Vec<_> = self.kinds.iter().map(|kind| kind.resource()).collect();
        let rule = |verbs: &[&str], resources: &[&str], names: &[&str]| {
            format!(r#"{{"verbs":{verbs:?},"apiGroups":[""],"resources":{resources:?},"resourceNames":{names:?}}}"#)
        };
        let mut rules = vec![rule(&["list", "watch"], &resources, self.only_name.as_slice())];
        rules.extend((!self.views.is_empty()).then(|| rule(&["tenantmux:view"], &["persistentvolumes"], self.views)));
        format!(r#""rules":[{}]"#, rules.join(","))
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub role_kind: Kind,
    pub role: &'static str,
    /// A user's name, or `GROUP`.
    pub subject: &'static str,
}

impl Binding {
    pub fn members(&self) -> String {
        let Self { role_kind, role, subject } = self;
        let kind = if *subject == GROUP { "Group" } else { "User" };
        format!(
            r#""roleRef":{{"kind":"{role_kind:?}","name":"{role}"}},"subjects":[{{"kind":"{kind}","name":"{subject}"}}]"#
        )
    }
}

/// What views choose a volume by. Other objects have empty ones.
#[derive(Clone, Copy, Default)]
pub struct Traits<'a> {
    pub pool: &'a str,
    pub bound_in: &'a str,
}

/// An object as one write left it.
#[derive(Debug)]
pub struct Version {
    pub namespace: &'static str,
    pub name: &'static str,
    pub revision: u64,
    pub spec: Spec,
}

impl Version {
    pub fn key(&self) -> String {
        if self.namespace.is_empty() { self.name.to_owned() } else { format!("{}/{}", self.namespace, self.name) }
    }

    pub fn colour(&self) -> &'static str {
        if let Spec::Data { colour } | Spec::Volume { colour, .. } = self.spec { colour } else { "" }
    }

    pub fn traits(&self) -> Traits<'static> {
        let Spec::Volume { pool, claim, is_bound, .. } = self.spec else { return Traits::default() };
        Traits { pool, bound_in: if is_bound { claim } else { "" } }
    }

    /// The members of its JSON object, without `kind` and `apiVersion`.
    pub fn members(&self, revision: u64) -> String {
        let Self { namespace, name, .. } = self;
        let metadata =
            format!(r#""metadata":{{"name":"{name}","namespace":"{namespace}","resourceVersion":"{revision}""#);
        match &self.spec {
            Spec::Data { colour } => format!(r#"{metadata},"labels":{{"colour":"{colour}"}}}}"#),
            Spec::Volume { colour, pool, claim, is_bound } => format!(
                r#"{metadata},"labels":{{"colour":"{colour}","pool":"{pool}"}}}},"spec":{{"claimRef":{{"namespace":"{claim}"}}}},"status":{{"phase":"{}"}}"#,
                if *is_bound { "Bound" } else { "Released" }
            ),
            Spec::Role(rule) => format!("{metadata}}},{}", rule.members()),
            Spec::Binding(binding) => format!("{metadata}}},{}", binding.members()),
        }
    }
}

pub struct Write {
    pub revision: u64,
    pub at: Instant,
    pub before: Option<Arc<Version>>,
    pub after: Option<Arc<Version>>,
    /// When `after` was overwritten or deleted.
    replaced: Option<(u64, Instant)>,
}

#[derive(Default)]
pub struct Cluster {
    pub revision: u64,
    /// Nothing older can be listed or watched from.
    pub compacted: u64,
    /// By kind.
    writes: [Vec<Write>; Kind::COUNT],
    /// How far each kind's watch cache has got: to its last event, or its last consistent list.
    cached: [u64; Kind::COUNT],
}

impl Cluster {
    /// A write to something that nobody here watches, such as a Lease.
    pub fn renew_lease(&mut self) {
        self.revision += 1;
    }

    /// Sets an object, or with `None` deletes it.
    pub fn write(&mut self, kind: Kind, namespace: &'static str, name: &'static str, spec: Option<Spec>) {
        let (revision, at) = (self.revision + 1, Instant::now());
        let writes = &mut self.writes[kind as usize];
        let is_same = |version: &Arc<Version>| version.namespace == namespace && version.name == name;
        let current = writes.iter_mut().find(|it| it.replaced.is_none() && it.after.as_ref().is_some_and(is_same));
        let before = current.and_then(|write| {
            write.replaced = Some((revision, at));
            write.after.clone()
        });
        if before.is_some() || spec.is_some() {
            note!("revision {revision}: {kind:?} {namespace}/{name} = {spec:?}");
            let after = spec.map(|spec| Arc::new(Version { namespace, name, revision, spec }));
            writes.push(Write { revision, at, before, after, replaced: None });
            (self.revision, self.cached[kind as usize]) = (revision, revision);
        }
    }

    pub fn cached(&self, kind: Kind) -> u64 {
        self.cached[kind as usize].max(self.compacted)
    }

    pub fn read_consistently(&mut self, kind: Kind) -> u64 {
        self.cached[kind as usize] = self.revision;
        self.revision
    }

    pub fn writes_after(&self, kind: Kind, revision: u64) -> &[Write] {
        let writes = &self.writes[kind as usize];
        &writes[writes.partition_point(|write| write.revision <= revision)..]
    }

    /// The wanted objects at `revision`, by key.
    pub fn at(&self, kind: Kind, revision: u64, wanted: impl Fn(&Version) -> bool) -> BTreeMap<String, Arc<Version>> {
        let writes = self.writes[kind as usize].iter();
        let standing = writes.filter(|it| it.revision <= revision && it.replaced.is_none_or(|(by, _)| by > revision));
        let versions = standing.filter_map(|write| write.after.as_ref()).filter(|version| wanted(version));
        versions.map(|version| (version.key(), version.clone())).collect()
    }

    /// Every version that stood at some moment after `since`.
    pub fn standing_since(&self, kind: Kind, since: Instant) -> impl Iterator<Item = &Arc<Version>> {
        let writes = self.writes[kind as usize].iter();
        writes.filter(move |it| it.replaced.is_none_or(|(_, at)| at > since)).filter_map(|write| write.after.as_ref())
    }
}
