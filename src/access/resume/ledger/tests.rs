use super::*;
use crate::{
    api::{Identity, TypeKey},
    feed::ResourceType,
};

fn question(user: &str, group: &str, name: &str) -> Question {
    let identity = Identity::new(user.into(), None, vec![group.into()], [].into()).unwrap();
    let kind = ResourceType::built_in(TypeKey::new("", "v1", "pods"), "Pod", true);
    Question::new(Arc::new(identity), Arc::new(kind), name, None)
}

fn hand_out(ledger: &Ledger, question: &Question, view: u64, revision: u64) -> Receipt {
    let receipt = Receipt { epoch: ledger.enter(question, view).0, doubts: Box::default() };
    receipt.hand_out(revision);
    receipt
}

/// The floor, and what lies above the user's other views.
fn limits(ledger: &Ledger, question: &Question, view: u64) -> (u64, u64) {
    let (epoch, others) = ledger.enter(question, view);
    (epoch.floor(), others)
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_user_cannot_resume_from_what_it_was_handed() {
    let (ledger, alice) = (Ledger::default(), question("alice", "red", ""));
    let receipt = hand_out(&ledger, &alice, 1, 40);
    tokio::time::advance(2 * MEMORY).await;
    ledger.forget_idle(90);
    assert_eq!(limits(&ledger, &alice, 1).0, 0, "an open watch keeps its account");
    drop(receipt);
    for wait in [2 * MEMORY, 2 * REMAINS_LIFE] {
        tokio::time::advance(wait).await;
        ledger.forget_idle(90);
        assert!(ledger.accounts.is_empty());
        assert_eq!(ledger.open(&alice).past.floor.load(SeqCst), 41);
    }
    assert!(ledger.remains.is_empty());
}

#[tokio::test]
async fn two_sets_of_groups_keep_their_epochs_and_a_changed_view_ends_its_own() {
    let (ledger, red, blue) = (Ledger::default(), question("alice", "red", ""), question("alice", "blue", ""));
    hand_out(&ledger, &red, 1, 40);
    assert_eq!(limits(&ledger, &blue, 1), (0, 0), "other groups with the same view");
    assert_eq!(limits(&ledger, &red, 1), (0, 0));
    assert_eq!(limits(&ledger, &blue, 2), (0, 41));
    hand_out(&ledger, &blue, 2, 50);
    assert_eq!(limits(&ledger, &red, 1), (0, 51));
    assert_eq!(limits(&ledger, &red, 3), (41, 51));
}

#[tokio::test]
async fn a_full_ledger_forgets_only_those_who_filled_it() {
    let (ledger, quiet) = (Ledger::default(), question("quiet", "red", ""));
    hand_out(&ledger, &quiet, 1, 40);
    let greedy = |number| question(&format!("system:serviceaccount:greedy:robot-{number}"), "red", "name");
    (0..20).for_each(|number| drop(hand_out(&ledger, &greedy(number), 1, 80)));
    ledger.shrink_to(10, 90);
    assert_eq!(ledger.accounts.len(), 1);
    let floors = [quiet, question("newcomer", "red", ""), greedy(0)].map(|it| limits(&ledger, &it, 1).0);
    assert_eq!(floors, [0, 0, 81]);
}
