//! Interleavings that chance seldom finds, scripted on the same models.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    cluster::{Binding, Kind, Rule, Spec},
    informer::{Start, Store},
    interest::Interest,
    network::{Break, Network, Steering},
    rights::USERS,
    scenario::{self, Habits},
};

/// One cluster-wide informer, whose user may read the namespace `a`. Both `a` and `b` hold an object.
struct Script {
    network: Arc<Network>,
    informer: (Interest, Arc<Mutex<Store>>),
    began: Instant,
}

impl Script {
    fn begin(replica: usize) -> Self {
        fastrand::seed(0);
        super::STORY_BEGAN.set(Some(Instant::now()));
        let (network, mut random) = (Arc::new(Network::default()), fastrand::Rng::with_seed(0));
        network.state().calm = true;
        let rule = Rule { kinds: &Kind::DATA, only_name: None, views: &[] };
        network.write(Kind::ClusterRole, "", "reader", Some(Spec::Role(rule)));
        network.write(Kind::ConfigMap, "b", "x", Some(Spec::Data { colour: "red" }));
        tokio::spawn(keep_writing(network.clone()));
        let replicas = scenario::start_replicas(&network, &scenario::config(), &mut random);
        let interest = Interest { user: USERS[0], kind: Kind::ConfigMap, namespace: None, colour: None };
        let habits = Habits { interest, start: Start::List, balances_requests: true };
        let informer = scenario::start_informer(0, habits, &network, &replicas, &mut random);
        let script = Self { network, informer, began: Instant::now() };
        script.bind("a", true);
        script.steer(Some(replica), 2);
        script
    }

    fn second(&self, second: f32) -> Instant {
        self.began + Duration::from_secs_f32(second)
    }

    async fn at(&self, second: f32) -> &Self {
        sleep_until(self.second(second)).await;
        self
    }

    fn steer(&self, replica: Option<usize>, watch_seconds: u64) {
        self.network.state().steering = Some(Steering { replica, watch_seconds });
    }

    fn bind(&self, namespace: &'static str, exists: bool) {
        let kind = if namespace.is_empty() { Kind::ClusterRoleBinding } else { Kind::RoleBinding };
        let binding = Binding { role_kind: Kind::ClusterRole, role: "reader", subject: USERS[0].name };
        self.network.write(kind, namespace, "binding", exists.then_some(Spec::Binding(binding)));
    }

    fn assert_holds(&self, keys: &[&str]) {
        assert_eq!(self.informer.1.lock().objects.keys().collect::<Vec<_>>(), keys);
    }

    async fn assert_converges(self) {
        scenario::converge(&self.network, &[self.informer]).await.unwrap();
    }
}

/// Slowly enough for an informer to be seen level with it.
async fn keep_writing(network: Arc<Network>) {
    loop {
        network.write(Kind::ConfigMap, "a", "x", Some(Spec::Data { colour: "red" }));
        sleep(Duration::from_millis(700)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubted_watch_cannot_carry_its_client_past_another_replicas_boundary() {
    let script = Script::begin(1);
    script.at(6.5).await.network.stall(1, &[Kind::RoleBinding], script.second(14.5));
    script.bind("b", true);
    // It leaves each replica just before that one would have told it to list again.
    script.at(11.0).await.steer(Some(0), 2);
    script.at(14.6).await.steer(Some(1), 2);
    script.at(21.5).await.steer(Some(0), 2);
    script.assert_holds(&["a/x"]);
    script.assert_converges().await;
}

#[tokio::test(start_paused = true)]
async fn a_resume_that_was_forwarded_ahead_of_its_grant_is_checked_later() {
    let script = Script::begin(0);
    script.at(6.5).await.steer(None, 600);
    script.at(9.0).await.bind("a", false);
    script.at(12.5).await.network.stall(0, &[Kind::ClusterRoleBinding], script.second(16.0));
    script.bind("", true);
    script.steer(Some(0), 600);
    script.at(15.0).await.assert_holds(&["a/x"]);
    script.assert_converges().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_came_and_went_within_a_relist_still_expires_resumes() {
    let script = Script::begin(0);
    script.at(6.5).await.steer(Some(1), 2);
    script.at(12.5).await.network.stall(0, &[Kind::RoleBinding], script.second(20.0));
    script.bind("b", true);
    script.at(16.0).await.steer(None, 2);
    script.at(19.0).await.bind("b", false);
    script.network.break_watches(0, &[Kind::RoleBinding], Break::Expire);
    script.at(22.0).await.assert_holds(&["a/x", "b/x"]);
    script.steer(Some(0), 2);
    script.assert_converges().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_came_and_went_within_a_relist_ends_a_watch_that_brought_it_along() {
    let script = Script::begin(0);
    script.at(6.5).await.steer(Some(1), 2);
    script.at(12.5).await.network.stall(0, &[Kind::RoleBinding], script.second(20.0));
    script.bind("b", true);
    script.at(14.4).await.steer(Some(0), 600);
    script.at(19.0).await.assert_holds(&["a/x", "b/x"]);
    script.bind("b", false);
    script.network.break_watches(0, &[Kind::RoleBinding], Break::Expire);
    script.assert_converges().await;
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_came_and_went_within_a_relist_is_doubted_while_a_late_replica_may_serve_it() {
    let script = Script::begin(1);
    script.at(12.5).await.network.stall(0, &[Kind::RoleBinding], script.second(17.0));
    script.bind("b", true);
    script.at(16.5).await.network.stall(1, &[Kind::RoleBinding], script.second(23.0));
    script.at(16.8).await.bind("b", false);
    script.network.break_watches(0, &[Kind::RoleBinding], Break::Expire);
    script.at(18.5).await.assert_holds(&["a/x", "b/x"]);
    script.steer(Some(0), 600);
    script.assert_converges().await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_rbac_watch_stops_lists_within_the_bound() {
    let script = Script::begin(0);
    script.steer(None, 2);
    script.at(6.5).await.network.stall(0, &[Kind::RoleBinding], script.second(40.0));
    script.bind("a", false);
    script.bind("b", true);
    script.at(16.6).await.steer(Some(0), 2);
    script.at(39.0).await.assert_holds(&[]);
    script.assert_converges().await;
}
