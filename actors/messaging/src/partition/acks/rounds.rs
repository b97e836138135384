//! Rounds of replicated acks: register, merge, translate, move the cursors, answer.
//!
//! Rounds run one at a time, and a seek or another region changes a generation only as a round merges. So a cursor is
//! never given what belongs to another generation, and whatever comes during a round shares the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_catalog::Ended;
use geminga_entry::Entry;
use geminga_log::{Frontier, IdSet, OffsetSet};
use geminga_protocol::{Result, SubscriptionName, Timestamp};

use super::{Outboxes, Translation, commits, generations, switchovers};
use crate::partition::context::Context;
use crate::partition::holds::{Holder, Holds};
use crate::partition::pending::Pending;
use crate::partition::{
    AckRequest, Answer, CursorUpdate, Effect, Job, Notice, Seek, SubscriptionEffect, Token,
};
use crate::state::{AckChange, AckUpdate, Cause, Change, Generation, ReplicatedAcks, SubscriptionId};

/// A caller of a round, which may have nothing to ask but to wait for its end.
struct Input {
    request: Option<AckRequest>,
    then: Pending,
}

enum Stage {
    Idle,
    /// The catalog is taking in the subscriptions that other regions have made or deleted.
    Registering(Vec<Input>),
    /// The log is being read, and then the cursors are moved.
    Merged(Round),
}

struct Round {
    waiters: Vec<Pending>,
    /// The subscriptions whose cursors it brings up to date.
    behind: BTreeSet<SubscriptionName>,
    /// How far the log had got with each origin when the round merged.
    origins: Arc<Frontier>,
    /// What was acked elsewhere among the entries that came since. A seek must not undo that.
    arrived: BTreeMap<SubscriptionId, OffsetSet>,
    /// The subscriptions that have been told to move.
    moved: Vec<SubscriptionId>,
}

pub(in crate::partition) struct Rounds {
    stage: Stage,
    /// What waits for the next round. Each is a request in progress, which its connection bounds.
    queued: Vec<Input>,
    /// The subscriptions whose cursors the next round has to bring up to date.
    behind: BTreeSet<SubscriptionName>,
    /// Whether the last round failed, so that only a request or the upkeep starts the next.
    has_failed: bool,
    /// When another region last had something new to say of a group.
    pub group_news: Option<Timestamp>,
}

impl Rounds {
    pub fn new() -> Self {
        Self {
            stage: Stage::Idle,
            queued: Vec::new(),
            behind: BTreeSet::new(),
            has_failed: false,
            group_news: None,
        }
    }

    pub fn hold(&self, holds: &mut Holds) {
        holds.keep_loaded_if(Holder::Acks, !matches!(self.stage, Stage::Idle) || !self.behind.is_empty());
    }

    /// Has the next round bring a subscription's cursor up to date.
    pub fn catch_up(&mut self, name: SubscriptionName) {
        self.behind.insert(name);
    }

    /// Whether a subscription's cursor waits for the next round.
    pub fn is_behind(&self, name: &SubscriptionName) -> bool {
        self.behind.contains(name)
    }

    /// Finds what a partition that has just loaded had left to do.
    pub fn catch_up_waiting(&mut self, cx: &Context) {
        let waiting = cx.state().replicated_acks.iter().filter(|(_, known)| known.is_waiting());
        self.behind.extend(waiting.map(|(name, _)| name.clone()));
    }

    pub fn forget_failure(&mut self) {
        self.has_failed = false;
    }

    pub fn request(&mut self, token: Token, mut request: AckRequest, cx: &Context) {
        if let AckRequest::Merge { updates, .. } = &mut request {
            updates.retain(|update| !switchovers::is_local(&update.subscription, &update.generation, cx));
        }
        let then = match request {
            AckRequest::Merge { .. } => Pending::Confirm(token, Answer::Done),
            AckRequest::Seek(..) | AckRequest::Reset { .. } => Pending::ConfirmSeek(token),
        };
        self.queued.push(Input { request: Some(request), then });
    }

    /// Goes on once a subscription's cursor has all that other regions have said so far.
    pub fn after_caught_up(&mut self, name: &SubscriptionName, then: Pending, cx: &mut Context) {
        let is_in_this_round = matches!(&self.stage, Stage::Merged(round) if round.behind.contains(name));
        if is_in_this_round || self.behind.contains(name) {
            self.queued.push(Input { request: None, then });
        } else {
            cx.resume([then], &Ok(()));
        }
    }

    /// Tells subscriptions which of some committed entries are done already. It comes before they can be read.
    pub fn note_arrivals(&mut self, entries: &[Arc<Entry>], cx: &mut Context) {
        let state = cx.state();
        let mut found = Vec::new();
        for (id, _) in cx.unsettled().waiting.iter().flat_map(|name| state.subscriptions.named(name)) {
            let Some((name, known)) = state.replicated(id).filter(|(_, known)| known.is_waiting()) else {
                continue;
            };
            let done = known.done_among(entries);
            if !done.is_empty() {
                self.behind.insert(name.clone());
                // A group has no actor. Its position is given only after the round that this starts.
                if !state.is_group(id) {
                    found.push((id, done));
                }
            }
        }
        for (id, done) in found {
            if let Stage::Merged(round) = &mut self.stage {
                *round.arrived.entry(id).or_default() |= &done;
            }
            cx.tell_subscriptions(SubscriptionEffect::AckedElsewhere(id, done));
        }
    }

    /// Starts a round if one is due.
    pub fn advance(&mut self, outboxes: &mut Outboxes, cx: &mut Context) {
        let has_own_work = !self.has_failed && (!self.behind.is_empty() || outboxes.has_untranslated());
        if !matches!(self.stage, Stage::Idle) || (self.queued.is_empty() && !has_own_work) {
            return;
        }
        let inputs = std::mem::take(&mut self.queued);
        let mut unregistered = BTreeMap::<SubscriptionName, Generation>::new();
        for input in &inputs {
            let Some(AckRequest::Merge { updates, .. }) = &input.request else { continue };
            for update in updates.iter().filter(|update| is_made_or_deleted(update, cx)) {
                let newest = unregistered.entry(update.subscription.clone()).or_default();
                *newest = update.generation.clone().max(newest.clone());
            }
        }
        self.stage = Stage::Registering(inputs);
        if unregistered.is_empty() {
            self.merge(&Ok(BTreeMap::new()), outboxes, cx);
        } else {
            cx.start(Job::Register(unregistered));
        }
    }

    /// Takes the requests in. `registered` has, for the names that the catalog was told of, the deletions that it knows.
    pub fn merge(
        &mut self,
        registered: &Result<BTreeMap<SubscriptionName, Ended>>,
        outboxes: &mut Outboxes,
        cx: &mut Context,
    ) {
        let Stage::Registering(inputs) = std::mem::replace(&mut self.stage, Stage::Idle) else {
            panic!("a round merged that had not begun")
        };
        let mut waiters = Vec::new();
        for Input { request, then } in inputs {
            match request.map_or(Ok(()), |request| self.take_in(request, registered, outboxes, cx)) {
                Ok(()) => waiters.push(then),
                refused => cx.resume([then], &refused),
            }
        }
        let round = Round {
            waiters,
            behind: std::mem::take(&mut self.behind),
            origins: cx.log().origins.clone(),
            arrived: BTreeMap::new(),
            moved: Vec::new(),
        };
        let translations = plan(&round.behind, outboxes.begin_translating(), cx);
        cx.start(Job::Translate(translations));
        self.stage = Stage::Merged(round);
    }

    fn take_in(
        &mut self,
        request: AckRequest,
        registered: &Result<BTreeMap<SubscriptionName, Ended>>,
        outboxes: &mut Outboxes,
        cx: &mut Context,
    ) -> Result<()> {
        match request {
            AckRequest::Merge { from, updates } => {
                if let Err(error) = registered
                    && updates.iter().any(|update| is_made_or_deleted(update, cx))
                {
                    return Err(error.clone());
                }
                for update in updates {
                    let ended = registered.as_ref().ok().and_then(|ended| ended.get(&update.subscription));
                    self.merge_update(&from, update, ended.copied().unwrap_or_default(), outboxes, cx);
                }
            }
            AckRequest::Seek(id, offset) => {
                if let Some((name, known)) = cx.state().replicated(id) {
                    let name = name.clone();
                    let generation = generations::next(&known.generation, Cause::Seek, cx);
                    outboxes.record(&name, AckChange::Began(generation, Some(offset)), None, cx);
                    self.behind.insert(name);
                }
            }
            AckRequest::Reset { group, commit, undone_from, is_by_member } => {
                if let Some(name) = commits::reset(group, commit, &undone_from, is_by_member, outboxes, cx) {
                    self.behind.remove(&name);
                }
            }
        }
        Ok(())
    }

    fn merge_update(
        &mut self,
        from: &str,
        mut update: AckUpdate,
        ended: Ended,
        outboxes: &mut Outboxes,
        cx: &mut Context,
    ) {
        let name = update.subscription.clone();
        let mut from = Some(from);
        if update.generation.deletions < ended.deletions {
            // It was deleted here before this partition had heard of it, so the tombstone is owed to the sender too.
            let generation = Generation::tombstone(ended);
            update = AckUpdate { generation, start: None, acked: IdSet::default(), ..update };
            from = None;
        }
        if switchovers::refuse_switchover(&update, outboxes, cx) {
            return;
        }
        let is_group = update.generation.is_of_consumer_group();
        let news = ReplicatedAcks::news(cx.state().replicated_acks.get(&name).map(Box::as_ref), update);
        if news.is_empty() {
            return;
        }
        if is_group {
            self.group_news = Some(cx.now());
        }
        for change in news {
            outboxes.record(&name, change, from, cx);
        }
        self.behind.insert(name);
    }

    /// Owes the acks made here to the remote regions, and has the cursors take in theirs.
    pub fn translated(
        &mut self,
        translations: Result<Vec<Translation>>,
        outboxes: &mut Outboxes,
        cx: &mut Context,
    ) {
        let translations = match translations {
            Ok(translations) => translations,
            Err(error) => return self.finish(Err(error), outboxes, cx),
        };
        let Stage::Merged(round) = &mut self.stage else { panic!("acks were translated outside a round") };
        let mut updates = Vec::new();
        for translation in translations {
            let Translation {
                subscription: id,
                local_offsets,
                local_ids,
                remote_offsets,
                floor,
                seek,
                passed,
                ..
            } = translation;
            // The subscription may have been deleted meanwhile.
            let Some(name) = cx.state().replicated(id).map(|(name, _)| name.clone()) else { continue };
            if let Some((_, passed)) = passed {
                commits::raise_start(id, passed, outboxes, cx);
            }
            if !local_offsets.is_empty() {
                outboxes.record(&name, AckChange::Translated(local_offsets, local_ids), None, cx);
            }
            if !round.behind.contains(&name) {
                continue;
            }
            let mut done = remote_offsets;
            done |= &round.arrived.remove(&id).unwrap_or_default();
            if cx.state().is_group(id) {
                commits::apply(id, done, cx);
            } else {
                let seek = seek.map(|stamp| Seek { offset: floor, stamp });
                updates.push(CursorUpdate { subscription: id, seek, done });
            }
            round.moved.push(id);
        }
        outboxes.end_translating();
        cx.tell_subscriptions(SubscriptionEffect::Move(updates));
    }

    /// Ends the round, once the cursors have moved or something has failed.
    pub fn finish(&mut self, outcome: Result<()>, outboxes: &mut Outboxes, cx: &mut Context) {
        let Stage::Merged(round) = std::mem::replace(&mut self.stage, Stage::Idle) else {
            panic!("a round ended that had not merged")
        };
        self.has_failed = outcome.is_err();
        if let Err(error) = &outcome {
            cx.emit(Effect::Notice(Notice::AcksPostponed(error.clone())));
            self.behind.extend(round.behind);
            outboxes.postpone_translating();
        } else {
            for id in round.moved {
                if let Some((name, _)) = cx.state().replicated(id) {
                    let applied = AckChange::Applied(Frontier::clone(&round.origins));
                    cx.record(Change::Acks(name.clone(), Some(applied)));
                }
            }
        }
        cx.resume(round.waiters, &outcome);
    }
}

/// Whether an update tells of a creation or a deletion that the partition has not heard of.
fn is_made_or_deleted(update: &AckUpdate, cx: &Context) -> bool {
    let existence = |generation: &Generation| (generation.deletions, generation.alive);
    let known = cx.state().replicated_acks.get(&update.subscription).map(Box::as_ref);
    known.is_none_or(|known| existence(&known.generation) < existence(&update.generation))
}

/// What a round has to look up: for the subscriptions that are `behind`, and for all if it takes the acks made here.
fn plan(behind: &BTreeSet<SubscriptionName>, takes_local: bool, cx: &Context) -> Vec<Translation> {
    let (state, log) = (cx.state(), cx.log());
    let mut translations = Vec::new();
    let none = BTreeSet::new();
    let names = behind.union(if takes_local { &cx.unsettled().untranslated } else { &none });
    for (id, subscription) in names.flat_map(|name| state.subscriptions.named(name)) {
        let Some((name, known)) = state.replicated(id) else { continue };
        let is_group = subscription.group.is_some();
        let mut translation = Translation::new(id, subscription, known, log);
        if takes_local {
            translation.add_local(known, is_group, log);
        }
        if behind.contains(name) {
            translation.add_remote(known, log);
        }
        if behind.contains(name) || !translation.local_offsets.is_empty() {
            translations.push(translation);
        }
    }
    translations
}
