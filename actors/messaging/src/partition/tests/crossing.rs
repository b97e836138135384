//! What one region tells the others when a subscription is replicated late, and when messages are deleted.

use std::sync::Arc;

use geminga_log::fixtures::origin;
use geminga_log::{DELETED_RUNS_MAX, IdSet, OffsetSet};
use geminga_protocol::Timestamp;
use geminga_protocol::policy::EffectivePolicies;
use geminga_runtime::Time;

use super::region::{SUBSCRIPTION, registration, subscription_name, topic};
use crate::partition::acks::{Outboxes, generations};
use crate::partition::context::Context;
use crate::partition::{Deletion, Feed, Token, deletion};
use crate::state::{AckChange, Change, Cursor, CursorChange, Durable, Generation, SubscriptionState};

/// A partition in eu that is replicated to us.
fn partition() -> (Outboxes, Context) {
    let topic = Arc::new(topic(EffectivePolicies::default()));
    let mut cx = Context::new(
        topic,
        origin("eu"),
        crate::partition::home::Duty::Own,
        Durable::default(),
        Time::at(Timestamp(1)),
    );
    let mut outboxes = Outboxes::default();
    outboxes.adopt(&["us".into()], &mut cx);
    (outboxes, cx)
}

/// What crosses as acks once a local subscription that began at 100, and has had these changes, is replicated.
fn told(changes: &[CursorChange], begun_in_us: Option<Generation>) -> OffsetSet {
    let (mut outboxes, mut cx) = partition();
    let name = subscription_name();
    let local = SubscriptionState {
        name: name.clone(),
        replicated: false,
        cursor: Cursor::at(100),
        group: None,
        is_share_group: false,
    };
    cx.record(Change::Subscribed(SUBSCRIPTION, local));
    for change in changes {
        cx.record(Change::Cursor(SUBSCRIPTION, change.clone()));
    }
    if let Some(generation) = begun_in_us {
        cx.record(Change::Acks(name.clone(), Some(AckChange::Began(generation, None))));
    }
    generations::begin_for_existing(&name, &registration(), &mut outboxes, &mut cx);
    cx.state().replicated_acks[&name].untranslated.clone()
}

#[test]
fn a_subscription_that_is_replicated_late_tells_its_acks_and_nothing_that_it_skipped() {
    let acked: OffsetSet = [100..150, 160..170].into_iter().collect();
    let (acks, expiry) = (CursorChange::Acked(acked.clone()), CursorChange::Skipped((150..155).into()));
    let begun = Generation { alive: true, ..Generation::default() };
    for begun_in_us in [None, Some(begun.clone())] {
        assert_eq!(told(&[], begun_in_us.clone()), OffsetSet::default());
        assert_eq!(told(std::slice::from_ref(&acks), begun_in_us.clone()), acked);
        assert_eq!(told(&[acks.clone(), expiry.clone()], begun_in_us.clone()), (160..170).into());
        assert_eq!(told(&[acks.clone(), CursorChange::Sought(200)], begun_in_us), OffsetSet::default());
    }
    let sought = Generation { seek: Some((5, origin("us").region)), ..begun };
    assert_eq!(told(&[acks], Some(sought)), OffsetSet::default());
}

#[test]
fn a_deletion_with_too_many_gaps_to_tell_is_refused_and_goes_in_steps_while_the_link_is_up() {
    let (mut outboxes, mut cx) = partition();
    let every_other = |runs: std::ops::Range<usize>| {
        let sequences = runs.map(|run| run as u64 * 2).map(|sequence| sequence..sequence + 1).collect();
        Deletion { ids: IdSet::from_iter([(origin("ap"), sequences)]), ..Deletion::default() }
    };
    let (whole, first) = (every_other(0..DELETED_RUNS_MAX + 1), every_other(0..DELETED_RUNS_MAX));
    let rest = every_other(DELETED_RUNS_MAX..DELETED_RUNS_MAX + 1);
    assert!(deletion::delete(&whole, &mut outboxes, &mut cx).is_err() && cx.log().deleted.is_empty());

    deletion::delete(&first, &mut outboxes, &mut cx).unwrap();
    assert!(deletion::delete(&rest, &mut outboxes, &mut cx).is_err(), "us has not been sent the first step");
    outboxes.take(Token(0), Feed { remote: "us".into(), incarnation: None, number: 0 }, &mut cx);
    outboxes.advance(&mut cx);
    deletion::delete(&rest, &mut outboxes, &mut cx).unwrap();
}
