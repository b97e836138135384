//! Share groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use geminga_log::fixtures::seeded;
use geminga_protocol::messaging::Chunk;
use proptest::prelude::*;

use super::Verdict::{Done, Release, Renew};
use super::*;

const RULES: ShareRules =
    ShareRules { lock_time: Duration::from_millis(1600), deliveries_max: 3, locks_max: 6 };

impl Rig {
    /// A share group with members 0 and 1.
    fn sharing() -> Self {
        let mut rig = Self::new();
        rig.restart_sharing();
        rig
    }

    fn restart_sharing(&mut self) {
        self.pump();
        self.dispatcher = Dispatcher::for_share_group(0, self.durable.clone(), &EffectivePolicies::default());
        (0..2).for_each(|id| self.attach(options(id, SubscriptionType::Group), 0));
    }

    /// Each offset with its delivery count.
    fn acquire_as(&mut self, id: u64, acquire: Acquire) -> Vec<(Offset, u32)> {
        self.dispatcher.begin_acquisition(ConsumerId(id), acquire);
        self.pump();
        let counted =
            |it: Dispatched| it.wanted.into_iter().flatten().map(move |at| (at, it.redeliveries + 1));
        self.dispatcher.end_acquisition(ConsumerId(id)).unwrap().into_iter().flat_map(counted).collect()
    }

    fn acquire(&mut self, id: u64, messages: u32) -> Vec<(Offset, u32)> {
        self.acquire_as(id, Acquire { rules: RULES, messages, bytes: u32::MAX, messages_max: messages })
    }

    fn judge(&mut self, id: u64, verdicts: &[(Range<Offset>, Verdict)]) -> Result<(), ErrorCode> {
        self.dispatcher.judge(ConsumerId(id), verdicts, self.now).map_err(|error| error.code())
    }

    fn has_available(&mut self) -> bool {
        self.dispatcher.has_available(self.index.log().end(), &self.index.log().delayed, self.now)
    }
}

#[test]
fn a_member_gets_whole_batches_unless_it_asks_for_an_exact_count() {
    let mut rig = Rig::sharing();
    (0..3).for_each(|_| rig.publish(&[0; 3]));
    let whole = Acquire { rules: RULES, messages: 1, bytes: u32::MAX, messages_max: 100 };
    assert_eq!(rig.acquire_as(0, whole), [(0, 1), (1, 1), (2, 1)]);
    assert_eq!(rig.acquire(1, 2), [(3, 1), (4, 1)]);
    assert_eq!(rig.acquire(0, 100), [(5, 1)], "the group has six locks");
    assert!(!rig.has_available());
    rig.judge(1, &[(3..4, Done)]).unwrap();
    assert!(rig.has_available());
}

#[test]
fn what_is_given_back_has_not_been_delivered() {
    let mut rig = Rig::sharing();
    rig.publish(&[0; 2]);
    rig.acquire(0, 2);
    rig.dispatcher.undo_acquisition(ConsumerId(0), vec![1..2]);
    assert_eq!(rig.acquire(1, 2), [(1, 1)]);
}

#[test]
fn a_lock_runs_out_though_its_member_works_and_only_a_renewal_extends_it() {
    let mut rig = Rig::sharing();
    rig.publish(&[0; 3]);
    assert_eq!(rig.acquire(0, 3).len(), 3);
    rig.wait(1500);
    rig.judge(0, &[(0..1, Done), (2..3, Renew)]).unwrap();
    assert!(!rig.has_available());
    rig.wait(100);
    assert_eq!(rig.acquire(1, 3), [(1, 2)]);
    assert_eq!(rig.judge(0, &[(1..2, Done)]), Err(ErrorCode::FENCED));
    rig.wait(1500);
    assert_eq!(rig.acquire(1, 3), [(2, 2)]);
}

#[test]
fn verdicts_apply_all_or_none_and_pass_over_what_another_region_has_finished() {
    let mut rig = Rig::sharing();
    rig.publish(&[0; 4]);
    rig.acquire(0, 3);
    for beyond in [2..4, 2..Offset::MAX] {
        assert_eq!(rig.judge(0, &[(0..1, Done), (beyond, Release)]), Err(ErrorCode::FENCED));
    }
    assert_eq!(rig.dispatcher.cursor().floor(), 0);
    rig.dispatcher.pass((1..2).into(), CursorChange::AckedElsewhere);
    rig.judge(0, &[(0..3, Release)]).unwrap();
    assert_eq!(rig.acquire(1, 9), [(0, 2), (2, 2), (3, 1)]);
}

#[test]
fn a_message_is_archived_as_an_ack_once_it_has_come_back_for_the_last_time() {
    let mut rig = Rig::sharing();
    rig.publish(&[0]);
    assert_eq!(rig.acquire(0, 1), [(0, 1)]);
    rig.judge(0, &[(0..1, Release)]).unwrap();
    rig.restart_sharing();
    assert_eq!(rig.acquire(1, 1), [(0, 2)]);
    rig.wait(1600);
    assert_eq!(rig.acquire(0, 1), [(0, 3)]);
    rig.wait(1600);
    assert_eq!(rig.dispatcher.take_changes().pop(), Some(CursorChange::Acked((0..1).into())));
    assert_eq!((rig.has_available(), rig.dispatcher.take_archived()), (false, (0..1).into()));
}

#[test]
fn a_message_that_makes_its_member_hang_takes_no_other_into_the_archive() {
    let mut rig = Rig::sharing();
    (0..2).for_each(|_| rig.publish(&[0; 3]));
    let mut accepted = Vec::new();
    while rig.has_available() {
        let got = Vec::from_iter(rig.acquire(0, 100).into_iter().map(|(offset, _)| offset));
        if got.contains(&2) {
            rig.wait(1600);
        } else {
            rig.judge(0, &Vec::from_iter(got.iter().map(|at| (*at..at + 1, Done)))).unwrap();
            accepted.extend(got);
        }
    }
    assert_eq!((accepted, rig.dispatcher.take_archived()), (vec![0, 1, 3, 4, 5], (2..3).into()));
}

#[test]
fn a_chunked_message_is_its_last_chunk_and_one_that_never_ends_holds_nothing_up() {
    let mut rig = Rig::sharing();
    for (message, index) in [(1, 0), (2, 0), (3, 0), (2, 1), (3, 1)] {
        let chunk = Chunk { message, index, count: 2, total_bytes: 5000 };
        rig.publish_with(&[0], |envelope| envelope.chunk = Some(chunk));
    }
    assert_eq!(
        rig.acquire_as(0, Acquire { rules: RULES, messages: 9, bytes: 4000, messages_max: 100 }),
        [(3, 1)]
    );
    assert_eq!(rig.acquire(1, 9), [(4, 1)]);
    rig.judge(0, &[(3..4, Release)]).unwrap();
    assert_eq!((rig.acquire(1, 9), rig.dispatcher.cursor().floor()), (vec![(3, 2)], 3));
}

#[test]
fn a_share_group_and_a_subscription_take_none_of_each_others_consumers() {
    for (mut rig, kind) in [(Rig::new(), SubscriptionType::Group), (Rig::sharing(), SubscriptionType::Shared)]
    {
        (0..2).for_each(|id| rig.dispatcher.detach(ConsumerId(id), true));
        let attached = rig.dispatcher.attach(ConsumerId(2), options(2, kind), Conventions::default());
        assert_eq!(attached.unwrap_err().code(), ErrorCode::BUSY);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    /// The model knows who holds what until when, and how often each message has come back.
    #[test]
    fn each_message_has_one_holder_at_a_time_until_it_is_done(
        steps in prop::collection::vec((0..8u8, 0..2u64, 1..5u32), 1..80),
    ) {
        let mut rig = Rig::sharing();
        let mut held = BTreeMap::<Offset, (u64, Timestamp)>::new();
        let (mut returns, mut done) = (BTreeMap::<Offset, u32>::new(), BTreeSet::new());
        for (step, id, count) in steps {
            let own = held.iter().filter(|(_, (holder, _))| *holder == id).map(|(offset, _)| *offset);
            let own = own.take(count as usize).last();
            match (step, own) {
                (0, _) => rig.publish(&vec![0; count as usize]),
                (1 | 2, _) => {
                    let is_open = |at: &Offset| !done.contains(at) && !held.contains_key(at);
                    let open = (0..rig.index.log().end()).filter(is_open);
                    let room = (count as usize).min(RULES.locks_max as usize - held.len());
                    let mut due: Vec<_> = open.take(room).map(|at| (at, returns.get(&at).unwrap_or(&0) + 1)).collect();
                    let last_delivery = due.iter().position(|(_, count)| *count == RULES.deliveries_max);
                    due.truncate(last_delivery.map_or(room, |rank| rank.max(1)));
                    prop_assert_eq!(rig.has_available(), !due.is_empty());
                    prop_assert_eq!(&rig.acquire(id, count), &due);
                    held.extend(due.iter().map(|(at, _)| (*at, (id, rig.now + RULES.lock_time))));
                }
                (3, _) => rig.wait(400 * u64::from(count)),
                (4..=6, Some(at)) => {
                    let verdict = [Done, Release, Renew][usize::from(step - 4)];
                    prop_assert_eq!(rig.judge(1 - id, &[(at..at + 1, verdict)]), Err(ErrorCode::FENCED));
                    prop_assert_eq!(rig.judge(id, &[(at..at + 1, verdict)]), Ok(()));
                    held.insert(at, (id, if verdict == Renew { rig.now + RULES.lock_time } else { rig.now }));
                    done.extend((verdict == Done).then_some(at));
                }
                (7, _) => {
                    rig.restart_sharing();
                    held.clear();
                }
                _ => {}
            }
            for (at, _) in held.extract_if(.., |_, (_, until)| *until <= rig.now) {
                let count = returns.entry(at).or_default();
                *count += 1;
                done.extend((*count == RULES.deliveries_max).then_some(at));
            }
            let cursor = rig.dispatcher.cursor();
            prop_assert_eq!(&BTreeSet::from_iter((0..rig.index.log().end()).filter(|at| cursor.is_done(*at))), &done);
        }
    }
}
