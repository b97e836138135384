//! Judges a history. It is a pure function, and knows nothing of what made the faults.

mod bank;
mod deliveries;
mod facts;
mod groups;
mod messages;
mod receipts;
mod tables;
mod writers;

use std::fmt;

use super::{Event, History};
use facts::Facts;

/// The most violations of one rule that are reported. One fault tends to break a rule for many messages.
const REPORTS_PER_RULE_MAX: usize = 3;

/// A promise that the system makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A message that was confirmed is at every site in the end.
    Kept,
    /// What anyone saw is never lost: so is a message that was read or delivered, though its producer never heard.
    SeenIsKept,
    /// A partition never has two writers: no offset is confirmed for two messages, nor below one that was confirmed earlier.
    OneWriter,
    /// A confirmed message has the id and offset that it was confirmed with, and one id everywhere.
    InPlace,
    /// No message is stored twice.
    Once,
    /// A partition holds each producer's and each origin's messages in order.
    InOrder,
    /// A refused message is not stored.
    RefusedIsAbsent,
    /// Whatever is read was sent, byte for byte.
    Genuine,
    /// All who look at an offset see the same message, and a reader passes over none.
    ReadersAgree,
    /// A message whose ack was confirmed is not delivered again.
    AckedStaysAcked,
    /// A message that nobody acked is still delivered.
    UnackedIsDelivered,
    /// No consumer gets a message ahead of an unacked one of its partition, or on Key_Shared of its key.
    DeliveredInOrder,
    /// A delayed message is not delivered before it is due.
    NeverEarly,
    /// A Kafka group passes over no message that it has not committed, at any site.
    GroupSkipsNothing,
    /// At one site, a Kafka group never resumes below a commit that was confirmed, unless it has started at another.
    CommitsHold,
    /// Nothing of an exclusive producer follows the first message of the next.
    Exclusive,
    /// A compacted view holds no more than one message of a key.
    Compacted,
    /// Regions agree on every key: each reader of a compacted topic's table, at each site, ends with the same.
    KeysAgree,
    /// That table has no value that was overwritten or deleted, and lacks no key that was not deleted.
    LatestWins,
    /// A transaction's messages and its group's position take effect together, or none of them does.
    Atomic,
    /// Nobody gets a message of a transaction that is aborted or undecided.
    OnlyCommitted,
    /// A producer whose transactional id another has taken cannot commit.
    Fenced,
    /// Every transaction ends, so the stable offset reaches the end of its partition.
    NothingHangs,
    /// Exactly-once processors leave no message without its result, and no backlog.
    Processed,
    /// They give no message two results.
    ProcessedOnce,
    /// A healthy system serves.
    Progress,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which one.
    pub rule: Rule,
    /// The evidence.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// The promises that `history` shows to be broken, with a few examples of each.
pub fn verdict(history: &History) -> Vec<Violation> {
    let mut findings = Findings::default();
    let mut of_bank = Vec::new();
    for event in &history.0 {
        match event {
            Event::Stalled(what) => findings.add(Rule::Progress, what.clone()),
            Event::Bank(event) => of_bank.push(event),
            _ => {}
        }
    }
    if of_bank.is_empty() {
        check_workload(history, &mut findings);
    } else {
        bank::check(&of_bank, &mut findings);
    }
    findings.0
}

fn check_workload(history: &History, findings: &mut Findings) {
    let facts = Facts::gather(history, findings);
    messages::check(&facts, findings);
    deliveries::check(history, &facts, findings);
    tables::check(&facts, findings);
    writers::check(history, findings);
    groups::check(history, &facts, findings);
    if !facts.sends.values().any(|send| !send.confirmed_at.is_empty()) {
        findings.add(Rule::Progress, "no send was ever confirmed".into());
    }
    if facts.final_reads().next().is_none() {
        findings.add(Rule::Progress, "no site was read to its end".into());
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn add(&mut self, rule: Rule, detail: String) {
        if self.0.iter().filter(|found| found.rule == rule).count() < REPORTS_PER_RULE_MAX {
            self.0.push(Violation { rule, detail });
        }
    }
}
