//! What a partition owes its remote regions, apart from messages.

use std::collections::BTreeMap;

use geminga_log::{IdSet, moved};
use geminga_protocol::{SubscriptionName, Timestamp};

use super::outbox::Outbox;
use super::switchovers;
use crate::partition::context::Context;
use crate::partition::holds::{Holder, Holds};
use crate::partition::pending::Pending;
use crate::partition::{Answer, Feed, TakenAcks, Token};
use crate::state::{AckChange, AckUpdate, Change};

#[derive(Default)]
pub(in crate::partition) struct Outboxes {
    by_remote: BTreeMap<String, Outbox>,
    /// The replicators that wait for something to send.
    takers: BTreeMap<String, Token>,
    /// Since when there have been acks for the next round to translate.
    acked_since: Option<Timestamp>,
    /// The same for those that the running round is translating.
    translating_since: Option<Timestamp>,
    /// Whether a region has come to lack something since its progress was last recorded.
    is_newly_owed: bool,
}

impl Outboxes {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.by_remote.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.by_remote.is_empty()
    }

    /// Whether any region takes acks, or may come back for them.
    pub fn are_acks_kept(&self, cx: &Context) -> bool {
        !self.is_empty() || cx.state().has_had_remotes()
    }

    /// Gives each remote region an outbox. A partition that has just loaded also finds what it had left to send.
    pub fn adopt(&mut self, names: &[String], cx: &mut Context) {
        self.by_remote.retain(|name, _| names.contains(name));
        for (_, token) in self.takers.extract_if(.., |name, _| !names.contains(name)) {
            cx.answer(token, Err(moved()));
        }
        for name in names {
            self.by_remote.entry(name.clone()).or_insert_with(|| {
                let stored = cx.state().remotes.get(name);
                let mut outbox = Outbox::default();
                outbox.incarnation = stored.and_then(|stored| stored.incarnation);
                if let Some(since) = stored.map_or(Some(cx.now()), |stored| stored.acks_since) {
                    owe_all(&mut outbox, since, cx);
                }
                outbox
            });
        }
        if self.are_acks_kept(cx)
            && cx.state().replicated_acks.values().any(|acks| !acks.untranslated.is_empty())
        {
            self.note_untranslated(cx);
        } else {
            self.acked_since = None;
        }
    }

    /// Acks are translated by reading the log, so their messages stay until that is done.
    pub fn hold(&self, holds: &mut Holds, cx: &Context) {
        holds.keep_loaded_if(Holder::Acks, self.lacked_by_any().is_some());
        let oldest = cx.state().replicated_acks.values().filter_map(|acks| acks.untranslated.first()).min();
        if let Some(oldest) = oldest
            && self.are_acks_kept(cx)
        {
            holds.keep_from(Holder::Acks, oldest);
        }
    }

    /// Has the next round translate the acks that are being recorded.
    pub fn note_untranslated(&mut self, cx: &Context) {
        if self.are_acks_kept(cx) {
            self.acked_since.get_or_insert(cx.now());
        }
    }

    pub fn has_untranslated(&self) -> bool {
        self.acked_since.is_some()
    }

    /// Hands the untranslated acks to a round, and says whether there are any.
    pub fn begin_translating(&mut self) -> bool {
        self.translating_since = self.acked_since.take();
        self.translating_since.is_some()
    }

    pub fn end_translating(&mut self) {
        self.translating_since = None;
    }

    /// Takes back what a round has failed to translate.
    pub fn postpone_translating(&mut self) {
        self.acked_since = self.translating_since.take().or(self.acked_since);
    }

    fn untranslated_since(&self) -> Option<Timestamp> {
        self.translating_since.or(self.acked_since)
    }

    /// Since when a region has lacked something.
    pub fn lacked_by(&self, remote: &str) -> Option<Timestamp> {
        self.by_remote[remote].since().into_iter().chain(self.untranslated_since()).min()
    }

    pub fn lacked_by_any(&self) -> Option<Timestamp> {
        self.by_remote.values().filter_map(Outbox::since).chain(self.untranslated_since()).min()
    }

    /// The incarnation of a region that has all which is not in its outbox.
    pub fn incarnation_of(&self, remote: &str) -> Option<u64> {
        self.by_remote[remote].incarnation
    }

    pub fn take_newly_owed(&mut self) -> bool {
        std::mem::take(&mut self.is_newly_owed)
    }

    /// Records a step of a subscription's acks, and owes it to every region but the one that it came from.
    pub fn record(
        &mut self,
        name: &SubscriptionName,
        change: AckChange,
        from: Option<&str>,
        cx: &mut Context,
    ) {
        let since = self.untranslated_since().unwrap_or(cx.now());
        for outbox in self.all_but(from) {
            match &change {
                AckChange::Began(..)
                | AckChange::Continued(_)
                | AckChange::Started(_)
                | AckChange::Passed(_)
                | AckChange::Renewed(_) => {
                    outbox.add(name, None, since);
                }
                AckChange::Received(ids) | AckChange::Translated(_, ids) => {
                    outbox.add(name, Some(ids), since)
                }
                AckChange::Applied(_)
                | AckChange::Pruned(_)
                | AckChange::Committed(_)
                | AckChange::OriginsForgotten(_) => {}
            }
        }
        self.is_newly_owed = true;
        cx.record(Change::Acks(name.clone(), Some(change)));
    }

    /// Owes the deleted ids to every region but the one that they came from.
    pub fn owe_deletions(&mut self, from: Option<&str>, now: Timestamp) {
        for outbox in self.all_but(from) {
            outbox.add_deletions(now);
        }
        self.is_newly_owed = true;
    }

    pub fn has_unsent_deletions(&self) -> bool {
        self.by_remote.values().any(|outbox| outbox.lacks_deletions)
    }

    fn all_but(&mut self, excepted: Option<&str>) -> impl Iterator<Item = &mut Outbox> {
        let others = self.by_remote.iter_mut().filter(move |(name, _)| Some(name.as_str()) != excepted);
        others.map(|(_, outbox)| outbox)
    }

    /// Owes a region everything again.
    pub fn resend(&mut self, remote: &str, cx: &Context) {
        if let Some(outbox) = self.by_remote.get_mut(remote) {
            owe_all(outbox, cx.now(), cx);
        }
        self.is_newly_owed = true;
    }

    /// A feed's outbox, unless a newer feed has replaced it or its region has left the topic.
    fn of_feed(&mut self, feed: &Feed) -> Option<&mut Outbox> {
        self.by_remote.get_mut(&feed.remote).filter(|outbox| outbox.feed <= feed.number)
    }

    pub fn restart(&mut self, feed: &Feed, cx: &mut Context) {
        let Some(outbox) = self.of_feed(feed) else { return };
        outbox.feed = feed.number;
        outbox.recall();
        if outbox.incarnation != feed.incarnation {
            outbox.incarnation = feed.incarnation;
            owe_all(outbox, cx.now(), cx);
        }
        if let Some(token) = self.takers.remove(&feed.remote) {
            cx.answer(token, Err(moved()));
        }
    }

    pub fn take(&mut self, token: Token, feed: Feed, cx: &mut Context) {
        let refused = match self.of_feed(&feed) {
            Some(_) => self.takers.insert(feed.remote, token),
            None => Some(token),
        };
        if let Some(token) = refused {
            cx.answer(token, Err(moved()));
        }
    }

    pub fn confirm(&mut self, feed: &Feed, number: u64) {
        if let Some(outbox) = self.of_feed(feed) {
            outbox.confirm(number);
        }
    }

    /// Hands out what the replicators wait for.
    pub fn advance(&mut self, cx: &mut Context) {
        self.takers.retain(|remote, token| {
            let outbox = self.by_remote.get_mut(remote).expect("a taker leaves with its outbox");
            let Some((number, unsent, lacks_deletions)) = outbox.take() else { return true };
            let update = |(subscription, only): (SubscriptionName, Option<IdSet>)| {
                let known = cx.state().replicated_acks.get(&subscription)?;
                if switchovers::is_local(&subscription, &known.generation, cx) {
                    return None;
                }
                let (start, acked) = match only {
                    Some(acked) => (None, acked),
                    None => (known.start.clone(), known.acked.clone()),
                };
                let update = AckUpdate { subscription, generation: known.generation.clone(), start, acked };
                Some((update, known.start_offset))
            };
            let updates = unsent.into_iter().filter_map(update).collect();
            let deleted = &cx.log().deleted;
            let deleted = (lacks_deletions && !deleted.is_empty()).then(|| IdSet::clone(deleted));
            // A generation that a crash took back could be begun again with another start, so only what is durable
            // may leave.
            cx.after_durable(Pending::Answer(*token, Answer::Acks(TakenAcks { number, updates, deleted })));
            false
        });
    }
}

/// Has a region sent all that it may lack.
fn owe_all(outbox: &mut Outbox, since: Timestamp, cx: &Context) {
    for name in cx.state().replicated_acks.keys() {
        outbox.add(name, None, since);
    }
    if !cx.log().deleted.is_empty() {
        outbox.add_deletions(since);
    }
}
