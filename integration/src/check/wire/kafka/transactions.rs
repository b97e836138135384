//! A transactional producer, in either of Kafka's two schemes. It repeats a call for as long as real clients would.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, Bytes};
use geminga_client::Offset;
use tokio::time::{Instant, sleep};

use super::{Api, Connection, CoordinatorKind, Fields, Leader, Reply};
use crate::check::wire::records::{self, Record};
use crate::check::wire::{Failure, Gateways, Result};

const OFFSET_FETCH_FLEXIBLE: Api = Api(9, 7);
const INIT_PRODUCER_ID: Api = Api(22, 1);
const ADD_PARTITIONS_TO_TXN: Api = Api(24, 2);
const ADD_OFFSETS_TO_TXN: Api = Api(25, 2);
const END_TXN: Api = Api(26, 2);
const END_TXN_RENEWING: Api = Api(26, 5);
const TXN_OFFSET_COMMIT: Api = Api(28, 2);
const TXN_OFFSET_COMMIT_RENEWING: Api = Api(28, 5);

/// Those of a leader or a coordinator that is missing, elsewhere, loading or slow, of too few copies, of a transaction
/// that is still ending, and of a position that waits for one.
const RETRIABLE_CODES: &[i16] = &[3, 5, 6, 7, 14, 15, 16, 19, 51, 56, 88];
const RETRY_TIME_MAX: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// How a producer runs its transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// It adds each partition before it writes there, and keeps its epoch.
    Classic,
    /// KIP-890's second: a write adds its partition, and each end raises the epoch.
    Renewing,
}

/// A producer of one topic. After any failure it is of no more use, and a new one takes its transactional id.
pub struct TransactionalProducer {
    gateways: Gateways,
    topic: String,
    scheme: Scheme,
    id: i64,
    epoch: i16,
    /// Its key is the transactional id.
    coordinator: Coordinator,
    leaders: BTreeMap<u32, Leader>,
    sequences: BTreeMap<u32, i32>,
    /// The last EndTxn that succeeded.
    last_end: Option<(Api, Fields)>,
}

/// A copy of an EndTxn that lies in a connection which its producer has given up.
pub struct DelayedEnd {
    connection: Connection,
    api: Api,
    request: Fields,
}

impl TransactionalProducer {
    /// Takes the transactional id `name` from whoever has it, once the last transaction of that has ended.
    pub async fn init(
        gateways: &Gateways,
        topic: &str,
        name: &str,
        scheme: Scheme,
        timeout: Duration,
    ) -> Result<Self> {
        let mut coordinator = Coordinator::new(gateways, name, CoordinatorKind::Transaction);
        let request = Fields::default().string(name).millis(timeout);
        let read = |mut reply: Bytes| {
            reply.throttle();
            reply.code().map(|()| (reply.get_i64(), reply.get_i16()))
        };
        let (id, epoch) = coordinator.call(INIT_PRODUCER_ID, &request, Retries::new(), read).await?;
        Ok(Self {
            gateways: gateways.clone(),
            topic: topic.into(),
            scheme,
            id,
            epoch,
            coordinator,
            leaders: BTreeMap::new(),
            sequences: BTreeMap::new(),
            last_end: None,
        })
    }

    /// Makes ready to write to a partition.
    pub async fn add_partition(&mut self, partition: u32) -> Result<()> {
        if self.scheme == Scheme::Renewing {
            return Ok(());
        }
        let request = self.identify().partition(&self.topic, partition);
        let read = |mut reply: Bytes| {
            reply.throttle();
            reply.partition(&self.topic, partition);
            reply.code()
        };
        self.coordinator.call(ADD_PARTITIONS_TO_TXN, &request, Retries::new(), read).await
    }

    /// Returns the record's offset, unless the broker has forgotten that.
    pub async fn write(&mut self, partition: u32, record: Record) -> Result<Option<Offset>> {
        let sequence = self.sequences.entry(partition).or_default();
        let time = self.gateways.clock.now();
        let batch = records::encode_transactional(self.id, self.epoch, *sequence, time, &[record]);
        *sequence += 1;
        let leader = self.leaders.entry(partition);
        let leader = leader.or_insert_with(|| Leader::of(&self.gateways, &self.topic, partition));
        let retries = Retries::new();
        loop {
            match leader.produce_in_transaction(&self.coordinator.key, self.scheme, &batch).await {
                Ok(offset) => return Ok(offset),
                Err(failure) => retries.pause_after(failure).await?,
            }
        }
    }

    /// Makes `offset` the group's position, if the transaction commits.
    pub async fn stage(&mut self, group: &mut GroupPosition, offset: Offset) -> Result<()> {
        let GroupPosition { coordinator, topic, partition } = group;
        let name = &self.coordinator.key;
        if self.scheme == Scheme::Renewing {
            let request = Fields::flexible().compact_string(name).compact_string(&coordinator.key);
            // No generation, member or instance.
            let request = request.i64(self.id).i16(self.epoch).i32(-1).compact_string("").i8(0);
            let request = request.compact_partition(topic, *partition).i64(offset as i64).i32(-1);
            let request = request.compact_string("").no_tags().no_tags().no_tags();
            let read = |mut reply: Bytes| {
                reply.no_tags();
                reply.throttle();
                reply.compact_partition(topic, *partition);
                reply.code()
            };
            return coordinator.call(TXN_OFFSET_COMMIT_RENEWING, &request, Retries::new(), read).await;
        }
        let request = Fields::default().string(name).string(&coordinator.key).i64(self.id).i16(self.epoch);
        let request = request.partition(topic, *partition).i64(offset as i64).i32(-1).string("");
        let adding = self.identify().string(&coordinator.key);
        self.coordinator.call(ADD_OFFSETS_TO_TXN, &adding, Retries::new(), only_code).await?;
        let read = |mut reply: Bytes| {
            reply.throttle();
            reply.partition(topic, *partition);
            reply.code()
        };
        // In this scheme no broker could tell a late copy from a commit of the next transaction, so an unanswered one
        // has to cost the producer its epoch.
        let retries = Retries { repeats_unanswered: false, ..Retries::new() };
        coordinator.call(TXN_OFFSET_COMMIT, &request, retries, read).await
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.end(true).await
    }

    pub async fn abort(&mut self) -> Result<()> {
        self.end(false).await
    }

    /// Gives up the connection to the coordinator, as if the last EndTxn had been delayed there and sent again.
    pub fn delay_last_end(&mut self) -> Option<DelayedEnd> {
        let (api, request) = self.last_end.take()?;
        Some(DelayedEnd { connection: self.coordinator.connection.take()?, api, request })
    }

    /// Lets it arrive. In the classic scheme, only a broker that has heard from the producer since can know it for late.
    pub async fn deliver(&mut self, delayed: DelayedEnd) {
        let DelayedEnd { mut connection, api, request } = delayed;
        let current = self.coordinator.connection.as_ref();
        if self.scheme == Scheme::Renewing || current.is_some_and(|it| it.address == connection.address) {
            drop(connection.call(api, request).await);
        }
    }

    async fn end(&mut self, commits: bool) -> Result<()> {
        if self.scheme == Scheme::Classic {
            let request = self.identify().i8(commits.into());
            self.coordinator.call(END_TXN, &request, Retries::new(), only_code).await?;
            self.last_end = Some((END_TXN, request));
            return Ok(());
        }
        let request = Fields::flexible().compact_string(&self.coordinator.key).i64(self.id).i16(self.epoch);
        let request = request.i8(commits.into()).no_tags();
        let read = |mut reply: Bytes| {
            reply.no_tags();
            reply.throttle();
            reply.code().map(|()| (reply.get_i64(), reply.get_i16()))
        };
        (self.id, self.epoch) =
            self.coordinator.call(END_TXN_RENEWING, &request, Retries::new(), read).await?;
        self.sequences.clear();
        self.last_end = Some((END_TXN_RENEWING, request));
        Ok(())
    }

    fn identify(&self) -> Fields {
        Fields::default().string(&self.coordinator.key).i64(self.id).i16(self.epoch)
    }
}

/// The position in one partition of a group that has no members.
pub struct GroupPosition {
    coordinator: Coordinator,
    topic: String,
    partition: u32,
}

impl GroupPosition {
    pub fn of(gateways: &Gateways, group: &str, topic: &str, partition: u32) -> Self {
        let coordinator = Coordinator::new(gateways, group, CoordinatorKind::Group);
        Self { coordinator, topic: topic.into(), partition }
    }

    /// Reads it with `require_stable`, which waits for the transactions that would move it.
    pub async fn fetch(&mut self) -> Result<Option<Offset>> {
        let Self { coordinator, topic, partition } = self;
        let request =
            Fields::flexible().compact_string(&coordinator.key).compact_partition(topic, *partition);
        let request = request.no_tags().i8(1).no_tags();
        let read = |mut reply: Bytes| {
            // The group's code is last but for the tags.
            reply.split_off(reply.len() - 3).code()?;
            reply.no_tags();
            reply.throttle();
            reply.compact_partition(topic, *partition);
            let offset = reply.get_i64();
            let _leader_epoch = reply.get_i32();
            let _metadata = reply.compact_string();
            reply.code().map(|()| offset.try_into().ok())
        };
        coordinator.call(OFFSET_FETCH_FLEXIBLE, &request, Retries::new(), read).await
    }
}

/// The coordinator of a group or a transactional id, which is looked up again after any failure.
struct Coordinator {
    gateways: Gateways,
    key: String,
    kind: CoordinatorKind,
    connection: Option<Connection>,
}

impl Coordinator {
    fn new(gateways: &Gateways, key: &str, kind: CoordinatorKind) -> Self {
        Self { gateways: gateways.clone(), key: key.into(), kind, connection: None }
    }

    async fn call<T>(
        &mut self,
        api: Api,
        request: &Fields,
        retries: Retries,
        read: impl Fn(Bytes) -> Result<T>,
    ) -> Result<T> {
        loop {
            let failure = match self.call_once(api, request.clone()).await.and_then(&read) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            self.connection = None;
            retries.pause_after(failure).await?;
        }
    }

    async fn call_once(&mut self, api: Api, request: Fields) -> Result<Bytes> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::to_coordinator(&self.gateways, &self.key, self.kind).await?,
        };
        let reply = connection.call(api, request).await?;
        self.connection = Some(connection);
        Ok(reply)
    }
}

/// Says whether a call is made again.
struct Retries {
    deadline: Instant,
    repeats_unanswered: bool,
}

impl Retries {
    fn new() -> Self {
        Self { deadline: Instant::now() + RETRY_TIME_MAX, repeats_unanswered: true }
    }

    /// Returns the failure if it is final.
    async fn pause_after(&self, failure: Failure) -> Result<()> {
        let is_retriable = match &failure {
            Failure::Code(code) => RETRIABLE_CODES.contains(code),
            Failure::Other(_) => self.repeats_unanswered,
        };
        if !is_retriable || Instant::now() >= self.deadline {
            return Err(failure);
        }
        sleep(RETRY_PAUSE).await;
        Ok(())
    }
}

fn only_code(mut reply: Bytes) -> Result<()> {
    reply.throttle();
    reply.code()
}
