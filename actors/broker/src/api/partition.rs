//! A loaded partition, from outside its actor.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_catalog::{Join, Registration, Topic};
use geminga_cluster::{LoadStamp, OwnedPartition, Post};
use geminga_entry::Entry;
use geminga_log::{LogReader, Page, Read, Scope, Translator};
use geminga_messaging::partition::home::{Duty, Stored};
use geminga_messaging::partition::{AckRequest, Event, Loaded, Replicated, Request};
use geminga_messaging::state::SubscriptionId;
use geminga_messaging::{Conventions, PublishRate};
use geminga_protocol::admin::{CursorMove, LedgerInfo, PartitionInfo};
use geminga_protocol::messaging::{OpenProducer, Position, ProducerOpened, Subscribe, SubscriptionType};
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Result, SubscriptionName, Timestamp};
use geminga_runtime::{Address, Credit, MemoryPool, Reply, watch};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::homes::Outbound;
use super::{Consumer, Producer, RemoteBoard, Shared};
use crate::coordinator::Tenancy;
use crate::observe::traffic::Counters;
use crate::partition::{Asker, Attachable, LogNames, NewReader, PartitionMsg};
use crate::subscription::SubscriptionMsg;
use crate::users::Users;

/// How many ledgers a description lists.
const DESCRIBED_LEDGERS_MAX: usize = 1000;

/// What a partition's actor shares with its handles.
pub(crate) struct Served {
    pub shared: Arc<Shared>,
    pub index: u32,
    pub address: Address<PartitionMsg>,
    pub log: Arc<LogReader>,
    pub names: LogNames,
    /// What the region was to its namespace as it was loaded, and what it does because of that.
    pub post: Post,
    pub duty: Duty,
    /// In a home, what its standbys are to be sent.
    pub outbound: watch::Sender<Outbound>,
    /// In a standby, whether its copy is whole and is of the log in `names`, and whether it has become another.
    pub is_whole: AtomicBool,
    pub has_other_log: AtomicBool,
    pub stamp: LoadStamp,
    /// Whether it was new or not given up in good order, and had not met every remote region since, when it was loaded.
    pub may_be_restored: bool,
    pub topic: RwLock<Arc<Topic>>,
    pub partition_count: watch::Sender<u32>,
    pub remotes: RemoteBoard,
    pub last_used: Mutex<Option<Instant>>,
    /// When it was last [reserved](PartitionHandle::reserve).
    pub last_reserved: Mutex<Option<Instant>>,
    pub tenancy: Tenancy,
    /// The readers that wait for a message, which keeps the partition loaded.
    pub waiting_readers: Users,
    pub counters: Arc<Counters>,
    /// When its subscriptions' first unacked messages were stored.
    pub stored_at: Mutex<BTreeMap<Offset, Timestamp>>,
    pub publish_rate: Mutex<PublishRate>,
}

/// One load of a partition on this broker. Once that ends, calls fail with an error that says to retry.
#[derive(Clone)]
pub struct PartitionHandle(pub(crate) Arc<Served>);

impl PartialEq for PartitionHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl PartitionHandle {
    pub(crate) fn new(
        shared: Arc<Shared>,
        owned: &OwnedPartition,
        loaded: &Loaded,
        log: LogReader,
        post: Post,
        names: LogNames,
        address: Address<PartitionMsg>,
    ) -> Self {
        let topic = loaded.topic.clone();
        let (step, confirmed_to) =
            loaded.durable.state.shared.as_ref().map_or((0, 0), |it| (it.step, it.confirmed_to));
        let outbound = Outbound::new(Stored { end: log.stored().end, step }, confirmed_to);
        Self(Arc::new(Served {
            index: owned.key.index,
            address,
            log: Arc::new(log),
            names,
            post,
            duty: loaded.duty,
            outbound: watch::Sender::new(outbound),
            is_whole: false.into(),
            has_other_log: false.into(),
            stamp: owned.stamp,
            may_be_restored: owned.ownership.unchecked,
            partition_count: watch::Sender::new(topic.partitions),
            remotes: RemoteBoard::default(),
            last_used: Mutex::default(),
            last_reserved: Mutex::default(),
            tenancy: Tenancy::default(),
            waiting_readers: Users::default(),
            counters: if topic.name.is_internal() {
                Arc::default()
            } else {
                shared.traffic.counters(&topic.name)
            },
            stored_at: Mutex::default(),
            publish_rate: Mutex::default(),
            topic: RwLock::new(topic),
            shared,
        }))
    }

    pub(crate) fn set_topic(&self, topic: Arc<Topic>) {
        let policies = &topic.policies;
        self.0.publish_rate.lock().limit.set(policies.publish_messages_per_s, policies.publish_bytes_per_s);
        let partitions = topic.partitions;
        *self.0.topic.write() = topic;
        self.0.partition_count.send_replace(partitions);
    }

    /// Its topic, as the partition knows it.
    pub fn topic(&self) -> Arc<Topic> {
        self.0.topic.read().clone()
    }

    /// Follows how many partitions its topic has, for this load of the partition.
    pub fn partition_count(&self) -> watch::Receiver<u32> {
        self.0.partition_count.subscribe()
    }

    /// Its number.
    pub fn index(&self) -> u32 {
        self.0.index
    }

    /// The origin of what is published to it during this load.
    pub fn origin(&self) -> &Origin {
        &self.0.log.origin
    }

    /// The offsets that are kept, up to the first of an open transaction.
    pub fn range(&self) -> Range<Offset> {
        self.0.log.range()
    }

    /// Whether nothing from an offset on has expired, and no part of the log is lost.
    pub fn is_whole_from(&self, offset: Offset) -> bool {
        offset >= self.range().start && !self.has_holes()
    }

    /// The offset after the last entry that is committed, whether or not its transaction is decided.
    pub fn high_watermark(&self) -> Offset {
        self.0.log.stored().end
    }

    /// Waits until this load of the partition is over.
    pub async fn ended(&self) {
        self.0.address.ended().await;
    }

    /// Keeps the partition loaded for another idle time-out.
    pub(crate) fn touch(&self) {
        *self.0.last_used.lock() = Some(Instant::now());
    }

    /// Keeps a crowded broker from unloading it early, for a caller that needs many partitions loaded at once.
    pub(crate) fn reserve(&self) {
        *self.0.last_reserved.lock() = Some(Instant::now());
    }

    pub(crate) fn ask<T, F>(&self, message: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(Reply<Result<T>>) -> PartitionMsg,
    {
        let answer = self.0.address.ask(message);
        async { answer.await.ok_or_else(crate::moved)? }
    }

    /// Queues a request now, and waits for its answer.
    pub(crate) fn request<T, F>(
        &self,
        request: Request,
        asker: F,
    ) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(Reply<Result<T>>) -> Asker,
    {
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.0.address.send(PartitionMsg::Request(request, asker(reply)));
        async { answer.await.map_err(|_| crate::moved())? }
    }

    pub(crate) fn tell(&self, event: Event) {
        self.0.address.send(PartitionMsg::Event(event));
    }

    pub(crate) fn translator(&self) -> Translator {
        Translator::new(self.0.log.clone(), self.0.shared.budget.reads.clone())
    }

    /// Reads under credit from `share`, waiting up to `wait` if there is nothing yet.
    pub async fn read(&self, read: Read, wait: Duration, share: &MemoryPool) -> Result<Page> {
        if read.from >= self.readable_as(read.scope).end {
            tokio::select! {
                biased;
                reached = self.reaches(read.from, read.scope) => reached.then_some(()).ok_or_else(crate::moved)?,
                () = tokio::time::sleep(wait) => return Ok(Page { scope: read.scope, ..Page::new(read.from..read.from, Vec::new(), Credit::default()) }),
            }
        }
        self.0.log.read(read, share).await
    }

    /// The first entry that a read would give. It takes no credit, so it is for a look and not for keeping.
    pub async fn entry(&self, from: Offset, scope: Scope) -> Result<Option<Arc<Entry>>> {
        Ok(self.0.log.read_entries(Read { from, bytes_max: 1, scope }).await?.0.pop())
    }

    /// Likewise the last entry that a reader would get.
    pub async fn last_entry(&self, scope: Scope) -> Result<Option<Arc<Entry>>> {
        self.0.log.last_entry(scope).await
    }

    /// Where to start reading for a position: at the first chunk of any message that began before it.
    pub async fn locate(&self, position: &Position) -> Result<Offset> {
        self.0.log.locate(self.own(position)?).await
    }

    /// The offset of the first message at or after a position.
    pub async fn offset_at(&self, position: &Position) -> Result<Offset> {
        self.0.log.offset_at(self.own(position)?).await
    }

    fn own<'a>(&self, position: &'a Position) -> Result<&'a Position> {
        if let Position::Id(id) = position
            && id.partition != self.index()
        {
            return Err(Error::invalid(format!("message {id} is not in partition {}", self.index())));
        }
        Ok(position)
    }

    /// Attaches a producer. One that has to wait for exclusive access waits here, until this is dropped.
    pub async fn open_producer(&self, request: OpenProducer) -> Result<(Producer, ProducerOpened)> {
        Producer::open(self.clone(), request).await
    }

    /// Fails as a new message would, if a quota refuses that or no ledger can be opened for it.
    pub async fn check_room(&self) -> Result<()> {
        self.request(Request::CheckRoom, Asker::done).await
    }

    /// How many topics had its topic's name before, in this region or in the home that began its log.
    pub fn earlier_namesakes(&self) -> u64 {
        self.0.names.earlier_namesakes
    }

    /// Attaches a consumer, creating its subscription if that is new.
    pub async fn subscribe(&self, request: Subscribe, conventions: Conventions) -> Result<Consumer> {
        if request.consumer.kind == SubscriptionType::Group {
            return Err(Error::invalid(
                "a group is joined with a Kafka client: choose another subscription type",
            ));
        }
        let join = Join {
            partition: self.index(),
            start: request.start,
            replicated: request.replicated,
            turns_replication_on: request.replicated && conventions.turns_replication_on,
            is_partition_only: conventions.subscribes_by_partition,
        };
        let found = self.join(&request.subscription, join).await?;
        // An owner that has been replaced, and has not noticed, would deliver what was acked at the next.
        self.confirm_owner().await?;
        Consumer::attach(self.clone(), found, request.consumer, conventions).await
    }

    /// Attaches a consumer to a subscription of its own, which is not durable and holds no message back. It gets only
    /// the key slots that it names, if it names any, and its reads take their credit from `reads`. Its client may have
    /// had the messages below `had_to` already.
    pub async fn open_reader(
        &self,
        request: Subscribe,
        had_to: Offset,
        conventions: Conventions,
        reads: MemoryPool,
    ) -> Result<Consumer> {
        if request.consumer.kind != SubscriptionType::Exclusive {
            let message =
                "a subscription that is not durable must be Exclusive: use that type, or a durable one";
            return Err(Error::new(ErrorCode::UNSUPPORTED, message));
        }
        let start = self.offset_at(&request.start).await?;
        let reader = Box::new(NewReader { name: request.subscription, start, had_to, reads });
        let opened = self.ask(|reply| PartitionMsg::OpenReader(reader, reply)).await?;
        Consumer::attach(self.clone(), opened, request.consumer, conventions).await
    }

    /// Gives this partition a subscription, unless it has that.
    pub async fn ensure_subscription(&self, name: &SubscriptionName, start: Position) -> Result<()> {
        let join = Join {
            partition: self.index(),
            start,
            replicated: false,
            turns_replication_on: false,
            is_partition_only: true,
        };
        self.join(name, join).await.map(drop)
    }

    async fn join(&self, name: &SubscriptionName, join: Join) -> Result<Attachable> {
        let (shared, topic) = (&self.0.shared, self.topic());
        // While the metadata store is away, the subscriptions that the partition has go on.
        let mut registered = None;
        if topic.name.is_persistent() && shared.services.cluster.is_in_touch() {
            registered = Some(Box::new(shared.services.catalog.join_subscription(&topic, name, join).await?));
        }
        let has_remotes = !shared.remotes.names(&topic).is_empty();
        let crosses_regions = registered
            .as_ref()
            .map_or(has_remotes, |found| found.replicated && (has_remotes || found.is_imported()));
        let found = self.ask(|reply| PartitionMsg::Subscription(name.clone(), registered, reply)).await?;
        let missing = || Error::unavailable(format!("subscription {name} cannot be registered yet"));
        Ok(Attachable { crosses_regions, ..found.ok_or_else(missing)? })
    }

    /// Takes a subscription off this partition, with its backlog. It is deleted once no partition has it.
    pub(super) async fn unsubscribe(&self, name: &SubscriptionName) -> Result<()> {
        self.0.shared.services.catalog.leave_partition(&self.topic().name, name, self.index()).await?;
        // A refresh drops the cursor. If this one fails, the next does.
        drop(self.refresh(name).await);
        Ok(())
    }

    /// Moves a subscription. The answer comes once that is durable.
    pub async fn move_cursor(&self, name: &SubscriptionName, change: CursorMove) -> Result<()> {
        let topic = self.topic();
        let registration = self.0.shared.services.catalog.registration(topic.id, name).await?;
        if let Some(group) = registration.as_ref().filter(|found| found.group.is_some()) {
            let broker = self.0.shared.broker().ok_or_else(crate::moved)?;
            broker.group(&topic.name.namespace(), name.clone()).check_empty().await?;
            if !group.is_share_group {
                return self.move_group(SubscriptionId(group.id), name, change).await;
            }
        }
        self.move_subscription(name, registration, change).await
    }

    /// Moves a subscription or a share group, of which the catalog has just said this.
    pub(super) async fn move_subscription(
        &self,
        name: &SubscriptionName,
        registration: Option<Registration>,
        change: CursorMove,
    ) -> Result<()> {
        let topic = self.topic();
        // Clients move a subscription in each of its topic's partitions.
        if registration.as_ref().is_some_and(|found| !found.covers(self.index())) {
            return Ok(());
        }
        let registered = registration.clone().map(Box::new);
        let found = self.ask(|reply| PartitionMsg::Subscription(name.clone(), registered, reply));
        let missing =
            || Error::new(ErrorCode::NOT_FOUND, format!("topic {} has no subscription {name}", topic.name));
        let Attachable { address, .. } =
            found.await?.filter(|_| registration.is_some()).ok_or_else(missing)?;
        let moved = match change {
            CursorMove::Seek(position) => {
                let offset = self.locate(&position).await?;
                match registration.filter(|found| found.replicated).map(|found| SubscriptionId(found.id)) {
                    Some(id) => {
                        self.0
                            .address
                            .ask(|reply| {
                                PartitionMsg::Request(
                                    Request::ChangeAcks(AckRequest::Seek(id, offset)),
                                    Asker::done(reply),
                                )
                            })
                            .await
                    }
                    None => address.ask(|reply| SubscriptionMsg::Seek(offset, reply)).await,
                }
            }
            CursorMove::Skip(count) => address.ask(|reply| SubscriptionMsg::SkipCount(count, reply)).await,
        };
        moved.ok_or_else(|| {
            Error::new(ErrorCode::OUTCOME_UNKNOWN, "the partition moved while the subscription did")
        })?
    }

    /// Compacts the partition up to its present end.
    pub async fn compact(&self) -> Result<()> {
        self.request(Request::Compact, Asker::Compactor).await
    }

    /// Closes the partition as for a move, so that its clients attach again, and waits until it has ended.
    pub async fn unload(&self) {
        self.tell(Event::HandOver);
        self.ended().await;
    }

    /// Describes the partition, after taking in any new subscription.
    pub async fn describe(&self) -> Result<PartitionInfo> {
        let (outline, actors) = self.request(Request::Describe, Asker::Outline).await?;
        let (log, ledgers) = (&self.0.log, &self.0.shared.services.ledgers);
        let mut subscriptions = outline.groups;
        for address in actors {
            subscriptions.push(address.ask(SubscriptionMsg::Describe).await.ok_or_else(crate::moved)?);
        }
        for info in &mut subscriptions {
            info.oldest_unacked = log.entry_at(info.floor).await?.map(|entry| entry.envelope.append_time);
        }
        subscriptions.sort_by(|left, right| left.name.cmp(&right.name));
        let snapshot = log.snapshot();
        let mut segments: Vec<_> =
            snapshot.segments.iter().rev().take(DESCRIBED_LEDGERS_MAX).cloned().collect();
        segments.reverse();
        let described = stream::iter(segments).map(|segment| async move {
            let (copies, open) =
                (ledgers.describe(segment.ledger).await?, Some(segment.ledger) == outline.data_ledger);
            Result::Ok(LedgerInfo {
                start_offset: segment.start,
                end_offset: segment.end,
                bytes: segment.bytes,
                open,
                copies,
            })
        });
        Ok(PartitionInfo {
            index: self.index(),
            owner: self.0.shared.services.cluster.me.address.clone(),
            start_offset: snapshot.start(),
            end_offset: snapshot.end(),
            stable_offset: snapshot.transactions.first_open().map(|_| snapshot.stable()),
            bytes: snapshot.bytes_from(0),
            compacted_to: Some(snapshot.compacted.to).filter(|to| *to > 0),
            compacting: outline.is_compacting,
            ledgers: described.buffered(16).try_collect::<Vec<_>>().await.map_err(|error: Error| error)?,
            state_ledger: match outline.state_ledger {
                Some(ledger) => Some(ledgers.describe(ledger).await?),
                None => None,
            },
            producers: outline.producers,
            subscriptions,
        })
    }

    /// An offset at or before every message of `origin` from `sequence` on.
    pub fn offset_before(&self, origin: &Origin, sequence: u64) -> Offset {
        let log = self.0.log.snapshot();
        let reaches = |(of, held): &(Origin, Range<u64>)| of == origin && held.end > sequence;
        let first = log.segments.iter().find(|segment| segment.origins.iter().any(reaches));
        first.map_or(log.end(), |segment| segment.start)
    }

    /// Stores an outside log's entries at the offsets that they name, and no messages at the others below `end`. Those that
    /// are here already are dropped. It is queued by the call itself, and ends once they are committed.
    pub fn import(
        &self,
        entries: Vec<Entry>,
        end: Offset,
        credit: Credit,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.touch();
        self.request(Request::Import(entries, end), |reply| Asker::Done(reply, credit))
    }

    /// Stores other regions' entries, in order, dropping those that are here already. It is queued by the
    /// call itself, so calls may be pipelined, and it ends once the entries are committed. If one does not
    /// follow what its origin has here, it and those after it are refused.
    pub fn replicate(
        &self,
        mut entries: Vec<Replicated>,
        credit: Credit,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.touch();
        let spans = if self.is_tracing() { self.trace_replicated(&mut entries) } else { Vec::new() };
        let answer = self
            .0
            .address
            .ask(|reply| PartitionMsg::Request(Request::Replicate(entries), Asker::Done(reply, credit)));
        async {
            let outcome = answer.await.unwrap_or_else(|| Err(super::producer::outcome_unknown()));
            spans.into_iter().for_each(|span| span.end_as(&outcome));
            outcome
        }
    }
}
