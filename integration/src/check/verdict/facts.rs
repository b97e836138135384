//! A history, indexed: what became of each send, and what each site was seen to hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use geminga_client::{MessageId, Offset, SubscriptionType};

use super::{Findings, Rule};
use crate::check::{Event, History, Label, Outcome, Reading, Sighting};

/// Every try at sending one message.
#[derive(Default)]
pub struct Send<'a> {
    pub key: Option<u32>,
    pub due: Option<Duration>,
    pub tombstone: bool,
    /// Where it was sent, once a try has ended.
    pub site: &'a str,
    /// The tries that were not refused, whether or not they ended.
    pub unrefused: u32,
    pub confirmed_at: BTreeSet<&'a str>,
    pub spread: bool,
    pub receipts: Vec<Receipt<'a>>,
}

/// Where a producer was told that its message is.
pub struct Receipt<'a> {
    pub site: &'a str,
    pub id: Option<&'a MessageId>,
    pub partition: u32,
    pub offset: Offset,
}

/// What a member of a Kafka group was assigned.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim<'a> {
    pub site: &'a str,
    pub group: &'a str,
    pub partition: u32,
}

impl fmt::Display for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in partition {} at {}", self.group, self.partition, self.site)
    }
}

/// The first sighting at an offset.
#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub label: Label,
    /// From the first sighting that had one.
    pub id: Option<&'a MessageId>,
    /// Its place in the history.
    pub step: usize,
}

/// One partition at one site, pieced together from all who looked.
pub type Log<'a> = BTreeMap<Offset, Held<'a>>;

pub struct Read<'a> {
    pub site: &'a str,
    pub reading: Reading,
    pub seen: Vec<&'a Sighting>,
    pub has_caught_up: bool,
}

impl Read<'_> {
    pub fn has_whole_table(&self) -> bool {
        self.has_caught_up || self.reading == Reading::Compacted
    }
}

#[derive(Default)]
pub struct Facts<'a> {
    pub queue: bool,
    pub superseding: bool,
    /// What each site's log had in the end.
    pub remaining: BTreeSet<(&'a str, Label)>,
    pub sends: BTreeMap<Label, Send<'a>>,
    pub logs: BTreeMap<(&'a str, u32), Log<'a>>,
    pub reads: BTreeMap<u32, Read<'a>>,
    /// Each consumer's site and subscription.
    pub consumers: BTreeMap<u32, (&'a str, &'a str)>,
    pub claims: BTreeMap<u32, Claim<'a>>,
    pub subscriptions: BTreeMap<&'a str, SubscriptionType>,
    /// What each subscription tried to ack, whether or not that was confirmed.
    pub acks_tried: BTreeSet<(&'a str, Label)>,
    pub exclusive: BTreeSet<u32>,
    pub lost_sites: BTreeSet<&'a str>,
}

impl<'a> Facts<'a> {
    pub fn gather(history: &'a History, findings: &mut Findings) -> Self {
        let mut facts = Self::default();
        for (step, event) in history.0.iter().enumerate() {
            facts.note(step, event, findings);
        }
        // The regions of a namespace with a home are one site, and each compacts in its own time.
        for read in facts.reads.values().filter(|read| read.reading == Reading::Final) {
            let labels = BTreeSet::from_iter(read.seen.iter().filter_map(|seen| seen.label));
            facts.remaining.retain(|(site, label)| *site != read.site || labels.contains(label));
        }
        facts
    }

    pub fn final_reads(&self) -> impl Iterator<Item = &Read<'a>> {
        self.reads.values().filter(|read| read.reading == Reading::Final)
    }

    /// Whether the promise of a confirmation outlived the sites that were lost.
    pub fn is_promised(&self, send: &Send<'_>) -> bool {
        send.spread || send.confirmed_at.iter().any(|site| !self.lost_sites.contains(site))
    }

    /// The messages that must outlast the run, unless the topic is free to drop them, and by which rule.
    pub fn owed(&self) -> BTreeMap<Label, Rule> {
        let surviving = self.logs.iter().filter(|((site, _), _)| !self.lost_sites.contains(site));
        let seen = surviving.flat_map(|(_, log)| log.values()).map(|held| (held.label, Rule::SeenIsKept));
        let promised = self.sends.iter().filter(|(_, send)| self.is_promised(send));
        seen.chain(promised.map(|(label, _)| (*label, Rule::Kept))).collect()
    }

    /// Whether the topic was free to drop a message at a site.
    pub fn may_be_trimmed(&self, site: &str, label: Label) -> bool {
        self.may_be_superseded(site, label)
            || (self.queue && self.subscriptions.keys().all(|name| self.acks_tried.contains(&(name, label))))
    }

    /// Whether compaction took a message from a site's log. If it should not have, the rules of the table say so.
    pub fn may_be_superseded(&self, site: &str, label: Label) -> bool {
        self.superseding && !self.remaining.contains(&(site, label))
    }

    fn note(&mut self, step: usize, event: &'a Event, findings: &mut Findings) {
        match event {
            Event::Queue => self.queue = true,
            Event::Superseding => self.superseding = true,
            Event::Subscribed { subscription, kind } => _ = self.subscriptions.insert(subscription, *kind),
            Event::Exclusive { producer } => _ = self.exclusive.insert(*producer),
            Event::SiteLost { site } => _ = self.lost_sites.insert(site),
            &Event::Sending { label, key, due, tombstone } => {
                let send = self.sends.entry(label).or_insert(Send { key, due, tombstone, ..Send::default() });
                send.unrefused += 1;
            }
            Event::Sent { label, site, outcome, spread } => {
                let send = self.sends.entry(*label).or_default();
                send.site = site;
                match outcome {
                    Outcome::Refused(_) => return send.unrefused = send.unrefused.saturating_sub(1),
                    Outcome::Unknown(_) => return,
                    Outcome::Stored(id, offset) => send.receipts.push(Receipt {
                        site,
                        id: Some(id),
                        partition: id.partition,
                        offset: *offset,
                    }),
                    &Outcome::Placed { partition, offset } => {
                        send.receipts.push(Receipt { site, id: None, partition, offset })
                    }
                    Outcome::Duplicate => {}
                }
                send.confirmed_at.insert(site);
                send.spread |= spread;
            }
            Event::ReaderOpening { client, site, reading } => {
                self.reads.insert(
                    *client,
                    Read { site, reading: *reading, seen: Vec::new(), has_caught_up: false },
                );
            }
            Event::Read { client, seen } => {
                let read = self.reads.get_mut(client).expect("a reader is opened before it reads");
                read.seen.push(seen);
                let site = read.site;
                if read.reading == Reading::Final {
                    self.remaining.extend(seen.label.map(|label| (site, label)));
                }
                self.sight(step, site, seen, findings);
            }
            Event::CaughtUp { client } => {
                self.reads.get_mut(client).expect("a reader is opened before it reads").has_caught_up = true;
            }
            Event::ConsumerOpening { client, site, subscription, .. } => {
                self.consumers.insert(*client, (site, subscription));
            }
            Event::Delivered { client, seen, .. } => {
                self.sight(step, self.consumers[client].0, seen, findings)
            }
            Event::Acking { client, label } | Event::PerhapsAcking { client, label } => {
                self.acks_tried.insert((self.consumers[client].1, *label));
            }
            Event::Assigned { client, site, group, partition } => {
                self.claims.insert(*client, Claim { site, group, partition: *partition });
            }
            Event::Fetched { client, seen } => self.sight(step, self.claims[client].site, seen, findings),
            Event::AcksConfirmed { .. }
            | Event::AcksCrossed
            | Event::Resumed { .. }
            | Event::OutOfRange { .. }
            | Event::Committing { .. }
            | Event::Committed { .. }
            | Event::GroupDraining { .. }
            | Event::Bank(_)
            | Event::Stalled(_) => {}
        }
    }

    fn sight(&mut self, step: usize, site: &'a str, seen: &'a Sighting, findings: &mut Findings) {
        let Some(label) = seen.label.filter(|label| self.sends.contains_key(label)) else {
            return findings.add(Rule::Genuine, format!("{site} served {seen}, which nobody sent"));
        };
        let (log, id) = (self.logs.entry((site, seen.partition)).or_default(), seen.id.as_ref());
        let first = log.entry(seen.offset).or_insert(Held { label, id, step });
        if first.label != label {
            findings
                .add(Rule::ReadersAgree, format!("{seen} at {site} was {} and then {label}", first.label));
        } else if let Some(id) = id
            && let was = *first.id.get_or_insert(id)
            && was != id
        {
            findings.add(Rule::ReadersAgree, format!("{seen} at {site} was {was} and then {id}"));
        }
    }
}
