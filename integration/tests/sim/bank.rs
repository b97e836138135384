//! Each rule of transactions fails on a history that breaks it, and on no other.

use geminga_integration::check::{Auditor, BankEvent, Event, History, Label, Rule, Sighting, verdict};

/// A message: its transfer, its leg, which is also its partition, and its offset.
type Message = (u32, u32, u64);

/// The messages of transfer 1, which every script begins by committing, and of transfer 2.
const FIRST: [Message; 2] = [(1, 0, 0), (1, 1, 0)];
const DEBIT: Message = (2, 0, 2);
const CREDIT: Message = (2, 1, 2);

/// Writes the history of one teller.
struct Script(Vec<BankEvent>);

impl Script {
    /// Transfer 1 is committed, and transfer 2 is open.
    fn new() -> Self {
        let begun = |transfer| BankEvent::Begun { transfer, teller: Some(0), partitions: vec![0, 1] };
        let first = [begun(1), BankEvent::Committing { transfer: 1 }, BankEvent::Committed { transfer: 1 }];
        Self(first.into()).then(begun(2))
    }

    fn then(mut self, event: BankEvent) -> Self {
        self.0.push(event);
        self
    }

    fn committing(self) -> Self {
        self.then(BankEvent::Committing { transfer: 2 })
    }

    fn committed(self) -> Self {
        self.committing().then(BankEvent::Committed { transfer: 2 })
    }

    fn position(self, transfer: u64) -> Self {
        self.then(BankEvent::Position { teller: 0, offset: Some(transfer) })
    }

    /// A new auditor gets transfer 1, and then these.
    fn glimpse(mut self, auditor: Auditor, messages: &[Message]) -> Self {
        let client = self.0.len() as u32;
        self.0.push(BankEvent::Opening { client, auditor });
        for &(transfer, partition, offset) in FIRST.iter().chain(messages) {
            let label = Some(Label { producer: transfer, number: partition.into() });
            self.0.push(BankEvent::Read { client, seen: Sighting { label, id: None, partition, offset } });
        }
        self
    }

    /// Likewise, and there is no more.
    fn audit(self, auditor: Auditor, messages: &[Message]) -> Self {
        let client = self.0.len() as u32;
        self.glimpse(auditor, messages).then(BankEvent::CaughtUp { client })
    }

    fn ends_with(self, messages: &[Message]) -> Self {
        self.audit(Auditor::KafkaReader, messages)
    }

    /// Transfer 1 alone takes effect, and a clerk asks to commit filings 10 and 11.
    fn filing() -> Self {
        Self::new()
            .ends_with(&[])
            .then(BankEvent::Filing { filing: 10 })
            .then(BankEvent::Filing { filing: 11 })
    }

    /// Each receipt has a filing, and a leg of transfer 1.
    fn receipts(mut self, receipts: &[(u32, u64)], backlog: u64) -> Self {
        for &(filing, leg) in receipts {
            let input = Some(Label { producer: 1, number: leg });
            self.0.push(BankEvent::Receipt { filing: Some(filing), input });
        }
        self.then(BankEvent::ClerksDone { backlog })
    }

    #[track_caller]
    fn breaks(self, rules: &[Rule]) {
        let found = verdict(&History(self.0.into_iter().map(Event::Bank).collect()));
        let mut broken: Vec<_> = found.iter().map(|violation| violation.rule).collect();
        broken.dedup();
        assert_eq!(broken, rules, "{found:?}");
    }
}

#[test]
fn a_commit_with_no_answer_may_take_effect_or_not() {
    Script::new().committing().position(2).ends_with(&[DEBIT, CREDIT]).breaks(&[]);
    Script::new().committing().position(1).ends_with(&[]).breaks(&[]);
}

#[test]
fn a_debit_without_its_credit_is_a_torn_transaction() {
    Script::new().committed().ends_with(&[DEBIT]).breaks(&[Rule::Atomic]);
    Script::new().committing().ends_with(&[CREDIT]).breaks(&[Rule::Atomic]);
}

#[test]
fn a_groups_position_moves_with_the_messages_or_not_at_all() {
    Script::new().committing().position(1).ends_with(&[DEBIT, CREDIT]).breaks(&[Rule::Atomic]);
    Script::new().committing().position(2).ends_with(&[]).breaks(&[Rule::Atomic]);
}

#[test]
fn nobody_may_see_what_is_aborted_or_undecided() {
    let aborted = Script::new().then(BankEvent::Aborted { transfer: 2 });
    aborted.glimpse(Auditor::PulsarConsumer, &[DEBIT]).ends_with(&[]).breaks(&[Rule::OnlyCommitted]);
    let early = Script::new().glimpse(Auditor::NativeReader, &[DEBIT]);
    early.committed().ends_with(&[DEBIT, CREDIT]).breaks(&[Rule::OnlyCommitted]);
}

#[test]
fn a_commit_that_was_confirmed_or_seen_must_reach_every_auditor() {
    Script::new().committed().ends_with(&[]).breaks(&[Rule::Kept]);
    Script::new().committing().glimpse(Auditor::NativeReader, &[DEBIT]).ends_with(&[]).breaks(&[Rule::Kept]);
    let whole = Script::new().committed().ends_with(&[DEBIT, CREDIT]);
    whole.audit(Auditor::PulsarConsumer, &[]).breaks(&[Rule::Kept]);
}

#[test]
fn only_a_consumer_may_get_a_message_again_and_only_at_its_offset() {
    Script::new().committed().audit(Auditor::NativeConsumer, &[DEBIT, CREDIT, DEBIT]).breaks(&[]);
    Script::new().committed().ends_with(&[DEBIT, CREDIT, DEBIT]).breaks(&[Rule::Once]);
    Script::new().committed().ends_with(&[DEBIT, CREDIT, (2, 0, 3)]).breaks(&[Rule::Once]);
}

#[test]
fn a_reader_may_not_pass_over_a_transfer_that_commits_later() {
    let deposit = (3, 0, 3);
    Script::new()
        .then(BankEvent::Begun { transfer: 3, teller: None, partitions: vec![0] })
        .then(BankEvent::Committing { transfer: 3 })
        .glimpse(Auditor::KafkaReader, &[deposit])
        .committed()
        .ends_with(&[DEBIT, CREDIT, deposit])
        .breaks(&[Rule::ReadersAgree]);
}

#[test]
fn a_message_is_one_that_was_written_at_the_offset_that_was_confirmed() {
    let placed = BankEvent::Placed { label: Label { producer: 2, number: 0 }, offset: 0 };
    Script::new().then(placed).committed().ends_with(&[DEBIT, CREDIT]).breaks(&[Rule::InPlace]);
    Script::new().ends_with(&[(9, 0, 2)]).breaks(&[Rule::Genuine]);
}

#[test]
fn a_producer_that_was_replaced_cannot_commit() {
    Script::new().then(BankEvent::Committed { transfer: 2 }).ends_with(&[]).breaks(&[Rule::Fenced]);
}

#[test]
fn the_stable_offset_must_reach_the_end() {
    let settled = |stable| Script::new().then(BankEvent::Settled { partition: 0, stable, end: 4 });
    settled(4).ends_with(&[]).breaks(&[]);
    settled(2).ends_with(&[]).breaks(&[Rule::NothingHangs]);
}

#[test]
fn a_commit_that_was_refused_may_not_take_effect_before_or_after() {
    let refused = || BankEvent::Refused { transfer: 2 };
    Script::new().committing().then(refused()).ends_with(&[]).breaks(&[]);
    Script::new().committing().then(refused()).ends_with(&[DEBIT, CREDIT]).breaks(&[Rule::OnlyCommitted]);
    Script::new().committing().ends_with(&[DEBIT, CREDIT]).then(refused()).breaks(&[Rule::OnlyCommitted]);
}

#[test]
fn each_message_has_exactly_one_receipt_and_the_clerks_leave_no_backlog() {
    Script::filing().receipts(&[(10, 0), (11, 1)], 0).breaks(&[]);
    Script::filing().receipts(&[(10, 0)], 0).breaks(&[Rule::Processed]);
    Script::filing().receipts(&[(10, 0), (11, 1)], 1).breaks(&[Rule::Processed]);
    Script::filing().receipts(&[(10, 0), (10, 1), (11, 1)], 0).breaks(&[Rule::ProcessedOnce]);
    Script::filing().receipts(&[(10, 0), (10, 1), (10, 2)], 0).breaks(&[Rule::Genuine]);
}

#[test]
fn a_filing_has_receipts_if_it_was_confirmed_and_none_if_it_was_refused_or_aborted() {
    let refused = BankEvent::NotFiled { filing: 11, conflict: true };
    Script::filing().then(refused).receipts(&[(10, 0), (11, 1)], 0).breaks(&[Rule::OnlyCommitted]);
    Script::filing().receipts(&[(10, 0), (12, 1)], 0).breaks(&[Rule::OnlyCommitted]);
    let confirmed = Script::filing().then(BankEvent::Filed { filing: 11 });
    confirmed.receipts(&[(10, 0), (10, 1)], 0).breaks(&[Rule::Kept]);
}

#[test]
fn a_bank_that_nobody_audited_does_not_pass() {
    Script::new().breaks(&[Rule::Progress]);
}
