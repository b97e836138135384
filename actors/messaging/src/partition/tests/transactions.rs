//! Transactions in one core, with the test for their coordinator.

use std::collections::BTreeMap;

use futures::FutureExt;
use geminga_catalog::Registration;
use geminga_entry::Transactional;
use geminga_log::fixtures::{batch, seeded};
use geminga_log::{Read, Scope};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::transaction::Outcome::{self, Abort, Commit};
use geminga_protocol::transaction::{End, TransactionId};
use geminga_protocol::{ErrorCode, NamespaceName, Offset};
use proptest::prelude::*;

use super::region::{Region, SUBSCRIPTION, registration, subscription_name};
use crate::partition::{Answer, Holder, Request, Rewind, Token, Upkeep};
use crate::state::commit_at;

const A: TransactionId = TransactionId(1);
const B: TransactionId = TransactionId(2);

fn with_group() -> Region {
    let group = Registration { group: Some(NamespaceName::public_default()), ..registration() };
    Region::with(group, "us", &[], EffectivePolicies::default())
}

impl Region {
    fn await_answer(&mut self, token: Token) -> Result<Answer, ErrorCode> {
        self.finish_all();
        self.take_answer(token).unwrap().map_err(|error| error.code())
    }

    fn ask(&mut self, request: Request) -> Result<Answer, ErrorCode> {
        let token = self.request(request);
        self.await_answer(token)
    }

    /// Publishes one message.
    fn write(&mut self, transaction: Option<TransactionId>) -> Result<(), ErrorCode> {
        if !self.has_producer() {
            self.attach_producer();
        }
        let mut entry = batch(0, &[0]);
        entry.envelope.deduplicated = false;
        entry.envelope.transaction = transaction.map(Transactional::Messages);
        let token = self.publish_entry(entry);
        self.await_answer(token).map(drop)
    }

    fn end(&mut self, id: TransactionId, outcome: Outcome) -> Option<Rewind> {
        let Ok(Answer::Ended(rewind)) = self.ask(Request::EndTransaction(End::new(id, outcome))) else {
            panic!()
        };
        rewind
    }

    fn stage(&mut self, transaction: TransactionId, offset: Offset) -> Result<(), ErrorCode> {
        let (group, commit) = (subscription_name(), commit_at(offset));
        self.ask(Request::StageCommit { transaction, group, commit, is_from_outside: false }).map(drop)
    }

    /// The group's position, for one who wants it only once it is decided.
    fn decided_position(&mut self) -> Result<Option<i64>, ErrorCode> {
        self.ask(Request::CheckDecided(subscription_name()))?;
        let Answer::Position(position) = self.ask(Request::Position(subscription_name()))? else { panic!() };
        Ok(position.map(|commit| commit.offset))
    }

    /// The offsets of the messages that a reader gets.
    fn read(&self, scope: Scope) -> Vec<Offset> {
        let (mut from, mut offsets) = (0, Vec::new());
        while from < self.reader().snapshot().readable(scope).end {
            let read = self.reader().read_entries(Read { from, bytes_max: 1000, scope });
            let (entries, next) = read.now_or_never().unwrap().unwrap();
            assert!(
                scope != Scope::Decided || entries.iter().all(|entry| entry.envelope.transaction.is_none())
            );
            offsets.extend(entries.iter().flat_map(|entry| entry.envelope.offsets_from(from)).flatten());
            from = next;
        }
        offsets
    }
}

#[test]
fn an_open_transaction_holds_back_readers_retention_and_unloading() {
    let mut region = with_group();
    for transaction in [None, Some(A), None, Some(B)] {
        region.write(transaction).unwrap();
    }
    region.end(B, Commit);
    assert_eq!((region.read(Scope::Log), region.read(Scope::Uncommitted)), (vec![0], vec![0, 1, 2, 3]));
    let holds = region.core().holds();
    assert_eq!((holds.needed_from(5), holds.keeping_loaded().contains(&Holder::Transaction)), (1, true));
    region.end(A, Abort);
    assert_eq!((region.read(Scope::Log), region.core().log().range()), (vec![0, 2, 3], 0..6));
}

#[test]
fn nothing_of_a_transaction_comes_after_its_end_and_a_repeated_end_stores_nothing() {
    let mut region = with_group();
    region.write(Some(A)).unwrap();
    for id in [A, A, B] {
        region.end(id, Commit);
    }
    assert_eq!(
        (region.write(Some(B)), region.stage(A, 0)),
        (Err(ErrorCode::NOT_OPEN), Err(ErrorCode::NOT_OPEN))
    );
    assert_eq!(region.core().log().range(), 0..2);
}

#[test]
fn the_coordinator_is_asked_about_what_stays_open() {
    let mut region = with_group();
    region.write(Some(A)).unwrap();
    region.stage(B, 0).unwrap();
    region.crash(false);
    region.finish_all();
    for _ in 0..20 {
        region.upkeep(Upkeep::default());
    }
    assert_eq!(region.checked, [A, B]);
}

#[test]
fn a_staged_commit_outlasts_a_crash_and_counts_only_if_its_transaction_commits() {
    let mut region = with_group();
    region.stage(A, 1).unwrap();
    region.crash(false);
    region.finish_all();
    assert_eq!(region.decided_position(), Err(ErrorCode::UNDECIDED));
    region.end(A, Commit);
    region.stage(B, 2).unwrap();
    region.end(B, Abort);
    assert_eq!(region.decided_position(), Ok(Some(1)));
}

#[test]
fn the_commit_that_was_made_later_wins_whichever_is_decided_later() {
    let mut region = with_group();
    region.stage(A, 1).unwrap();
    region.stage(B, 2).unwrap();
    region.end(B, Commit);
    region.end(A, Commit);
    assert_eq!(region.decided_position(), Ok(Some(2)));

    region.stage(TransactionId(3), 3).unwrap();
    region
        .ask(Request::Commit { group: subscription_name(), commit: commit_at(4), is_from_outside: false })
        .unwrap();
    region.end(TransactionId(3), Commit);
    assert_eq!(region.decided_position(), Ok(Some(4)));
}

#[test]
fn a_commit_that_goes_back_stays_staged_until_its_caller_has_moved_the_group() {
    let mut region = with_group();
    region.write(None).unwrap();
    region.stage(A, 1).unwrap();
    region.end(A, Commit);
    region.stage(B, 0).unwrap();
    let rewind = Rewind { group: SUBSCRIPTION, from: 1, commit: commit_at(0), is_by_member: true };
    assert_eq!((region.end(B, Commit), region.decided_position()), (Some(rewind), Err(ErrorCode::UNDECIDED)));
}

#[test]
fn a_staged_ack_outlasts_a_crash_keeps_the_partition_loaded_and_counts_only_if_its_transaction_commits() {
    let mut region = Region::with(registration(), "us", &[], EffectivePolicies::default());
    for (transaction, offset) in [(A, 0), (B, 1)] {
        region.write(None).unwrap();
        region.stage_ack(transaction, offset);
    }
    region.finish_all();
    region.crash(false);
    region.finish_all();
    assert!(region.core().holds().keeping_loaded().contains(&Holder::Transaction));
    for _ in 0..20 {
        region.upkeep(Upkeep::default());
    }
    assert_eq!(region.checked, [A, B]);
    region.end(A, Commit);
    region.end(B, Abort);
    let stored = region.stored().state.subscriptions[&SUBSCRIPTION].cursor.clone();
    assert_eq!((stored.floor(), stored.undecided().all().len()), (1, 0));
    assert_eq!(&stored, region.cursor());
}

#[test]
fn an_ack_that_is_staged_after_its_transaction_has_ended_does_not_linger() {
    let mut region = Region::with(registration(), "us", &[], EffectivePolicies::default());
    region.write(None).unwrap();
    region.end(A, Abort);
    region.stage_ack(A, 0);
    region.finish_all();
    assert_eq!((region.cursor().floor(), region.cursor().undecided().all().len()), (0, 0));
}

#[test]
fn a_sequence_that_an_aborted_transaction_has_used_is_refused_and_not_dropped() {
    let mut region = with_group();
    region.attach_producer();
    let write = |region: &mut Region, transaction| {
        let mut entry = batch(0, &[0]);
        entry.envelope.transaction = Some(Transactional::Messages(transaction));
        let token = region.publish_entry(entry);
        region.await_answer(token).map(drop)
    };
    assert_eq!([write(&mut region, A), write(&mut region, A)], [Ok(()); 2]);
    region.end(A, Abort);
    assert_eq!((write(&mut region, B), region.core().log().end()), (Err(ErrorCode::INVALID), 2));
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn readers_and_other_regions_get_just_what_is_committed_below_the_first_open_transaction(
        steps in prop::collection::vec((0..7u8, 0..3usize), 1..40),
    ) {
        let mut region = with_group();
        let (mut ids, mut outcomes, mut written) = ([0, 1, 2].map(TransactionId), BTreeMap::new(), Vec::new());
        for (step, producer) in steps {
            match step {
                0..=2 => {
                    let transaction = (step > 0).then_some(ids[producer]);
                    written.push((region.core().log().end(), transaction));
                    region.write(transaction).unwrap();
                }
                3 | 4 => {
                    let outcome = if step == 3 { Commit } else { Abort };
                    region.end(ids[producer], outcome);
                    outcomes.insert(ids[producer], outcome);
                    ids[producer].0 += 3;
                }
                // A load writes a checkpoint, which the next one starts from.
                _ => {
                    region.crash(false);
                    region.finish_all();
                }
            }
            let outcome_of = |transaction: &Option<_>| transaction.map_or(Some(&Commit), |id| outcomes.get(&id));
            let stable = written.iter().take_while(|(_, transaction)| outcome_of(transaction).is_some());
            let committed = stable.filter(|(_, transaction)| outcome_of(transaction) == Some(&Commit));
            let committed = Vec::from_iter(committed.map(|(offset, _)| *offset));
            prop_assert_eq!(&region.read(Scope::Log), &committed);
            prop_assert_eq!(&region.read(Scope::Decided), &committed);
            prop_assert_eq!(region.read(Scope::Uncommitted), Vec::from_iter(written.iter().map(|(offset, _)| *offset)));
        }
    }
}
