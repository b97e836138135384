//! A partition's core with all that its actor would do for it, in an order that the test chooses.
//!
//! It has one producer, and one subscription with no consumer: the test acks for that. Or else that is a group.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use geminga_catalog::{Registration, Topic};
use geminga_entry::Entry;
use geminga_ledger::LedgerId;
use geminga_log::fixtures::batch;
use geminga_log::{Cache, LogReader, OffsetSet, ReadAhead, Translator};
use geminga_protocol::messaging::{AccessMode, Instance, OpenProducer, PartitionRef, Position};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, Offset, Origin, Result, SubscriptionName, Timestamp, TopicId};
use geminga_runtime::{MemoryPool, Time};

use super::store::Store;
use crate::PublishRate;
use crate::partition::home::{Awaited, Duty};
use crate::partition::*;
use crate::state::{Cursor, CursorChange, Durable, Progress, SubscriptionId};

pub const SUBSCRIPTION: SubscriptionId = SubscriptionId(1);
const MEMORY_BYTES: usize = 1 << 24;

pub fn subscription_name() -> SubscriptionName {
    "s".parse().unwrap()
}

pub fn topic(policies: EffectivePolicies) -> Topic {
    Topic {
        name: "t".parse().unwrap(),
        id: TopicId(1),
        incarnation: None,
        partitions: 1,
        partitioned: false,
        policies,
    }
}

/// That of the replicated subscription.
pub fn registration() -> Registration {
    Registration {
        copied: None,
        id: SUBSCRIPTION.0,
        start: Position::Earliest,
        partitions: 1,
        replicated: true,
        deletions: 0,
        only: None,
        other_starts: BTreeMap::new(),
        created: Timestamp(0),
        group: None,
        is_share_group: false,
    }
}

/// A message's origin and sequence, which are the same in every region.
pub type Id = (Origin, u64);

/// Something that has been started, and whose end the core has not been told of.
enum Work {
    Create(Role),
    Commit(LedgerId),
    Seal(LedgerId),
    Delete(Vec<LedgerId>),
    Trim(Vec<LedgerId>),
    Refresh {
        has_cursor: bool,
    },
    Register,
    Translate(Vec<Translation>),
    /// The subscription's next message to the partition.
    Persist,
}

/// What the subscription has sent, and the partition has not taken. With changes, a token may come for their answer.
enum Sent {
    Changes(Vec<CursorChange>, Option<Token>),
    /// Likewise for a round of acks.
    Moved(Vec<CursorChange>),
}

/// All that a crash loses.
struct Running {
    core: PartitionCore,
    log: Arc<LogReader>,
    work: Vec<Work>,
    /// The subscription's own copy of its cursor.
    cursor: Option<Cursor>,
    sent: VecDeque<Sent>,
    /// The token that a round's move waits behind.
    moving: Option<Token>,
    waiting: Vec<Token>,
    is_serving: bool,
    parting: Option<Box<Parting>>,
}

pub struct Region {
    pub name: String,
    topic: Topic,
    registration: Registration,
    remotes: Vec<String>,
    store: Store,
    running: Running,
    now: Timestamp,
    loads: u64,
    tokens: usize,
    answers: BTreeMap<Token, Result<Answer>>,
    /// Every entry that readers were ever given, by its offset.
    pub seen: BTreeMap<Offset, Arc<Entry>>,
    /// What the core last showed of its remote regions.
    pub shown: BTreeMap<String, Progress>,
    /// The transactions that it has wanted to ask their coordinator about.
    pub checked: Vec<TransactionId>,
    /// The attached producer, and the turn of its next batch.
    producer: Option<(ProducerId, u64)>,
}

impl Region {
    pub fn new(name: &str, remotes: &[&str], policies: EffectivePolicies) -> Self {
        Self::with(registration(), name, remotes, policies)
    }

    pub fn with(
        registration: Registration,
        name: &str,
        remotes: &[&str],
        policies: EffectivePolicies,
    ) -> Self {
        let topic = topic(policies);
        let now = Timestamp(1_000_000);
        let origin = Origin { region: name.parse().unwrap(), epoch: 0 };
        let mut region = Self {
            name: name.into(),
            running: Running::load(&Store::default(), &topic, origin, now, |_| {}),
            topic,
            registration,
            remotes: remotes.iter().map(|name| name.to_string()).collect(),
            store: Store::default(),
            now,
            loads: 0,
            tokens: 0,
            answers: BTreeMap::new(),
            seen: BTreeMap::new(),
            shown: BTreeMap::new(),
            checked: Vec::new(),
            producer: None,
        };
        region.finish_all();
        region
    }

    pub fn core(&self) -> &PartitionCore {
        &self.running.core
    }

    pub fn reader(&self) -> &LogReader {
        &self.running.log
    }

    pub fn translator(&self) -> Translator {
        Translator::new(self.running.log.clone(), MemoryPool::new(MEMORY_BYTES))
    }

    /// What a load would find now.
    pub fn stored(&self) -> Durable {
        self.store.load(&self.running.log.origin.region).0
    }

    pub fn data_ledgers(&self) -> usize {
        self.store.ids(Role::Data).len()
    }

    /// The subscription's own copy of its cursor.
    pub fn cursor(&self) -> &Cursor {
        self.running.cursor.as_ref().unwrap()
    }

    pub fn id_at(&self, offset: Offset) -> Id {
        let envelope = &self.seen.range(..=offset).next_back().unwrap().1.envelope;
        (envelope.origin.clone(), envelope.origin_sequence + (offset - envelope.offset))
    }

    /// The tokens that this load of the partition has yet to answer.
    pub fn waiting(&self) -> &[Token] {
        &self.running.waiting
    }

    pub fn take_answer(&mut self, token: Token) -> Option<Result<Answer>> {
        self.answers.remove(&token)
    }

    /// Drops the core with all that it had started, and loads the partition until it serves again.
    pub fn crash(&mut self, keeps_uncommitted: bool) {
        self.load_again(keeps_uncommitted, |_| {});
    }

    /// Loads the partition as if it had stored something else, such as what an older version would have.
    pub fn reload_with(&mut self, edit: impl FnOnce(&mut Durable)) {
        self.load_again(true, edit);
    }

    /// Changes the topic, which the partition finds at its next load.
    pub fn set_policies(&mut self, policies: EffectivePolicies) {
        self.topic.policies = policies;
    }

    fn load_again(&mut self, keeps_uncommitted: bool, edit: impl FnOnce(&mut Durable)) {
        self.store.recover(keeps_uncommitted);
        self.loads += 1;
        let origin = Origin { region: self.name.parse().unwrap(), epoch: self.loads };
        self.running = Running::load(&self.store, &self.topic, origin, self.now, edit);
        self.producer = None;
        let (_, entries) = self.store.load(&self.running.log.origin.region);
        self.note_readable(&entries);
        self.carry_out_effects();
        while !self.running.is_serving {
            assert!(self.finish_one(0), "it never began to serve");
        }
    }

    /// Finishes all work, and returns what the partition has left behind if it has closed.
    pub fn parting(&mut self) -> Option<Box<Parting>> {
        self.finish_all();
        self.running.parting.take()
    }

    fn token(&mut self) -> Token {
        self.tokens += 1;
        self.running.waiting.push(Token(self.tokens));
        Token(self.tokens)
    }

    pub fn request(&mut self, request: Request) -> Token {
        let token = self.token();
        self.running.core.request(token, request);
        self.carry_out_effects();
        token
    }

    pub fn tell(&mut self, event: Event) {
        self.running.core.handle(event);
        self.carry_out_effects();
    }

    /// Lets a second pass.
    pub fn upkeep(&mut self, upkeep: Upkeep) {
        self.now = self.now + Duration::from_secs(1);
        *self.running.core.time_mut() = Time::at(self.now);
        self.tell(Event::Upkeep(upkeep));
    }

    /// Attaches the producer anew, and returns the last sequence that it is told of.
    pub fn attach_producer(&mut self) -> Option<u64> {
        let id = ProducerId(self.tokens as u64);
        let request = OpenProducer {
            partition: PartitionRef { topic: self.topic.name.clone(), topic_id: self.topic.id, index: 0 },
            name: "p".parse().unwrap(),
            instance: Instance { id: 1, attempt: id.0 },
            access: AccessMode::Shared,
            epoch: None,
        };
        let token = self.request(Request::OpenProducer(id, Box::new(request)));
        while !self.answers.contains_key(&token) {
            assert!(self.finish_one(0), "the producer was never answered");
        }
        self.producer = Some((id, 0));
        match self.take_answer(token) {
            Some(Ok(Answer::Opened(opened))) => opened.last_sequence,
            other => panic!("the producer was told {other:?}"),
        }
    }

    pub fn close_producer(&mut self) {
        if let Some((id, _)) = self.producer.take() {
            self.tell(Event::CloseProducer(id));
        }
    }

    pub fn has_producer(&self) -> bool {
        self.producer.is_some()
    }

    /// Publishes `count` messages, numbered from `sequence` on.
    pub fn publish(&mut self, sequence: u64, count: usize) -> Token {
        self.publish_entry(batch(sequence, &vec![0; count]))
    }

    pub fn publish_entry(&mut self, mut entry: Entry) -> Token {
        entry.envelope.origin = self.running.log.origin.clone();
        let (producer, turn) = self.producer.unwrap();
        self.producer = Some((producer, turn + 1));
        let entry = Ok(Box::new(entry));
        let publication = Publication { producer, turn, entry, is_answered_early: false, is_paid_for: false };
        let token = self.token();
        self.running.core.publish(token, publication, &mut PublishRate::default());
        self.carry_out_effects();
        token
    }

    /// Acks an offset at the subscription, which sends that on. The token is answered once the ack is durable.
    pub fn ack(&mut self, offset: Offset) -> Token {
        let token = self.token();
        let changes = self.change_cursor(vec![CursorChange::Acked((offset..offset + 1).into())]);
        self.send(Sent::Changes(changes, Some(token)));
        token
    }

    /// The same in a transaction.
    pub fn stage_ack(&mut self, transaction: TransactionId, offset: Offset) {
        let changes =
            self.change_cursor(vec![CursorChange::Staged(transaction, (offset..offset + 1).into())]);
        self.send(Sent::Changes(changes, None));
    }

    fn change_cursor(&mut self, changes: Vec<CursorChange>) -> Vec<CursorChange> {
        for change in &changes {
            self.running.cursor.as_mut().unwrap().apply(change);
        }
        changes
    }

    fn send(&mut self, sent: Sent) {
        self.running.sent.push_back(sent);
        self.running.work.push(Work::Persist);
    }

    pub fn finish_all(&mut self) {
        self.carry_out_effects();
        while self.finish_one(0) {}
    }

    /// Ends the work that `choice` picks, and says whether there was any.
    pub fn finish_one(&mut self, choice: usize) -> bool {
        if self.running.work.is_empty() {
            return false;
        }
        let work = self.running.work.remove(choice % self.running.work.len());
        self.finish(work);
        self.carry_out_effects();
        true
    }

    /// Has the oldest creation of a ledger fail, if one is running.
    pub fn refuse_a_ledger(&mut self) {
        let creation = self.running.work.extract_if(.., |work| matches!(work, Work::Create(_))).next();
        if let Some(Work::Create(role)) = creation {
            self.tell(Event::LedgerCreated(role, Err(Error::unavailable("no storage node answers"))));
        }
    }

    fn finish(&mut self, work: Work) {
        let event = match work {
            Work::Create(role) => Event::LedgerCreated(role, Ok(self.store.create(role))),
            Work::Commit(id) => Event::LedgerCommitted(id, self.store.commit_one(id)),
            Work::Seal(id) => Event::LedgerSealed(id),
            Work::Delete(ids) => return self.store.delete(&ids),
            Work::Trim(ids) => {
                self.store.delete(&ids);
                Event::Trimmed
            }
            Work::Refresh { has_cursor } => {
                return self.running.core.refreshed(Ok(self.reading(has_cursor))).unwrap();
            }
            Work::Register => Event::Registered(Ok(BTreeMap::new())),
            Work::Translate(mut translations) => {
                for translation in &mut translations {
                    translation.run(&mut self.translator()).now_or_never().unwrap().unwrap();
                }
                Event::Translated(Ok(translations))
            }
            Work::Persist => return self.persist(),
        };
        self.running.core.handle(event);
    }

    fn persist(&mut self) {
        let (changes, token) = match self.running.sent.pop_front().unwrap() {
            Sent::Changes(changes, token) => (changes, token),
            Sent::Moved(changes) => {
                self.running.moving = Some(self.token());
                (changes, self.running.moving)
            }
        };
        self.running.core.handle(Event::CursorChanged(SUBSCRIPTION, changes));
        if let Some(token) = token {
            self.running.core.request(token, Request::Sync);
        }
    }

    fn reading(&self, has_cursor: bool) -> Reading {
        let mut reading = Reading::of(self.topic.clone(), self.remotes.clone());
        reading.registered.insert(SUBSCRIPTION, 0);
        if !has_cursor {
            reading.new.push(NewSubscription {
                name: subscription_name(),
                registration: self.registration.clone(),
                start: 0,
            });
        }
        reading
    }

    fn carry_out_effects(&mut self) {
        while let Some(effect) = self.running.core.poll_effect() {
            self.carry_out(effect);
        }
        self.running.core.check_invariants();
    }

    fn carry_out(&mut self, effect: Effect) {
        let running = &mut self.running;
        match effect {
            Effect::Answer(token, answer) => {
                let was_waiting = running.waiting.extract_if(.., |waiting| *waiting == token).count() == 1;
                assert!(was_waiting, "{token:?} is answered twice");
                if running.moving.take_if(|moving| *moving == token).is_some() {
                    running.core.handle(Event::CursorsMoved(answer.map(drop)));
                } else {
                    self.answers.insert(token, answer);
                }
            }
            Effect::Publish(snapshot, entries) => {
                running.log.publish(snapshot, entries.clone());
                self.note_readable(&entries);
            }
            Effect::Ledger(LedgerEffect::Create(role, _)) => running.work.push(Work::Create(role)),
            Effect::Ledger(LedgerEffect::Open(_)) => {}
            Effect::Ledger(LedgerEffect::Append { ledger, entries, .. }) => {
                running.work.extend(entries.iter().map(|_| Work::Commit(ledger)));
                self.store.append(ledger, entries);
            }
            Effect::Ledger(LedgerEffect::Seal(summary)) => running.work.push(Work::Seal(summary.ledger)),
            Effect::Ledger(LedgerEffect::Delete(ids) | LedgerEffect::Discard(ids)) => {
                running.work.push(Work::Delete(ids))
            }
            Effect::Ledger(LedgerEffect::Trim(ids)) => running.work.push(Work::Trim(ids)),
            Effect::Subscription(effect) => self.tell_subscription(effect),
            Effect::Job(Job::Refresh(_, known)) => {
                running.work.push(Work::Refresh { has_cursor: !known.is_empty() })
            }
            Effect::Job(Job::Register(_)) => running.work.push(Work::Register),
            Effect::Job(Job::Translate(translations)) => running.work.push(Work::Translate(translations)),
            Effect::Remotes(progress) => self.shown = progress,
            Effect::Serve => {
                running.is_serving = true;
                running.core.handle(Event::Serving(self.remotes.clone()));
            }
            Effect::Job(Job::CheckTransactions(ids)) => self.checked.extend(ids),
            Effect::Release(parting) => running.parting = Some(parting),
            Effect::Job(Job::HurryRefresh | Job::Mark(_))
            | Effect::Topic(_)
            | Effect::Replicate
            | Effect::ExpiryWanted(_)
            | Effect::Notice(_)
            | Effect::Withdraw => {}
            other => panic!("nothing here should cause {other:?}"),
        }
    }

    fn tell_subscription(&mut self, effect: SubscriptionEffect) {
        match effect {
            SubscriptionEffect::Start(id) => {
                self.running.cursor = Some(self.running.core.subscription(id).unwrap().cursor.clone());
            }
            SubscriptionEffect::AckedElsewhere(_, done) => {
                let end = self.running.log.range().end;
                assert!(done.first() >= Some(end), "{done:?} could be read before it was known to be acked");
                let changes = self.change_cursor(vec![CursorChange::AckedElsewhere(done)]);
                self.send(Sent::Changes(changes, None));
            }
            SubscriptionEffect::Move(updates) => {
                let mut changes = Vec::new();
                for CursorUpdate { seek, done, .. } in updates {
                    if let Some(seek) = seek {
                        changes
                            .extend([CursorChange::Sought(seek.offset), CursorChange::Stamped(seek.stamp)]);
                    }
                    changes.push(CursorChange::AckedElsewhere(done));
                }
                let changes = self.change_cursor(changes);
                self.send(Sent::Moved(changes));
            }
            SubscriptionEffect::EndTransaction(_, transaction, outcome) => {
                let staged = self.cursor().undecided().by_transaction().get(&transaction).cloned();
                let acked = staged.filter(|_| outcome == Outcome::Commit).map(CursorChange::Acked);
                let changes = self
                    .change_cursor(acked.into_iter().chain([CursorChange::Unstaged(transaction)]).collect());
                self.send(Sent::Changes(changes, None));
            }
            SubscriptionEffect::Grew => {}
            other => panic!("nothing here should cause {other:?}"),
        }
    }

    /// An offset that a reader could once see must keep its message.
    fn note_readable(&mut self, entries: &[Arc<Entry>]) {
        for entry in entries {
            if let Some(earlier) = self.seen.insert(entry.envelope.offset, entry.clone()) {
                assert_eq!(earlier.envelope, entry.envelope, "an offset was given out twice");
            }
        }
    }

    /// The offsets that the subscription has not finished.
    pub fn unacked(&self) -> OffsetSet {
        self.cursor().open_in(0..self.core().log().end())
    }
}

impl Running {
    fn load(
        store: &Store,
        topic: &Topic,
        origin: Origin,
        now: Timestamp,
        edit: impl FnOnce(&mut Durable),
    ) -> Self {
        let (mut durable, entries) = store.load(&origin.region);
        edit(&mut durable);
        let snapshot = durable.index.log().clone();
        let (tail, ahead) = (Cache::new(MEMORY_BYTES).tail(), ReadAhead::new(MemoryPool::new(0)));
        let no_ledgers = Box::new(|_, _| async { None }.boxed());
        let log = LogReader::new(snapshot.clone(), origin.clone(), tail, ahead, no_ledgers);
        log.publish(snapshot, entries);
        let loaded = Loaded {
            topic: Arc::new(topic.clone()),
            durable,
            producer_scope: origin.clone(),
            origin,
            may_be_restored: false,
            superseded: store.ids(Role::State),
            forgotten: None,
            duty: Duty::Own,
            awaited: Awaited::default(),
        };
        Self {
            core: PartitionCore::new(loaded, Time::at(now)),
            log: Arc::new(log),
            work: Vec::new(),
            cursor: None,
            sent: VecDeque::new(),
            moving: None,
            waiting: Vec::new(),
            is_serving: false,
            parting: None,
        }
    }
}
