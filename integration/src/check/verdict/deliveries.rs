//! The rules about what subscriptions deliver.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_client::{Offset, SubscriptionType};

use super::facts::Facts;
use super::{Findings, Rule};
use crate::check::{Event, History, Label, Sighting};

#[derive(Default)]
struct Consumer {
    opened: usize,
    last: bool,
    got: BTreeSet<Label>,
    unconfirmed: Vec<Label>,
    /// For each partition and key: below this offset, its order has been judged.
    judged: BTreeMap<(u32, Option<u32>), Offset>,
}

/// An ack that was confirmed.
struct Confirmed<'a> {
    client: u32,
    site: &'a str,
    step: usize,
}

struct Replay<'a> {
    facts: &'a Facts<'a>,
    consumers: BTreeMap<u32, Consumer>,
    tried: BTreeSet<(&'a str, Label)>,
    confirmed: BTreeMap<(&'a str, Label), Vec<Confirmed<'a>>>,
    crossings: Vec<usize>,
    losses: BTreeMap<String, usize>,
}

pub fn check(history: &History, facts: &Facts<'_>, findings: &mut Findings) {
    let (consumers, tried, confirmed, crossings, losses) = Default::default();
    let mut replay = Replay { facts, consumers, tried, confirmed, crossings, losses };
    for (step, event) in history.0.iter().enumerate() {
        replay.step(step, event, findings);
    }
    replay.leftovers(findings);
}

impl Replay<'_> {
    fn step(&mut self, step: usize, event: &Event, findings: &mut Findings) {
        match *event {
            Event::ConsumerOpening { client, last, .. } => {
                self.consumers.insert(client, Consumer { opened: step, last, ..Consumer::default() });
            }
            Event::Acking { client, label } => {
                self.tried.insert((self.facts.consumers[&client].1, label));
                self.consumers.entry(client).or_default().unconfirmed.push(label);
            }
            Event::PerhapsAcking { client, label } => {
                self.tried.insert((self.facts.consumers[&client].1, label));
            }
            Event::AcksConfirmed { client } => {
                let (site, subscription) = self.facts.consumers[&client];
                for label in self.consumers.entry(client).or_default().unconfirmed.drain(..) {
                    self.confirmed.entry((subscription, label)).or_default().push(Confirmed {
                        client,
                        site,
                        step,
                    });
                }
            }
            Event::AcksCrossed => self.crossings.push(step),
            Event::SiteLost { ref site } => drop(self.losses.insert(site.clone(), step)),
            Event::Delivered { client, ref seen, at } => {
                if let Some(label) = seen.label.filter(|label| self.facts.sends.contains_key(label)) {
                    self.not_acked(client, label, findings);
                    self.in_turn(client, label, seen, at, findings);
                    self.consumers.entry(client).or_default().got.insert(label);
                }
            }
            _ => {}
        }
    }

    /// Another consumer that was open before the confirmation may have prefetched the message by then.
    fn not_acked(&self, client: u32, label: Label, findings: &mut Findings) {
        let ((site, subscription), opened) = (self.facts.consumers[&client], self.consumers[&client].opened);
        // An ack that had not crossed when its site was lost never does.
        let lost = |ack: &Confirmed<'_>| self.losses.get(ack.site).copied().unwrap_or(usize::MAX);
        let binds = |ack: &&Confirmed<'_>| {
            ack.client == client
                || (ack.site == site && ack.step < opened)
                || self.crossings.iter().any(|crossed| (ack.step..opened.min(lost(ack))).contains(crossed))
        };
        if let Some(ack) = self.confirmed.get(&(subscription, label)).into_iter().flatten().find(binds) {
            let acked = format!("consumer {} of {subscription} acked {label} at {}", ack.client, ack.site);
            findings
                .add(Rule::AckedStaysAcked, format!("{acked}, and then consumer {client} got it at {site}"));
        }
    }

    fn in_turn(&mut self, client: u32, label: Label, seen: &Sighting, at: Duration, findings: &mut Findings) {
        let (facts, partition) = (self.facts, seen.partition);
        let ((site, subscription), send) = (facts.consumers[&client], &facts.sends[&label]);
        let kind = facts.subscriptions[subscription];
        let waits = matches!(kind, SubscriptionType::Shared | SubscriptionType::KeyShared);
        if let Some(due) = send.due.filter(|due| waits && at < *due) {
            findings.add(Rule::NeverEarly, format!("{subscription} got {label} {:?} early", due - at));
        }
        let key = match kind {
            SubscriptionType::Shared => return,
            SubscriptionType::KeyShared if send.key.is_none() || send.due.is_some() => return,
            SubscriptionType::KeyShared => send.key,
            _ => None,
        };
        let consumer = self.consumers.entry(client).or_default();
        let judged = consumer.judged.entry((partition, key)).or_default();
        let unjudged = (*judged).min(seen.offset)..seen.offset;
        *judged = seen.offset.max(*judged);
        for earlier in facts.logs[&(site, partition)].range(unjudged).map(|(_, held)| held.label) {
            let before = &facts.sends[&earlier];
            if (key.is_none() || before.key == key)
                && before.due.is_none()
                && !facts.may_be_superseded(site, earlier)
                && !consumer.got.contains(&earlier)
                && !self.tried.contains(&(subscription, earlier))
            {
                let got =
                    format!("consumer {client} of {subscription} got {label} at offset {}", seen.offset);
                findings
                    .add(Rule::DeliveredInOrder, format!("{got} ahead of {earlier}, which nobody had acked"));
            }
        }
    }

    /// The last consumer acks all that it gets, so nothing that was there when it began may be left unacked.
    fn leftovers(&self, findings: &mut Findings) {
        let facts = self.facts;
        for subscription in facts.subscriptions.keys() {
            let is_last = |(client, consumer): &(&u32, &Consumer)| {
                consumer.last && facts.consumers[client].1 == *subscription
            };
            let Some((client, last)) = self.consumers.iter().find(is_last) else {
                findings.add(Rule::Progress, format!("nobody took what was left of {subscription}"));
                continue;
            };
            let site = facts.consumers[client].0;
            let logs = facts.logs.iter().filter(|((at, _), _)| *at == site);
            let seen = logs.flat_map(|(_, log)| log.values()).filter(|held| held.step < last.opened);
            let promised = facts.sends.iter().filter(|(_, send)| facts.is_promised(send));
            let owed: BTreeSet<_> =
                seen.map(|held| held.label).chain(promised.map(|(label, _)| *label)).collect();
            for label in owed.into_iter().filter(|label| !facts.may_be_superseded(site, *label)) {
                if !last.got.contains(&label) && !self.tried.contains(&(subscription, label)) {
                    findings.add(
                        Rule::UnackedIsDelivered,
                        format!("{subscription} never acked {label}, and lost it"),
                    );
                }
            }
        }
    }
}
