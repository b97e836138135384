//! The rules of transactions.
//!
//! A transfer **took effect** if its commit was confirmed or anyone saw a part of it. Say a teller asks to commit
//! transfer 7 and hears nothing. If nobody ever sees its debit or its credit, that is right. Once a Pulsar consumer has
//! had the debit, every auditor must end with both, and the teller's group must be at 7.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};

use geminga_client::Offset;

use super::{Findings, Rule, receipts};
use crate::check::{Auditor, BankEvent, Label, Sighting};

/// A partition and an offset.
type Place = (u32, Offset);

struct Transfer<'a> {
    teller: Option<u32>,
    partitions: &'a [u32],
    /// The step at which it began.
    begun: usize,
    may_commit: bool,
    is_confirmed: bool,
    is_seen: bool,
}

impl Transfer<'_> {
    fn took_effect(&self) -> bool {
        self.is_confirmed || self.is_seen
    }

    fn labels(&self, number: u32) -> impl Iterator<Item = Label> {
        (0..self.partitions.len() as u64).map(move |leg| Label { producer: number, number: leg })
    }
}

struct Audit {
    auditor: Auditor,
    places: Vec<Place>,
    labels: BTreeSet<Label>,
    is_complete: bool,
}

#[derive(Default)]
struct Books<'a> {
    transfers: BTreeMap<u32, Transfer<'a>>,
    audits: BTreeMap<u32, Audit>,
    /// The offsets that writes were confirmed with.
    placed: BTreeMap<Label, Offset>,
    /// What anyone saw, both ways round.
    seen_at: BTreeMap<Place, Label>,
    place_of: BTreeMap<Label, Place>,
}

pub fn check(events: &[&BankEvent], findings: &mut Findings) {
    let mut books = Books::default();
    for (step, event) in events.iter().enumerate() {
        books.enter(step, event, findings);
    }
    for (client, audit) in &books.audits {
        let who = format!("{:?} {client}", audit.auditor);
        if audit.auditor.is_reader() {
            books.check_order(&who, audit, findings);
        }
        if audit.is_complete {
            books.check_completeness(&who, audit, findings);
        }
    }
    for (label, (partition, offset)) in &books.place_of {
        if let Some(confirmed) = books.placed.get(label).filter(|confirmed| *confirmed != offset) {
            let detail =
                format!("{} was confirmed at {confirmed}, and is at {offset} of {partition}", name(*label));
            findings.add(Rule::InPlace, detail);
        }
    }
    for (step, event) in events.iter().enumerate() {
        if let BankEvent::Position { teller, offset } = event {
            books.check_position(step, *teller, *offset, findings);
        }
    }
    let effective = books.transfers.iter().filter(|(_, transfer)| transfer.took_effect());
    let inputs = effective.flat_map(|(number, transfer)| transfer.labels(*number)).collect();
    receipts::check(events, &inputs, findings);
    if !books.transfers.values().any(|transfer| transfer.teller.is_some() && transfer.is_confirmed) {
        findings.add(Rule::Progress, "no transfer was ever committed".into());
    }
    if !books.audits.values().any(|audit| audit.is_complete) {
        findings.add(Rule::Progress, "no auditor read to the end".into());
    }
}

impl<'a> Books<'a> {
    fn enter(&mut self, step: usize, event: &'a BankEvent, findings: &mut Findings) {
        match *event {
            BankEvent::Begun { transfer, teller, ref partitions } => {
                let begun = Transfer {
                    teller,
                    partitions,
                    begun: step,
                    may_commit: false,
                    is_confirmed: false,
                    is_seen: false,
                };
                self.transfers.insert(transfer, begun);
            }
            BankEvent::Placed { label, offset } => {
                self.placed.insert(label, offset);
            }
            BankEvent::Committing { transfer } => self.transfer(transfer).may_commit = true,
            BankEvent::Committed { transfer } if self.transfer(transfer).may_commit => {
                self.transfer(transfer).is_confirmed = true;
            }
            BankEvent::Committed { transfer } => {
                findings
                    .add(Rule::Fenced, format!("a producer that was replaced committed transfer {transfer}"));
            }
            BankEvent::Refused { transfer } if self.transfer(transfer).is_seen => {
                let detail = format!("transfer {transfer} was seen, and then its commit was refused");
                findings.add(Rule::OnlyCommitted, detail);
            }
            BankEvent::Refused { transfer } => self.transfer(transfer).may_commit = false,
            BankEvent::Opening { client, auditor } => {
                let audit =
                    Audit { auditor, places: Vec::new(), labels: BTreeSet::new(), is_complete: false };
                self.audits.insert(client, audit);
            }
            BankEvent::Read { client, ref seen } => self.sight(client, seen, findings),
            BankEvent::CaughtUp { client } => self.audit(client).is_complete = true,
            BankEvent::Settled { partition, stable, end } if stable != end => {
                let detail =
                    format!("partition {partition} ends at {end}, and its stable offset stays {stable}");
                findings.add(Rule::NothingHangs, detail);
            }
            _ => {}
        }
    }

    fn transfer(&mut self, number: u32) -> &mut Transfer<'a> {
        self.transfers.get_mut(&number).expect("a transfer begins before it ends")
    }

    fn audit(&mut self, client: u32) -> &mut Audit {
        self.audits.get_mut(&client).expect("an auditor opens before it reads")
    }

    fn sight(&mut self, client: u32, seen: &Sighting, findings: &mut Findings) {
        let who = format!("{:?} {client}", self.audit(client).auditor);
        let was_written = |label: &Label| {
            let transfer = self.transfers.get(&label.producer);
            transfer.and_then(|it| it.partitions.get(label.number as usize)) == Some(&seen.partition)
        };
        let Some(label) = seen.label.filter(was_written) else {
            return findings.add(Rule::Genuine, format!("{who} got at {seen} what nobody wrote there"));
        };
        let transfer = self.transfer(label.producer);
        if !transfer.may_commit {
            let detail = format!("{who} got {} at {seen}, which was aborted or undecided", name(label));
            return findings.add(Rule::OnlyCommitted, detail);
        }
        transfer.is_seen = true;
        let place = (seen.partition, seen.offset);
        let (_, first) = *self.place_of.entry(label).or_insert(place);
        if first != seen.offset {
            findings.add(Rule::Once, format!("{} is at {seen}, and at offset {first}", name(label)));
        }
        let other = *self.seen_at.entry(place).or_insert(label);
        if other != label {
            findings.add(Rule::ReadersAgree, format!("{seen} has {} and {}", name(other), name(label)));
        }
        let audit = self.audit(client);
        audit.places.push(place);
        audit.labels.insert(label);
    }

    /// A reader that passes over a message was let beyond the stable offset, or was told that a commit had aborted.
    fn check_order(&self, who: &str, audit: &Audit, findings: &mut Findings) {
        let mut latest = BTreeMap::new();
        for &(partition, offset) in &audit.places {
            let before = latest.insert(partition, offset);
            if let Some(before) = before.filter(|before| *before >= offset) {
                let detail = format!("{who} got offset {offset} of partition {partition} after {before}");
                return findings.add(Rule::Once, detail);
            }
            let from = before.map_or(Included((partition, 0)), |before| Excluded((partition, before)));
            if let Some(((_, at), label)) = self.seen_at.range((from, Excluded((partition, offset)))).next() {
                let detail = format!("{who} passed over {} at {at} of partition {partition}", name(*label));
                return findings.add(Rule::ReadersAgree, detail);
            }
        }
    }

    fn check_completeness(&self, who: &str, audit: &Audit, findings: &mut Findings) {
        for (number, transfer) in self.transfers.iter().filter(|(_, transfer)| transfer.took_effect()) {
            let missing: Vec<_> =
                transfer.labels(*number).filter(|label| !audit.labels.contains(label)).collect();
            if missing.len() == transfer.partitions.len() {
                let how = if transfer.is_confirmed { "confirmed" } else { "seen" };
                findings.add(Rule::Kept, format!("transfer {number} was {how}, and {who} has none of it"));
            } else if let Some(label) = missing.first() {
                findings.add(Rule::Atomic, format!("{who} lacks {}, and has the rest of it", name(*label)));
            }
        }
    }

    /// A teller asks only when all that it has begun is decided.
    fn check_position(&self, step: usize, teller: u32, offset: Option<Offset>, findings: &mut Findings) {
        let counts = |it: &Transfer| it.teller == Some(teller) && it.begun < step && it.took_effect();
        let last = self.transfers.iter().rfind(|(_, it)| counts(it)).map(|(number, _)| u64::from(*number));
        // With no complete audit, nothing says which of the unanswered commits took effect.
        if offset != last && self.audits.values().any(|audit| audit.is_complete) {
            let detail = format!("the group of teller {teller} was at {offset:?} after transfer {last:?}");
            findings.add(Rule::Atomic, detail);
        }
    }
}

pub fn name(label: Label) -> String {
    format!("message {} of transfer {}", label.number, label.producer)
}
