//! Replicated subscriptions: acks made here go to followers as claims, and theirs move the cursors here.
//!
//! Whatever is new in a claim is passed on to the other followers, so an ack that reached any region reaches all.

mod groups;
mod outbox;
mod round;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_catalog::{Ended, Registration};
use geminga_entry::Entry;
use geminga_protocol::admin::Commit;
use geminga_protocol::{Offset, Result, SubscriptionName, Timestamp};
use geminga_runtime::{Credit, Reply};

use self::outbox::Outbox;
use self::round::{Input, Request, Round, Step};
use super::{Cx, Partition};
use crate::ids::{Frontier, IdSet};
use crate::log::{Log, Translator};
use crate::offsets::OffsetSet;
use crate::state::{
    Change, Claim, ClaimChange, Claimed, CursorChange, Generation, State, SubscriptionId, SubscriptionState,
};
use crate::subscription::SubscriptionMsg;

/// The most of a subscription's claims that stay, after their messages have gone, for a follower that is restored
/// from a backup that has those messages.
const KEPT_BYTES: usize = 64 << 10;
/// The same while a follower is absent, and may return.
const KEPT_FOR_ABSENT_BYTES: usize = 1 << 20;

/// Claims for a follower and the number that confirms them. A claim's start lacks what is below its offset.
/// Last come the ids that are deleted, if the follower may lack some.
pub(crate) type Taken = (u64, Vec<(Claim, Offset)>, Option<IdSet>);

/// Who takes a follower's claims.
#[derive(Clone)]
pub(crate) struct Feed {
    pub follower: String,
    pub life: Option<u64>,
    /// Only the highest counts. A task that has been told to stop may still send a message.
    pub number: u64,
}

pub(crate) enum ClaimsMsg {
    /// A follower's claims. The answer comes once they are durable, and the cursors have them.
    Merge(String, Vec<Claim>, Credit, Reply<Result<()>>),
    Seek(SubscriptionId, Offset, Reply<Result<()>>),
    /// Begins a generation of a group with a commit, given from where on the claims are undone.
    Reset(SubscriptionId, Commit, Frontier, Reply<Result<()>>),
    /// Whatever a follower has not confirmed is lost. If it is in another life, so is the rest.
    Restart(Feed),
    /// Answers once there are claims for a follower.
    Take(Feed, Reply<Result<Taken>>),
    Confirm(Feed, u64),
    /// A follower may have lost claims that it had confirmed. The answer comes once it is durable that it lacks them.
    Resend(String, Reply<Result<()>>),
    Generations(Reply<Result<BTreeMap<SubscriptionName, Generation>>>),
    Step(Box<Step>),
}

#[derive(Default)]
pub(super) struct Claims {
    outboxes: BTreeMap<String, Outbox>,
    takers: BTreeMap<String, Reply<Result<Taken>>>,
    /// What waits for the next round. Each is a request in progress, which its connection bounds.
    inputs: Vec<Input>,
    /// The subscriptions whose cursors the next round has to bring up to their claims.
    behind: BTreeSet<SubscriptionName>,
    /// Since when there have been acks for the next round to translate.
    acked_since: Option<Timestamp>,
    round: Option<Round>,
    /// Whether the last round failed, so that only a request or the upkeep starts the next.
    failed: bool,
    translator: Option<Translator>,
    /// Where the oldest ledger started when that was last looked at.
    oldest: Offset,
    /// What was gone from the log at a time. Claims on it go once the followers have all from before then.
    gone: Option<(Frontier, Timestamp)>,
    /// When another region last had something new to say of a group.
    pub group_news: Option<Timestamp>,
}

impl Claims {
    pub fn is_quiet(&self) -> bool {
        self.round.is_none() && self.behind.is_empty() && self.lacked_since().is_none()
    }

    fn untranslated_since(&self) -> Option<Timestamp> {
        self.round.as_ref().and_then(|round| round.acked_since).or(self.acked_since)
    }

    fn lacked_since(&self) -> Option<Timestamp> {
        self.outboxes.values().filter_map(Outbox::since).chain(self.untranslated_since()).min()
    }
}

/// Has a follower sent all that it may lack.
fn owe_all(outbox: &mut Outbox, state: &State, log: &Log, since: Timestamp) {
    state.claims.keys().for_each(|name| outbox.add(name, None, since));
    if !log.index.read().marks.deleted.is_empty() {
        outbox.add_deletions(since);
    }
}

impl Partition {
    pub(super) fn handle_claims(&mut self, message: ClaimsMsg, cx: &mut Cx) {
        let (claims, now) = (&mut self.claims, self.shared.env.clock.now());
        match message {
            ClaimsMsg::Merge(from, new, credit, reply) => {
                claims.inputs.push(Input::merge(from, new, credit, reply))
            }
            ClaimsMsg::Seek(id, offset, reply) => {
                claims.inputs.push(Input::seek(Request::Seek(id, offset), reply))
            }
            ClaimsMsg::Reset(id, commit, undone, reply) => {
                claims.inputs.push(Input::seek(Request::Reset(id, commit, undone), reply))
            }
            ClaimsMsg::Restart(feed) | ClaimsMsg::Take(feed, _) | ClaimsMsg::Confirm(feed, _)
                if claims.outboxes.get(&feed.follower).is_none_or(|outbox| outbox.feed > feed.number) => {}
            ClaimsMsg::Restart(Feed { follower, life, number }) => {
                claims.takers.remove(&follower);
                if let Some(outbox) = claims.outboxes.get_mut(&follower) {
                    outbox.feed = number;
                    outbox.recall();
                    if std::mem::replace(&mut outbox.life, life) != life {
                        owe_all(outbox, &self.state, &self.log, now);
                    }
                }
            }
            ClaimsMsg::Take(feed, reply) => drop(claims.takers.insert(feed.follower, reply)),
            ClaimsMsg::Confirm(feed, number) => {
                claims.outboxes.entry(feed.follower).and_modify(|outbox| outbox.confirm(number));
            }
            ClaimsMsg::Resend(follower, reply) => {
                if let Some(outbox) = claims.outboxes.get_mut(&follower) {
                    owe_all(outbox, &self.state, &self.log, now);
                }
                self.show_claims_lag();
                self.record_followers(cx);
                self.record([], Some(Box::new(move |durable| drop(reply.send(durable)))), cx);
            }
            ClaimsMsg::Generations(reply) => {
                let known =
                    self.state.claims.iter().map(|(name, known)| (name.clone(), known.generation.clone()));
                drop(reply.send(Ok(known.collect())));
            }
            ClaimsMsg::Step(step) => self.step(*step, cx),
        }
        self.advance_claims(cx);
    }

    /// Starts a round if one is due, and hands out what the followers wait for.
    pub(super) fn advance_claims(&mut self, cx: &mut Cx) {
        self.start_round(cx);
        self.show_claims_lag();
        for (follower, reply) in std::mem::take(&mut self.claims.takers) {
            let Some(outbox) = self.claims.outboxes.get_mut(&follower) else { continue };
            let Some((number, unsent, lacks_deletions)) = outbox.take() else {
                self.claims.takers.insert(follower, reply);
                continue;
            };
            let claim = |(subscription, acked): (SubscriptionName, Option<IdSet>)| {
                let known = self.state.claims.get(&subscription)?;
                let start = known.start.clone().filter(|_| acked.is_none());
                let (generation, acked) =
                    (known.generation.clone(), acked.unwrap_or_else(|| known.acked.clone()));
                Some((Claim { subscription, generation, start, acked }, known.start_offset))
            };
            let deleted = lacks_deletions.then(|| self.handle.deleted()).filter(|ids| !ids.is_empty());
            let taken = (number, unsent.into_iter().filter_map(claim).collect(), deleted);
            // A generation that a crash took back could be begun again with another start.
            self.record([], Some(Box::new(move |durable| drop(reply.send(durable.map(|()| taken))))), cx);
        }
    }

    fn show_claims_lag(&self) {
        self.handle.0.followers.send_if_modified(|followers| {
            for (progress, outbox) in followers.values_mut().zip(self.claims.outboxes.values()) {
                progress.claims_since =
                    outbox.since().into_iter().chain(self.claims.untranslated_since()).min();
                progress.life = outbox.life;
            }
            false
        });
    }

    /// Gives each follower an outbox. A partition that has just loaded also finds what it had left to do.
    pub(super) fn follow_with_claims(&mut self, names: &[String]) {
        let (claims, state, now) = (&mut self.claims, &self.state, self.shared.env.clock.now());
        claims.outboxes.retain(|name, _| names.contains(name));
        for name in names {
            claims.outboxes.entry(name.clone()).or_insert_with(|| {
                let (mut outbox, stored) = (Outbox::default(), state.followers.get(name));
                outbox.life = stored.and_then(|stored| stored.life);
                if let Some(since) = stored.map_or(Some(now), |stored| stored.claims_since) {
                    owe_all(&mut outbox, state, &self.log, since);
                }
                outbox
            });
        }
        let any_acked = (!names.is_empty() || state.was_ever_followed())
            && state.claims.values().any(|known| !known.unclaimed.is_empty());
        claims.acked_since = any_acked.then(|| claims.acked_since.unwrap_or(now));
        if !self.ready {
            let waiting = state.claims.iter().filter(|(_, known)| known.is_waiting());
            claims.behind.extend(waiting.map(|(name, _)| name.clone()));
        }
    }

    /// Records steps, and owes them to every follower but the one that they came from.
    fn claim(&mut self, name: &SubscriptionName, changes: Vec<ClaimChange>, from: Option<&str>, cx: &mut Cx) {
        let since = self.claims.untranslated_since().unwrap_or(self.shared.env.clock.now());
        for (follower, outbox) in &mut self.claims.outboxes {
            for change in changes.iter().filter(|_| Some(follower.as_str()) != from) {
                match change {
                    ClaimChange::Began(..)
                    | ClaimChange::Started(_)
                    | ClaimChange::Passed(_)
                    | ClaimChange::Renewed(_) => outbox.add(name, None, since),
                    ClaimChange::Received(ids) | ClaimChange::Translated(_, ids) => {
                        outbox.add(name, Some(ids), since)
                    }
                    ClaimChange::Applied(_)
                    | ClaimChange::Pruned(_)
                    | ClaimChange::Committed(_)
                    | ClaimChange::OriginsForgotten(_) => {}
                }
            }
        }
        // That a follower lacks something must be durable no later than the thing itself.
        self.show_claims_lag();
        self.record_followers(cx);
        self.record(changes.into_iter().map(|change| Change::Claims(name.clone(), Some(change))), None, cx);
    }

    /// Owes the deleted ids to every follower but the one that they came from, before they are recorded.
    pub(super) fn owe_deletion(&mut self, from: Option<&str>, cx: &mut Cx) {
        let now = self.shared.env.clock.now();
        for (follower, outbox) in &mut self.claims.outboxes {
            if Some(follower.as_str()) != from {
                outbox.add_deletions(now);
            }
        }
        self.show_claims_lag();
        self.record_followers(cx);
    }

    /// Begins the claims on a replicated subscription that is about to be added.
    pub(super) fn begin_claims(
        &mut self,
        name: &SubscriptionName,
        new: &Registration,
        start: Offset,
        cx: &mut Cx,
    ) {
        let group = new.group.is_some();
        let generation = Generation { life: new.life, alive: true, group, ..Generation::default() };
        let known = self.state.claims.get(name).map(|known| &known.generation);
        if known.is_some_and(|known| known.alive && known.life == new.life && known.group == group) {
            self.claims.behind.insert(name.clone());
        } else {
            let began = ClaimChange::Began(generation, (!new.is_imported() && !group).then_some(start));
            self.claim(name, vec![began], None, cx);
        }
    }

    /// Begins the claims on a subscription that has had a cursor without them.
    pub(super) fn begin_replicating(
        &mut self,
        name: &SubscriptionName,
        registration: &Registration,
        cx: &mut Cx,
    ) {
        let id = SubscriptionId(registration.id);
        let Some(state) = self.state.subscriptions.get(&id).cloned() else { return };
        // Its floor is its start to the other regions, and what is done above that counts as acked just now.
        let above = state.cursor.floor()..state.cursor.done_end();
        let mut acked = OffsetSet::from(above.clone());
        acked -= &state.cursor.open_in(above);
        self.begin_claims(name, registration, state.cursor.floor(), cx);
        self.note_unclaimed();
        self.claim(name, vec![ClaimChange::Committed(acked)], None, cx);
        self.record([Change::Subscribed(id, SubscriptionState { replicated: true, ..state })], None, cx);
    }

    /// Drops the claims on a subscription that is about to leave this partition, and that lives on in others.
    pub(super) fn forget_claims(&mut self, id: SubscriptionId, cx: &mut Cx) {
        let forgotten = self.state.claimed(id).map(|(name, _)| Change::Claims(name.clone(), None));
        self.record(forgotten, None, cx);
    }

    /// Follows a subscription into the life that its registration has now.
    pub(super) fn renew_claims(&mut self, id: SubscriptionId, life: u64, cx: &mut Cx) {
        let Some((name, known)) = self.state.claimed(id) else { return };
        if known.generation.alive && known.generation.life < life {
            let name = name.clone();
            self.claim(&name, vec![ClaimChange::Renewed(life)], None, cx);
        }
    }

    /// Whether any region takes claims, or may come back for them.
    pub(super) fn keeps_claims(&self) -> bool {
        !self.claims.outboxes.is_empty() || self.state.was_ever_followed()
    }

    /// Ends the claims on a subscription that is about to be removed. `ended` is what the catalog has of its name.
    pub(super) fn end_claims(&mut self, id: SubscriptionId, ended: Ended, cx: &mut Cx) {
        let Some((name, known)) = self.state.claimed(id) else { return };
        let (name, known) = (name.clone(), known.generation.clone());
        let recorded = Some(ended).filter(|ended| ended.lives > known.life);
        if self.claims.outboxes.is_empty() && recorded.is_none() {
            self.record([Change::Claims(name, None)], None, cx);
        } else if known.alive {
            let now = Ended { lives: known.life.saturating_add(1), at: self.shared.env.clock.now() };
            let tombstone = Generation::tombstone(recorded.unwrap_or(now));
            self.claim(&name, vec![ClaimChange::Began(tombstone, None)], None, cx);
        }
    }

    /// Notes a cursor's changes, before they are recorded.
    pub(super) fn note_acks(&mut self, id: SubscriptionId, changes: &[CursorChange]) {
        let acks = changes.iter().any(|change| matches!(change, CursorChange::Acked(_)));
        if acks && self.state.claimed(id).is_some() {
            self.note_unclaimed();
        }
    }

    /// Has the next round translate what is about to be recorded.
    fn note_unclaimed(&mut self) {
        if self.keeps_claims() {
            self.claims.acked_since.get_or_insert(self.shared.env.clock.now());
            self.show_claims_lag();
        }
    }

    /// Tells subscriptions which of some committed entries are done already. It comes before they can be read.
    pub(super) fn apply_waiting_claims(&mut self, entries: &[Arc<Entry>]) {
        for id in self.state.subscriptions.keys().copied() {
            let Some((name, known)) = self.state.claimed(id).filter(|(_, known)| known.is_waiting()) else {
                continue;
            };
            let done = known.done_among(entries);
            if !done.is_empty() {
                self.claims.behind.insert(name.clone());
                // A group's position is given only after the round that this starts.
                let Some(address) = self.subscriptions.address(id) else { continue };
                self.claims.round.iter_mut().for_each(|round| *round.arrived.entry(id).or_default() |= &done);
                address.send(SubscriptionMsg::Claimed(None, done, None));
            }
        }
    }

    /// Tries again after a failure, and forgets the claims on messages that are gone.
    pub(super) fn tend_claims(&mut self, now: Timestamp, cx: &mut Cx) {
        let (claims, index) = (&mut self.claims, self.log.index.read());
        let oldest = index.segments.front().map_or(index.marks.end, |oldest| oldest.start);
        if claims.gone.is_none() && std::mem::replace(&mut claims.oldest, oldest) != oldest {
            claims.gone = Some((index.kept_from(), now));
        }
        drop(index);
        let lacked_since = claims.lacked_since();
        if let Some((kept, _)) = claims.gone.take_if(|(_, at)| lacked_since.is_none_or(|since| since > *at)) {
            let kept_bytes = if self.state.absent.is_empty() { KEPT_BYTES } else { KEPT_FOR_ABSENT_BYTES };
            let is_owed = |known: &Claimed| self.keeps_claims() && known.acked.bytes() <= kept_bytes;
            let stale = self
                .state
                .claims
                .iter()
                .filter(|(_, known)| known.acked.reaches_below(&kept) && !is_owed(known));
            let prune = |name: &SubscriptionName| {
                Change::Claims(name.clone(), Some(ClaimChange::Pruned(kept.clone())))
            };
            self.record(stale.map(|(name, _)| prune(name)).collect::<Vec<_>>(), None, cx);
        }
        self.claims.failed = false;
        self.advance_claims(cx);
    }
}
