//! Random writes, grants, revocations, role edits and faults.

use std::sync::Arc;

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    cluster::{Binding, Kind, Rule, Spec},
    network::{Break, Network, REPLICAS, millis, one_in, pending, pick},
    rights::USERS,
    setting::{COLOURS, GROUP, NAMES, NAMESPACES, POOLS, VOLUMES},
};

const ROLES: [&str; 2] = ["first", "second"];
const VIEWS: [&[&str]; 6] = [
    &[],
    &["labels:pool=fast"],
    &["labels:pool=slow", "labels:pool>"],
    &["labels:pool=fast", "labels:pool=slow"],
    &["claimed"],
    &["claimed", "labels:pool=fast"],
];
const BINDINGS: [&str; 2] = ["one", "two"];

pub struct Disturber {
    network: Arc<Network>,
    random: Rng,
    /// Until when some write of a binding, and of a role, may be held up on its way to a replica.
    delayed_until: [Option<Instant>; 2],
}

impl Disturber {
    pub fn new(network: Arc<Network>, random: Rng) -> Self {
        Self { network, random, delayed_until: [None; 2] }
    }

    pub fn populate(&mut self) {
        self.network.state().cluster.renew_lease();
        for name in ROLES {
            let rule = if self.has_views() {
                self.rule_with_views()
            } else {
                Rule { kinds: &Kind::DATA, only_name: None, views: &[] }
            };
            self.write(Kind::ClusterRole, "", name, Some(Spec::Role(rule)));
        }
        for _ in 0..6 {
            self.write_object();
            self.write_binding();
        }
    }

    pub fn act(&mut self) {
        if self.network.state().favours_transitions && self.random.bool() {
            return self.write_binding();
        }
        let replica = self.random.usize(..REPLICAS);
        match self.random.u32(..100) {
            0..50 => self.write_object(),
            50..65 => self.write_binding(),
            65..73 => self.write_role(),
            73..81 => {
                self.stall(replica, &[Kind::RoleBinding]);
                self.write_binding();
            }
            81..86 => {
                let kinds = self.some_kinds();
                self.stall(replica, &kinds);
            }
            86..93 => {
                let (kinds, how) =
                    (self.some_kinds(), pick(&mut self.random, &[Break::Reset, Break::Truncate, Break::Expire]));
                self.network.break_watches(replica, &kinds, how);
            }
            93..95 => self.compact(),
            95..97 => self.take_down(replica),
            97..99 => self.silence(replica),
            _ => {
                (0..REPLICAS).for_each(|replica| self.take_down(replica));
                self.compact();
            }
        }
    }

    fn write(&mut self, kind: Kind, namespace: &'static str, name: &'static str, spec: Option<Spec>) {
        if Kind::DATA.contains(&kind) || self.keeps_rbac_in_order(kind) {
            self.network.write(kind, namespace, name, spec);
        }
    }

    /// A known limit: a replica that sees a role's change overtake a binding's, or the reverse, can serve a share that
    /// never existed. No other replica then knows to refuse a resume from it.
    fn keeps_rbac_in_order(&mut self, kind: Kind) -> bool {
        let is_role = matches!(kind, Kind::Role | Kind::ClusterRole);
        if pending(self.delayed_until[usize::from(!is_role)]).is_some() {
            return false;
        }
        let state = self.network.state();
        let ends = state.links.iter().flat_map(|link| [link.stalled_until[kind as usize], link.refuses_until]);
        let delayed_until = &mut self.delayed_until[usize::from(is_role)];
        *delayed_until = ends.max().flatten().max(*delayed_until);
        true
    }

    fn has_views(&self) -> bool {
        self.network.state().has_views
    }

    fn rule_with_views(&mut self) -> Rule {
        let random = &mut self.random;
        let (kinds, only_name) = match random.u32(..10) {
            0 => (&[Kind::PersistentVolume][..], None),
            1 | 2 => (&[Kind::PersistentVolume, Kind::Claim][..], Some(pick(random, &NAMES))),
            3 | 4 => (&[Kind::Secret][..], None),
            _ => (&[Kind::Claim][..], None),
        };
        Rule { kinds, only_name, views: pick(random, &VIEWS) }
    }

    fn write_volume(&mut self) {
        let random = &mut self.random;
        let (colour, pool, claim) = (pick(random, &COLOURS), pick(random, &POOLS), pick(random, &NAMESPACES));
        let spec = (!one_in(random, 5)).then(|| Spec::Volume { colour, pool, claim, is_bound: !one_in(random, 4) });
        let name = pick(random, &VOLUMES);
        self.write(Kind::PersistentVolume, "", name, spec);
    }

    pub fn write_object(&mut self) {
        if self.has_views() {
            return self.write_volume();
        }
        let random = &mut self.random;
        let kind = if one_in(random, 6) { Kind::Secret } else { Kind::ConfigMap };
        let spec = (!one_in(random, 4)).then(|| Spec::Data { colour: pick(random, &COLOURS) });
        let (namespace, name) = (pick(random, &NAMESPACES), pick(random, &NAMES));
        self.write(kind, namespace, name, spec);
    }

    fn write_binding(&mut self) {
        let (has_views, random) = (self.has_views(), &mut self.random);
        let (kind, namespace, name) = if has_views && random.bool() {
            (Kind::ClusterRoleBinding, "", pick(random, &["one", "two", "three"]))
        } else if one_in(random, 6) {
            (Kind::ClusterRoleBinding, "", BINDINGS[0])
        } else {
            (Kind::RoleBinding, pick(random, &NAMESPACES), pick(random, &BINDINGS))
        };
        let binding = Binding {
            role_kind: if kind == Kind::RoleBinding && one_in(random, 5) { Kind::Role } else { Kind::ClusterRole },
            role: pick(random, &ROLES),
            subject: if one_in(random, 3) { GROUP } else { pick(random, &USERS).name },
        };
        let spec = (!one_in(random, 4)).then_some(Spec::Binding(binding));
        self.write(kind, namespace, name, spec);
    }

    fn write_role(&mut self) {
        let with_views = self.has_views().then(|| self.rule_with_views());
        let random = &mut self.random;
        let (kind, namespace) =
            if random.bool() { (Kind::Role, pick(random, &NAMESPACES)) } else { (Kind::ClusterRole, "") };
        let rule = with_views.unwrap_or_else(|| Rule {
            kinds: pick(random, &[&Kind::DATA[..], &[Kind::ConfigMap], &[Kind::Secret]]),
            only_name: one_in(random, 3).then(|| pick(random, &NAMES)),
            views: &[],
        });
        let (name, spec) = (pick(random, &ROLES), (!one_in(random, 6)).then_some(Spec::Role(rule)));
        self.write(kind, namespace, name, spec);
    }

    fn some_kinds(&mut self) -> Vec<Kind> {
        match self.random.u32(..4) {
            0 => Kind::DATA.into(),
            1 => Kind::RBAC.into(),
            2 => vec![Kind::RoleBinding],
            _ => vec![pick(&mut self.random, &Kind::RBAC)],
        }
    }

    /// The end of a fault, which is within the staleness bound more often than beyond it.
    fn some_end(&mut self) -> Instant {
        let longest = if one_in(&mut self.random, 3) { 25_000 } else { 9000 };
        let length = millis(&mut self.random, 100..longest);
        note!("for {length:?}:");
        Instant::now() + length
    }

    fn stall(&mut self, replica: usize, kinds: &[Kind]) {
        let until = self.some_end();
        self.network.stall(replica, kinds, until);
    }

    fn silence(&mut self, replica: usize) {
        let until = self.some_end();
        note!("replica {replica} hears nothing");
        let link = &mut self.network.state().links[replica];
        for end in link.stalled_until.iter_mut().chain([&mut link.silent_until]) {
            *end = Some(until).max(*end);
        }
    }

    fn take_down(&mut self, replica: usize) {
        let until = self.some_end();
        note!("replica {replica} cannot connect");
        self.network.state().links[replica].refuses_until = Some(until);
        self.network.break_watches(replica, &[&Kind::DATA[..], &Kind::RBAC].concat(), Break::Reset);
    }

    fn compact(&self) {
        let cluster = &mut self.network.state().cluster;
        cluster.compacted = cluster.revision;
        note!("compacted at {}", cluster.revision);
    }
}
