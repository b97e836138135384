//! What every part of a partition works with: the durable state, the time, and the way out.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_log::{Index, Snapshot};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Origin, Result, Timestamp};
use geminga_runtime::Time;

use super::acks::Unsettled;
use super::home::Duty;
use super::pending::Pending;
use super::{Answer, Effect, Job, LedgerEffect, SubscriptionEffect, Token};
use crate::state::{Change, Durable, State};

/// What the journal's next record is to hold, and who waits for it.
#[derive(Debug, Default)]
pub(super) struct Unwritten {
    pub changes: Vec<Change>,
    pub wants_checkpoint: bool,
    /// Whether a record is due even if it is empty.
    pub wants_probe: bool,
    pub waiters: Vec<Pending>,
}

pub(super) struct Context {
    pub topic: Arc<Topic>,
    /// The origin of what is published here during this load.
    pub origin: Origin,
    pub duty: Duty,
    pub time: Time,
    /// As it will be once the journal has written what it has been given.
    durable: Durable,
    unsettled: Unsettled,
    pub unwritten: Unwritten,
    /// The steps whose wait is over, each with its outcome.
    due: VecDeque<(Pending, Result<()>)>,
    effects: VecDeque<Effect>,
    /// The last snapshot that readers were given, and the entries that were committed since.
    published: Arc<Snapshot>,
    unpublished: Vec<Arc<Entry>>,
}

impl Context {
    pub fn new(topic: Arc<Topic>, origin: Origin, duty: Duty, durable: Durable, time: Time) -> Self {
        Self {
            topic,
            origin,
            duty,
            time,
            published: durable.index.log().clone(),
            unsettled: Unsettled::of(&durable.state),
            durable,
            unwritten: Unwritten::default(),
            due: VecDeque::new(),
            effects: VecDeque::new(),
            unpublished: Vec::new(),
        }
    }

    pub fn policies(&self) -> &EffectivePolicies {
        &self.topic.policies
    }

    pub fn is_persistent(&self) -> bool {
        self.topic.name.is_persistent()
    }

    pub fn now(&self) -> Timestamp {
        self.time.now()
    }

    /// It changes only through [`Self::record`].
    pub fn state(&self) -> &State {
        &self.durable.state
    }

    pub fn unsettled(&self) -> &Unsettled {
        &self.unsettled
    }

    /// A copy of the state, in the smallest form that means the same.
    pub fn shrunk_state(&mut self) -> State {
        self.durable.state.shrink();
        self.durable.state.clone()
    }

    pub fn log(&self) -> &Snapshot {
        self.durable.index.log()
    }

    pub fn index(&self) -> &Index {
        &self.durable.index
    }

    /// For changes that the next checkpoint makes durable, or that the metadata store holds.
    pub fn index_mut(&mut self) -> &mut Index {
        &mut self.durable.index
    }

    /// Adds a committed entry to the log.
    pub fn commit(&mut self, entry: Arc<Entry>) {
        let region = self.duty.region_of_producers(&self.origin.region, &entry.envelope);
        self.durable.index.add(&entry, region);
        self.unpublished.push(entry);
    }

    /// Applies a change now, and has it written. All that one event changes goes into one record.
    pub fn record(&mut self, change: Change) {
        self.durable.apply(&change);
        self.unsettled.follow(&change, &self.durable.state);
        self.unwritten.changes.push(change);
    }

    /// Goes on once every change so far is in the state ledger.
    pub fn after_durable(&mut self, next: Pending) {
        self.unwritten.waiters.push(next);
    }

    /// Goes on once a new record has shown that no other broker has fenced the state ledger.
    pub fn after_probe(&mut self, next: Pending) {
        self.unwritten.wants_probe = true;
        self.after_durable(next);
    }

    pub fn after_checkpoint(&mut self, next: Pending) {
        self.unwritten.wants_checkpoint = true;
        self.after_durable(next);
    }

    /// Ends the wait of some steps. They run in this order, once the part that calls this is done.
    pub fn resume(&mut self, steps: impl IntoIterator<Item = Pending>, outcome: &Result<()>) {
        self.due.extend(steps.into_iter().map(|step| (step, outcome.clone())));
    }

    pub fn next_due(&mut self) -> Option<(Pending, Result<()>)> {
        self.due.pop_front()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Readers see every earlier change to the log before the effect takes place. So a producer that has its receipt
    /// can read its message, and no reader starts on a ledger that is being deleted.
    pub fn emit(&mut self, effect: Effect) {
        self.publish();
        self.effects.push_back(effect);
    }

    pub fn answer(&mut self, token: Token, answer: Result<Answer>) {
        self.emit(Effect::Answer(token, answer));
    }

    pub fn tell_ledgers(&mut self, effect: LedgerEffect) {
        self.emit(Effect::Ledger(effect));
    }

    pub fn tell_subscriptions(&mut self, effect: SubscriptionEffect) {
        self.emit(Effect::Subscription(effect));
    }

    pub fn start(&mut self, job: Job) {
        self.emit(Effect::Job(job));
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.publish();
        self.effects.pop_front()
    }

    /// Gives up the room of queues that are empty, as those of an idle partition stay.
    pub fn shrink_queues(&mut self) {
        self.due.shrink_to_fit();
        self.effects.shrink_to_fit();
    }

    fn publish(&mut self) {
        let log = self.durable.index.log();
        if Arc::ptr_eq(log, &self.published) {
            return;
        }
        let (before, after) = (self.published.stored(), log.stored());
        assert!(
            before.start <= after.start && before.end <= after.end,
            "the log went back from {before:?} to {after:?}"
        );
        self.published = log.clone();
        self.effects.push_back(Effect::Publish(log.clone(), std::mem::take(&mut self.unpublished)));
    }
}
