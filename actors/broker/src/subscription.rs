//! The subscription actor: it feeds a [`Dispatcher`] from the log, and hands the partition what changes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use geminga_log::OffsetSet;
use geminga_log::{LogReader, Page, Read, Scope};
use geminga_messaging::partition::CursorUpdate;
use geminga_messaging::state::CursorChange;
use geminga_messaging::{ConsumerId, Conventions, Dispatcher, Verdict, detached};
use geminga_protocol::admin::SubscriptionInfo;
use geminga_protocol::messaging::{Ack, ConsumerOptions, RECEIVES_MAX, SubscriptionType};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::transaction::{Outcome, TransactionId};
use geminga_protocol::{Error, ErrorCode, Offset, Result, SubscriptionName, Timestamp};
use geminga_runtime::{Actor, Backoff, Clock, Credit, Cx, Failure, MemoryPool, Reply, Time};

use crate::Deliveries;
use crate::alarm::Alarm;
use crate::pulls::{Pull, Pulls};
use crate::table_reading::TableReading;

/// The size of a read, which grows to an eighth of what was read lately, so that catching up takes few calls.
const READ_BYTES_MIN: usize = 1 << 20;
/// One connection may have a reader on each of very many partitions, and they share its credit.
const READER_READ_BYTES: usize = 256 << 10;
/// Offsets that are read again tend to lie apart.
const REREAD_BYTES: usize = 128 << 10;
/// How many reads in a row may end within one step of the actor, before other work gets a turn.
const READS_AT_ONCE: usize = 3;
/// The most that one answer to a consumer carries, apart from its last entry.
const RECEIVE_BYTES: usize = 4 << 20;
/// Of what a share group has archived in one second.
const LOGGED_RANGES_MAX: usize = 1000;

/// A caller that waits for changes to be durable.
pub(crate) struct Waiter {
    reply: Reply<Result<()>>,
    _credit: Credit,
}

impl Waiter {
    fn new(reply: Reply<Result<()>>, credit: Credit) -> Self {
        Self { reply, _credit: credit }
    }

    pub fn answer(self, outcome: Result<()>) {
        drop(self.reply.send(outcome));
    }
}

/// Hands changes to the partition.
pub(crate) type Persist = Box<dyn Fn(Vec<CursorChange>, Vec<Waiter>) + Send>;

pub(crate) struct NewConsumer {
    pub id: ConsumerId,
    pub options: ConsumerOptions,
    pub conventions: Conventions,
    /// Whether it may have been attached to the same subscription in another region.
    pub crosses_regions: bool,
}

pub(crate) enum SubscriptionMsg {
    /// The answer is the stamp of the cursor's latest seek, and what the consumer reads.
    Attach(Box<NewConsumer>, Reply<Result<(u64, Scope)>>),
    /// With a reply, the consumer left cleanly.
    Detach(ConsumerId, Option<Reply<Result<()>>>),
    Flow(ConsumerId, u32, u32),
    Refund(ConsumerId, i64),
    Receive(ConsumerId, Reply<Result<Deliveries>>),
    Ack(ConsumerId, Ack, Credit, Reply<Result<()>>),
    /// An ack that counts only if the transaction commits.
    StageAck(ConsumerId, TransactionId, Ack, Credit, Reply<Result<()>>),
    EndTransaction(TransactionId, Outcome),
    Nack(ConsumerId, Vec<Range<Offset>>, Option<Duration>, Reply<Result<()>>),
    NackAll(ConsumerId),
    /// This and the next three are of a share group's member.
    Pull(Pull),
    Watch(ConsumerId, Reply<Result<()>>),
    GiveBack(ConsumerId, Vec<Range<Offset>>),
    Judge(ConsumerId, Vec<(Range<Offset>, Verdict)>, Reply<Result<()>>),
    Seek(Offset, Reply<Result<()>>),
    /// Other regions have finished these.
    AckedElsewhere(OffsetSet),
    Update(CursorUpdate, Reply<Result<()>>),
    /// Acks this many of the oldest unacked messages.
    SkipCount(u64, Reply<Result<()>>),
    SkipTo(Offset),
    /// Skips what is below the offset and not in the set.
    Expire(Offset, Arc<OffsetSet>),
    Describe(Reply<SubscriptionInfo>),
    Policies(Box<EffectivePolicies>),
    /// The log has grown.
    Grew,
    /// The log's delays have let go of these.
    Due(Arc<OffsetSet>),
    /// The partition's once-a-second upkeep.
    Upkeep,
    Deadline,
    Read(Result<Page>),
    ReadAgain,
}

/// What a subscription takes from its partition.
pub(crate) struct Setup {
    pub name: SubscriptionName,
    pub dispatcher: Dispatcher,
    pub table: TableReading,
    pub log: Arc<LogReader>,
    pub reads: MemoryPool,
    pub clock: Clock,
    pub persist: Persist,
    /// The broker's count of archived messages.
    pub archived: Arc<AtomicU64>,
}

/// A consumer's waiting `receive` calls, and whether it was last told that it is active.
#[derive(Default)]
struct Receiver {
    waiting: VecDeque<Reply<Result<Deliveries>>>,
    told_active: bool,
    /// Since when it has left deliveries untaken, as far as upkeeps have seen.
    untaken_since: Option<Timestamp>,
}

pub(crate) struct Subscription {
    name: SubscriptionName,
    dispatcher: Dispatcher,
    log: Arc<LogReader>,
    reads: MemoryPool,
    clock: Clock,
    /// The last reading of the clock.
    time: Time,
    persist: Persist,
    archived: Arc<AtomicU64>,
    receivers: BTreeMap<ConsumerId, Receiver>,
    pulls: Pulls,
    /// The last read, kept for when more credit comes.
    page: Option<Page>,
    page_used: bool,
    table: TableReading,
    reading: bool,
    /// How much it has read, halved at each upkeep.
    read_lately_bytes: usize,
    read_backoff: Backoff,
    alarm: Alarm,
    /// Those who wait for the dispatcher's changes, which the partition has yet to be given.
    waiters: Vec<Waiter>,
}

impl Subscription {
    pub fn new(Setup { name, mut dispatcher, table, log, reads, clock, persist, archived }: Setup) -> Self {
        let time = clock.time();
        dispatcher.set_time(time.clone());
        dispatcher.set_home(log.origin.region.clone());
        Self {
            name,
            dispatcher,
            time,
            log,
            reads,
            clock,
            persist,
            archived,
            receivers: BTreeMap::new(),
            pulls: Pulls::default(),
            page: None,
            page_used: false,
            table,
            reading: false,
            read_lately_bytes: 0,
            read_backoff: Backoff::default(),
            alarm: Alarm::default(),
            waiters: Vec::new(),
        }
    }

    /// The steady time, which is what the dispatcher's rates and deadlines go by.
    fn now(&mut self) -> Timestamp {
        if self.clock.refresh(&mut self.time) {
            self.dispatcher.set_time(self.time.clone());
        }
        self.time.steady()
    }

    /// Applies a message, and returns the reply that waits for its changes to be durable.
    fn apply(&mut self, message: SubscriptionMsg, now: Timestamp, cx: &mut Cx<Self>) -> Option<Waiter> {
        let dispatcher = &mut self.dispatcher;
        match message {
            SubscriptionMsg::Attach(consumer, reply) => drop(reply.send(self.attach(*consumer))),
            SubscriptionMsg::Detach(id, reply) => {
                dispatcher.detach(id, reply.is_some());
                if dispatcher.kind().is_none() {
                    self.page = None;
                }
                return reply.map(|reply| Waiter::new(reply, Credit::default()));
            }
            SubscriptionMsg::Flow(id, messages, bytes) => dispatcher.flow(id, messages, bytes),
            SubscriptionMsg::Refund(id, bytes) => dispatcher.refund(id, bytes),
            SubscriptionMsg::Receive(id, reply) => match self.receivers.get_mut(&id) {
                Some(receiver) if receiver.waiting.len() < RECEIVES_MAX => receiver.waiting.push_back(reply),
                Some(_) => drop(
                    reply.send(Err(Error::invalid(format!("{RECEIVES_MAX} receives are waiting already")))),
                ),
                None => drop(reply.send(Err(detached()))),
            },
            SubscriptionMsg::Ack(id, ack, credit, reply) => {
                match dispatcher.ack(id, ack, &self.log.snapshot(), now) {
                    Ok(()) => return Some(Waiter::new(reply, credit)),
                    refused => drop(reply.send(refused)),
                }
            }
            SubscriptionMsg::StageAck(id, transaction, ack, credit, reply) => {
                match dispatcher.stage_ack(id, transaction, ack, &self.log.snapshot(), now) {
                    Ok(()) => return Some(Waiter::new(reply, credit)),
                    refused => drop(reply.send(refused)),
                }
            }
            SubscriptionMsg::EndTransaction(id, outcome) => dispatcher.end_transaction(id, outcome),
            SubscriptionMsg::Nack(id, ranges, delay, reply) => {
                match dispatcher.nack(id, ranges, delay, self.log.range().end, now) {
                    Ok(()) => return Some(Waiter::new(reply, Credit::default())),
                    refused => drop(reply.send(refused)),
                }
            }
            SubscriptionMsg::NackAll(id) => dispatcher.nack_all(id),
            SubscriptionMsg::Pull(pull) => self.pulls.push(pull, now),
            SubscriptionMsg::Watch(id, reply) => self.pulls.watch(id, reply),
            SubscriptionMsg::GiveBack(id, offsets) => dispatcher.undo_acquisition(id, offsets),
            SubscriptionMsg::Judge(id, verdicts, reply) => match dispatcher.judge(id, &verdicts, now) {
                Ok(()) => return Some(Waiter::new(reply, Credit::default())),
                refused => drop(reply.send(refused)),
            },
            SubscriptionMsg::Seek(offset, reply) => {
                dispatcher.seek(offset, self.time.now().0);
                return Some(Waiter::new(reply, Credit::default()));
            }
            SubscriptionMsg::AckedElsewhere(done) => dispatcher.pass(done, CursorChange::AckedElsewhere),
            SubscriptionMsg::Update(CursorUpdate { seek, done, .. }, reply) => {
                if let Some(seek) = seek {
                    dispatcher.seek(seek.offset, seek.stamp);
                }
                dispatcher.pass(done, CursorChange::AckedElsewhere);
                return Some(Waiter::new(reply, Credit::default()));
            }
            SubscriptionMsg::SkipCount(count, reply) => {
                dispatcher
                    .pass(dispatcher.cursor().open_in(self.log.range()).lowest(count), CursorChange::Acked);
                return Some(Waiter::new(reply, Credit::default()));
            }
            // A group keeps no message, so backlog quotas and the TTL take none from it.
            SubscriptionMsg::SkipTo(_) | SubscriptionMsg::Expire(..) if dispatcher.is_share_group() => {}
            SubscriptionMsg::SkipTo(offset) => dispatcher.skip((dispatcher.cursor().floor()..offset).into()),
            SubscriptionMsg::Expire(end, spared) => {
                let mut expired = OffsetSet::from(dispatcher.cursor().floor()..end);
                expired -= &*spared;
                dispatcher.skip(expired);
            }
            SubscriptionMsg::Describe(reply) => {
                self.settle(cx);
                drop(reply.send(self.describe()));
            }
            SubscriptionMsg::Policies(policies) => dispatcher.set_policies(&policies),
            SubscriptionMsg::Grew => {}
            SubscriptionMsg::Due(offsets) => dispatcher.wake(&offsets),
            SubscriptionMsg::Upkeep => {
                // A page that nobody takes from would keep its credit from other readers.
                self.page.take_if(|_| !self.page_used);
                self.page_used = false;
                self.read_lately_bytes /= 2;
                dispatcher.tick(self.log.stored().end, &self.log.origin, now);
                self.detach_stalled(now);
                self.pulls.lose_patience(now);
                self.report_archived(cx);
            }
            SubscriptionMsg::Deadline => {
                self.alarm.rang();
                dispatcher.tick(self.log.stored().end, &self.log.origin, now);
            }
            SubscriptionMsg::Read(result) => self.end_read(result, cx),
            SubscriptionMsg::ReadAgain => self.reading = false,
        }
        None
    }

    fn attach(&mut self, consumer: NewConsumer) -> Result<(u64, Scope)> {
        let NewConsumer { id, mut options, conventions, crosses_regions } = consumer;
        if self.dispatcher.kind().is_none() {
            self.page = None;
            if options.compacted {
                self.table.begin(self.dispatcher.cursor(), crosses_regions, &self.log.snapshot())?;
            }
        }
        if self.dispatcher.is_reader() {
            self.dispatcher.want_only(std::mem::take(&mut options.key_slots));
        }
        self.dispatcher.attach(id, options, conventions)?;
        self.receivers.insert(id, Receiver::default());
        Ok((self.dispatcher.cursor().seeks(), self.scope()))
    }

    fn scope(&self) -> Scope {
        if self.dispatcher.compacted() { Scope::Table(self.table.view) } else { Scope::Log }
    }

    /// Detaches consumers that do not take their deliveries, and so keep memory from other readers.
    fn detach_stalled(&mut self, now: Timestamp) {
        for (id, receiver) in &mut self.receivers {
            let untaken = self.dispatcher.has_deliveries(*id);
            receiver.untaken_since = untaken.then(|| receiver.untaken_since.unwrap_or(now));
            if receiver.untaken_since.is_some_and(|since| now.since(since) >= self.reads.patience()) {
                self.dispatcher.detach(*id, false);
            }
        }
    }

    fn report_archived(&mut self, cx: &Cx<Self>) {
        let archived = self.dispatcher.take_archived();
        if archived.is_empty() {
            return;
        }
        self.archived.fetch_add(archived.len(), Relaxed);
        let ranges = archived.ranges().take(LOGGED_RANGES_MAX).map(|range| range.start..=range.end - 1);
        tracing::warn!(
            "{:?} has archived {} messages that reached share.delivery.count.limit, at the offsets {:?}",
            cx.address(),
            archived.len(),
            Vec::from_iter(ranges)
        );
    }

    /// Gives each member of a share group that pulls a turn at the credit, and returns when to look at the others again.
    fn serve_pulls(&mut self, now: Timestamp, cx: &mut Cx<Self>) -> Option<Timestamp> {
        for (pull, came) in self.pulls.take() {
            self.dispatcher.begin_acquisition(pull.id, pull.acquire);
            self.dispatch(now, cx);
            let acquired = self.dispatcher.end_acquisition(pull.id);
            self.pulls.finish(pull, came, acquired, self.reading);
        }
        self.pulls.wake_one(&mut self.dispatcher, &self.log.snapshot(), self.reading, now)
    }

    /// Dispatches from the page in hand, and reads if what is wanted next lies outside it.
    fn dispatch(&mut self, now: Timestamp, cx: &mut Cx<Self>) {
        for reads_done in 0.. {
            let Some(read) = self.dispatch_page(now).filter(|_| !self.reading) else { return };
            self.reading = true;
            let (log, reads) = (self.log.clone(), self.reads.clone());
            let mut reading = Box::pin(async move { log.read(read, &reads).await });
            // The cache answers at once. A task for that would wait behind every producer's connection.
            match (reads_done < READS_AT_ONCE).then(|| reading.as_mut().now_or_never()).flatten() {
                Some(result) => self.end_read(result, cx),
                None => return drop(cx.run(reading.map(SubscriptionMsg::Read))),
            }
        }
    }

    /// Dispatches what the page in hand has, and returns the read that is wanted next.
    fn dispatch_page(&mut self, now: Timestamp) -> Option<Read> {
        let scope = self.scope();
        self.page.take_if(|page| page.scope != scope);
        let log = self.log.snapshot();
        // The partition moves only the subscriptions that keep messages past a deletion.
        let deleted = self.dispatcher.cursor().floor()..log.deleted_to();
        if (self.dispatcher.is_reader() || self.dispatcher.is_share_group()) && !deleted.is_empty() {
            self.dispatcher.skip(deleted.into());
        }
        let (end, delayed) = (log.stable(), &log.delayed);
        loop {
            let Some(from) = self.dispatcher.wanted(end, delayed, now) else {
                // A reader's application may pause for ever, so what it has no credit for is read again.
                if self.dispatcher.is_reader() {
                    self.page = None;
                }
                return None;
            };
            let Some(page) = self.page.as_ref().filter(|page| page.span.contains(&from)) else {
                self.page = None;
                let bytes_max = if self.dispatcher.has_read(from) {
                    REREAD_BYTES
                } else if self.dispatcher.is_reader() {
                    READER_READ_BYTES
                } else {
                    (self.read_lately_bytes.min(self.reads.size()) / 8).max(READ_BYTES_MIN)
                };
                return Some(Read { from, bytes_max, scope });
            };
            self.dispatcher.offer(page, from, delayed, now);
            self.page_used = true;
        }
    }

    fn end_read(&mut self, result: Result<Page>, cx: &mut Cx<Self>) {
        match result {
            Ok(page) => {
                if page.scope != Scope::Log && self.table.is_overtaken(page.span.start, &self.log.snapshot())
                {
                    // It is told why when it attaches again.
                    for id in self.receivers.keys() {
                        self.dispatcher.detach(*id, false);
                    }
                }
                self.read_lately_bytes += page.bytes;
                (self.page, self.reading) = (Some(page), false);
                self.read_backoff.reset();
                self.pulls.note_read();
            }
            Err(error) => {
                tracing::warn!("{:?} cannot read, and will try again: {error}", cx.address());
                cx.after(self.read_backoff.step(), SubscriptionMsg::ReadAgain);
                // Silence would pass for the end of the topic.
                if error.code() == ErrorCode::DAMAGED {
                    let waiting = self.receivers.values_mut().flat_map(|receiver| receiver.waiting.drain(..));
                    waiting.for_each(|reply| drop(reply.send(Err(error.clone()))));
                    self.pulls.fail(&error);
                }
            }
        }
    }

    /// Answers waiting `receive` calls, and says whether that made room in an outbox.
    fn answer_receivers(&mut self) -> bool {
        let (dispatcher, mut made_room) = (&mut self.dispatcher, false);
        self.receivers.retain(|id, receiver| {
            if !dispatcher.is_attached(*id) {
                receiver.waiting.drain(..).for_each(|reply| drop(reply.send(Err(detached()))));
                return false;
            }
            let active = dispatcher.is_active(*id);
            while !receiver.waiting.is_empty()
                && (dispatcher.has_deliveries(*id) || active != receiver.told_active)
            {
                let entries = dispatcher.take_deliveries(*id, RECEIVE_BYTES);
                made_room |= !entries.is_empty();
                (receiver.told_active, receiver.untaken_since) = (active, None);
                receiver.waiting.pop_front().map(|reply| reply.send(Ok(Deliveries { entries, active })));
            }
            true
        });
        made_room
    }

    fn describe(&self) -> SubscriptionInfo {
        let (log, cursor) = (self.log.snapshot(), self.dispatcher.cursor());
        // A reader holds nothing back, so the log may have left it in the compacted view.
        let start = if self.dispatcher.is_reader() { log.earliest() } else { log.start() };
        SubscriptionInfo {
            name: self.name.clone(),
            kind: if self.dispatcher.is_share_group() {
                Some(SubscriptionType::Group)
            } else {
                self.dispatcher.kind()
            },
            floor: cursor.next_open(start),
            backlog: cursor.messages_left(start, &log),
            oldest_unacked: None,
            delayed: self.dispatcher.delayed(&log.delayed),
            dropped_chunks: self.dispatcher.dropped_chunks(),
            split: false,
            consumers: self.dispatcher.describe_consumers(),
        }
    }
}

impl Actor for Subscription {
    type Msg = SubscriptionMsg;
    const KIND: &'static str = "subscription";

    fn handle(&mut self, message: SubscriptionMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        use SubscriptionMsg::{Ack, Flow, Grew, Judge, Receive, StageAck};
        let comes_in_bursts =
            matches!(message, Ack(..) | Flow(..) | Grew | Judge(..) | Receive(..) | StageAck(..));
        let now = self.now();
        let waiter = self.apply(message, now, cx);
        self.waiters.extend(waiter);
        if comes_in_bursts {
            cx.settle_soon()
        } else {
            self.settle(cx)
        }
        Ok(())
    }

    fn settle(&mut self, cx: &mut Cx<Self>) {
        let now = self.now();
        self.dispatch(now, cx);
        while self.answer_receivers() {
            self.dispatch(now, cx);
        }
        if self.dispatcher.is_share_group() {
            let again = self.serve_pulls(now, cx);
            self.alarm.set(again, now, SubscriptionMsg::Deadline, cx);
        }
        self.alarm.set(self.dispatcher.next_deadline(now), now, SubscriptionMsg::Deadline, cx);
        // An ack that changes nothing still waits: the ack that it repeats may not be durable yet.
        let changes = self.dispatcher.take_changes();
        if !changes.is_empty() || !self.waiters.is_empty() {
            (self.persist)(changes, std::mem::take(&mut self.waiters));
        }
    }
}
