//! The calls that go to a partition's leader.

use std::time::Duration;

use bytes::{Buf, Bytes};
use geminga_client::Offset;

use super::{Api, Connection, DUPLICATE_SEQUENCE_NUMBER, Fields, Reply, Scheme, leaders};
use crate::check::wire::records::{self, Record};
use crate::check::wire::{Failure, Gateways, Result};

const PRODUCE: Api = Api(0, 7);
const PRODUCE_RENEWING: Api = Api(0, 12);
const FETCH: Api = Api(1, 11);
const LIST_OFFSETS: Api = Api(2, 2);
const INIT_PRODUCER_ID: Api = Api(22, 1);

const ACKS_ALL: i16 = -1;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
const EARLIEST: i64 = -2;
/// Shorter than many faults, so that batches time out and are stored all the same.
const PRODUCE_TIME_MAX: Duration = Duration::from_secs(2);
const FETCH_WAIT: Duration = Duration::from_millis(300);
/// Small, so that a backlog takes many fetches.
const FETCH_BYTES_MAX: i32 = 8 << 10;

pub async fn new_producer_id(gateways: &Gateways) -> Result<i64> {
    let request = Fields::default().null_string().i32(-1);
    let mut reply = Connection::bootstrap(gateways).await?.call(INIT_PRODUCER_ID, request).await?;
    reply.throttle();
    reply.code()?;
    Ok(reply.get_i64())
}

/// What one fetch got.
pub struct Fetched {
    pub records: Vec<(Offset, Record)>,
    /// The offset to ask for next.
    pub next: Offset,
    /// The high watermark.
    pub end: Offset,
    /// The last stable offset.
    pub stable: Offset,
}

/// One partition's leader. As real clients do, it looks that up again after any error, and keeps its connection
/// if that is sound and the leader is the same.
pub struct Leader {
    gateways: Gateways,
    topic: String,
    partition: u32,
    connection: Option<Connection>,
    is_in_doubt: bool,
}

impl Leader {
    pub fn of(gateways: &Gateways, topic: &str, partition: u32) -> Self {
        let (gateways, topic) = (gateways.clone(), topic.into());
        Self { gateways, topic, partition, connection: None, is_in_doubt: true }
    }

    /// Sends every batch before it reads a reply. Each that is stored has its offset, unless the broker has forgotten that.
    pub async fn produce(&mut self, batches: &[Bytes]) -> Result<Vec<Result<Option<Offset>>>> {
        let (topic, partition) = (self.topic.clone(), self.partition);
        let connection = self.connection().await?;
        for batch in batches {
            let request = Fields::default().null_string().i16(ACKS_ALL).millis(PRODUCE_TIME_MAX);
            connection.send(PRODUCE, request.partition(&topic, partition).bytes(batch)).await?;
        }
        let mut outcomes = Vec::new();
        while !connection.is_idle() {
            let mut reply = match connection.receive(Duration::ZERO).await {
                Ok(reply) => reply,
                Err(failure) => {
                    outcomes.resize(batches.len(), Err(failure));
                    break;
                }
            };
            reply.partition(&topic, partition);
            outcomes.push(stored_at(&mut reply));
        }
        self.is_in_doubt = outcomes.iter().any(Result::is_err);
        Ok(outcomes)
    }

    /// Sends one batch of the producer that has the transactional id `name`.
    pub async fn produce_in_transaction(
        &mut self,
        name: &str,
        scheme: Scheme,
        batch: &[u8],
    ) -> Result<Option<Offset>> {
        let mut reply;
        if scheme == Scheme::Classic {
            let request = Fields::default().string(name).i16(ACKS_ALL).millis(PRODUCE_TIME_MAX);
            let request = request.partition(&self.topic, self.partition).bytes(batch);
            reply = self.connection().await?.call(PRODUCE, request).await?;
            reply.partition(&self.topic, self.partition);
        } else {
            let request = Fields::flexible().compact_string(name).i16(ACKS_ALL).millis(PRODUCE_TIME_MAX);
            let request = request.compact_partition(&self.topic, self.partition).compact_bytes(batch);
            let request = request.no_tags().no_tags().no_tags();
            reply = self.connection().await?.call(PRODUCE_RENEWING, request).await?;
            reply.no_tags();
            reply.compact_partition(&self.topic, self.partition);
        }
        let offset = stored_at(&mut reply)?;
        self.is_in_doubt = false;
        Ok(offset)
    }

    pub async fn fetch(&mut self, from: Offset) -> Result<Fetched> {
        self.fetch_at(READ_UNCOMMITTED, from).await
    }

    pub async fn fetch_committed(&mut self, from: Offset) -> Result<Fetched> {
        self.fetch_at(READ_COMMITTED, from).await
    }

    async fn fetch_at(&mut self, isolation: i8, from: Offset) -> Result<Fetched> {
        let limits = Fields::default().i32(-1).millis(FETCH_WAIT).i32(1).i32(FETCH_BYTES_MAX);
        // No session.
        let request = limits.i8(isolation).i32(0).i32(-1).partition(&self.topic, self.partition);
        // No leader epoch, log start, forgotten topics or rack.
        let request = request.i32(-1).i64(from as i64).i64(-1).i32(FETCH_BYTES_MAX).i32(0).string("");
        let mut reply = self.connection().await?.call(FETCH, request).await?;
        reply.throttle();
        reply.code()?;
        let _session = reply.get_i32();
        self.answer(&mut reply)?;
        let (end, stable, _start) = (reply.get_u64(), reply.get_u64(), reply.get_i64());
        let (aborted, _replica) = (reply.get_i32(), reply.get_i32());
        assert!(
            aborted <= 0,
            "the broker leaves aborted messages out, so it lists none for the reader to drop"
        );
        let (records, next) = records::decode(reply.blob(), from);
        Ok(Fetched { records, next, end, stable })
    }

    pub async fn earliest(&mut self) -> Result<Offset> {
        let request = Fields::default().i32(-1).i8(0).partition(&self.topic, self.partition).i64(EARLIEST);
        let mut reply = self.connection().await?.call(LIST_OFFSETS, request).await?;
        reply.throttle();
        self.answer(&mut reply)?;
        let _time = reply.get_i64();
        Ok(reply.get_u64())
    }

    /// Reads a reply's partition as far as its code.
    fn answer(&mut self, reply: &mut Bytes) -> Result<()> {
        reply.partition(&self.topic, self.partition);
        reply.code()?;
        self.is_in_doubt = false;
        Ok(())
    }

    /// The leader is in doubt from here until a call has succeeded.
    async fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.take_if(|connection| !connection.is_idle());
        if std::mem::replace(&mut self.is_in_doubt, true) || self.connection.is_none() {
            let leaders = leaders(&self.gateways, &self.topic).await?;
            let address = leaders.into_iter().nth(self.partition as usize).flatten();
            let address = address.ok_or_else(|| Failure::Other("the partition has no leader".into()))?;
            if self.connection.as_ref().is_none_or(|connection| connection.address != address) {
                self.connection = Some(Connection::open(&self.gateways, address).await?);
            }
        }
        Ok(self.connection.as_mut().expect("it was opened above"))
    }
}

/// Reads a partition's answer to a Produce, from its code on.
fn stored_at(reply: &mut Bytes) -> Result<Option<Offset>> {
    match reply.code() {
        Err(failure) if failure == DUPLICATE_SEQUENCE_NUMBER => Ok(None),
        stored => stored.map(|()| Some(reply.get_u64())),
    }
}
