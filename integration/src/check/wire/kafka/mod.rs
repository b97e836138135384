//! Kafka's requests and replies, each at one version, or at one for each scheme of transactions.

mod coordinator;
mod leader;
mod transactions;

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use geminga_node::Endpoint;
use geminga_protocol::rpc::Socket;
use geminga_protocol::varint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

pub use self::coordinator::Membership;
pub use self::leader::{Leader, new_producer_id};
pub use self::transactions::{DelayedEnd, GroupPosition, Scheme, TransactionalProducer};
use super::{CALL_TIME_MAX, Failure, Gateways, Result};

pub const OFFSET_OUT_OF_RANGE: Failure = Failure::Code(1);
pub const COORDINATOR_LOAD_IN_PROGRESS: Failure = Failure::Code(14);
pub const REBALANCE_IN_PROGRESS: Failure = Failure::Code(27);
const DUPLICATE_SEQUENCE_NUMBER: Failure = Failure::Code(46);
const MEMBER_ID_REQUIRED: Failure = Failure::Code(79);

/// An API's key, and the version that is used.
#[derive(Clone, Copy)]
struct Api(i16, i16);

#[derive(Clone, Copy)]
enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

/// A request's body.
#[derive(Clone, Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn i8(mut self, value: i8) -> Self {
        self.0.put_i8(value);
        self
    }

    fn i16(mut self, value: i16) -> Self {
        self.0.put_i16(value);
        self
    }

    fn i32(mut self, value: i32) -> Self {
        self.0.put_i32(value);
        self
    }

    fn i64(mut self, value: i64) -> Self {
        self.0.put_i64(value);
        self
    }

    fn millis(self, span: Duration) -> Self {
        self.i32(span.as_millis() as i32)
    }

    fn null_string(self) -> Self {
        self.i16(-1)
    }

    fn string(self, text: &str) -> Self {
        self.i16(text.len() as i16).raw(text.as_bytes())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        self.i32(bytes.len() as i32).raw(bytes)
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.put_slice(bytes);
        self
    }

    fn array<T>(self, items: impl ExactSizeIterator<Item = T>, put: impl FnMut(Self, T) -> Self) -> Self {
        let count = items.len() as i32;
        items.fold(self.i32(count), put)
    }

    /// Begins a list of topics that has one partition of one topic.
    fn partition(self, topic: &str, index: u32) -> Self {
        self.i32(1).string(topic).i32(1).i32(index as i32)
    }

    /// Begins a request of a flexible version, whose header ends in tagged fields.
    fn flexible() -> Self {
        Self::default().no_tags()
    }

    fn no_tags(self) -> Self {
        self.i8(0)
    }

    fn compact_length(mut self, length: usize) -> Self {
        varint::put(&mut self.0, length as u64 + 1);
        self
    }

    fn compact_bytes(self, bytes: &[u8]) -> Self {
        self.compact_length(bytes.len()).raw(bytes)
    }

    fn compact_string(self, text: &str) -> Self {
        self.compact_bytes(text.as_bytes())
    }

    fn compact_partition(self, topic: &str, index: u32) -> Self {
        self.compact_length(1).compact_string(topic).compact_length(1).i32(index as i32)
    }
}

/// What a reply has beside numbers.
trait Reply: Buf + Sized {
    fn throttle(&mut self) {
        self.get_i32();
    }

    fn code(&mut self) -> Result<()> {
        match self.get_i16() {
            0 => Ok(()),
            code => Err(Failure::Code(code)),
        }
    }

    /// A null one is empty.
    fn string(&mut self) -> String {
        let length = self.get_i16().max(0) as usize;
        String::from_utf8(self.copy_to_bytes(length).into()).expect("a string is UTF-8")
    }

    fn blob(&mut self) -> Bytes {
        let length = self.get_i32().max(0) as usize;
        self.copy_to_bytes(length)
    }

    fn array<T>(&mut self, mut take: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.get_i32()).map(|_| take(self)).collect()
    }

    fn address(&mut self) -> String {
        format!("{}:{}", self.string(), self.get_i32())
    }

    /// Passes what [`Fields::partition`] wrote.
    fn partition(&mut self, topic: &str, index: u32) {
        assert_eq!((self.get_i32(), &*self.string(), self.get_i32(), self.get_u32()), (1, topic, 1, index));
    }

    fn no_tags(&mut self) {
        assert_eq!(self.get_u8(), 0, "the count of tagged fields");
    }

    /// That of a null is 0.
    fn compact_length(&mut self) -> usize {
        let length = self.get_u8();
        assert!(length < 0x80, "no list or string that the workload reads is long");
        length.saturating_sub(1).into()
    }

    fn compact_string(&mut self) -> String {
        let length = self.compact_length();
        String::from_utf8(self.copy_to_bytes(length).into()).expect("a string is UTF-8")
    }

    /// Passes what [`Fields::compact_partition`] wrote.
    fn compact_partition(&mut self, topic: &str, index: u32) {
        assert_eq!((self.compact_length(), &*self.compact_string()), (1, topic));
        assert_eq!((self.compact_length(), self.get_u32()), (1, index));
    }
}

impl Reply for Bytes {}

struct Connection {
    address: String,
    socket: Box<dyn Socket>,
    sent: i32,
    answered: i32,
}

impl Connection {
    async fn open(gateways: &Gateways, address: String) -> Result<Self> {
        Ok(Self { socket: gateways.connect(&address).await?, address, sent: 0, answered: 0 })
    }

    async fn bootstrap(gateways: &Gateways) -> Result<Self> {
        Self::open(gateways, gateways.any(Endpoint::Kafka)).await
    }

    async fn to_coordinator(gateways: &Gateways, key: &str, kind: CoordinatorKind) -> Result<Self> {
        const FIND_COORDINATOR: Api = Api(10, 2);
        let request = Fields::default().string(key).i8(kind as i8);
        let mut reply = Self::bootstrap(gateways).await?.call(FIND_COORDINATOR, request).await?;
        reply.throttle();
        reply.code()?;
        let (_message, _node) = (reply.string(), reply.get_i32());
        Self::open(gateways, reply.address()).await
    }

    /// Whether every request has had its reply, so that the next reply is the next request's.
    fn is_idle(&self) -> bool {
        self.sent == self.answered
    }

    async fn send(&mut self, Api(key, version): Api, body: Fields) -> Result<()> {
        self.sent += 1;
        let request = Fields::default().i16(key).i16(version).i32(self.sent).string("checker").raw(&body.0);
        let frame = Fields::default().bytes(&request.0);
        Ok(timeout(CALL_TIME_MAX, self.socket.write_all(&frame.0)).await??)
    }

    /// `held` is how long the broker may rightly keep the reply back.
    async fn receive(&mut self, held: Duration) -> Result<Bytes> {
        let read = async {
            let mut frame = vec![0; self.socket.read_u32().await? as usize];
            self.socket.read_exact(&mut frame).await.map(|_| Bytes::from(frame))
        };
        let mut reply = timeout(held + CALL_TIME_MAX, read).await??;
        self.answered += 1;
        assert_eq!(reply.get_i32(), self.answered, "replies come in the order of their requests");
        Ok(reply)
    }

    async fn call(&mut self, api: Api, body: Fields) -> Result<Bytes> {
        self.send(api, body).await?;
        self.receive(Duration::ZERO).await
    }
}

/// The address of each partition's leader, if it has one.
pub async fn leaders(gateways: &Gateways, topic: &str) -> Result<Vec<Option<String>>> {
    const METADATA: Api = Api(3, 4);
    let request = Fields::default().i32(1).string(topic).i8(0);
    let mut reply = Connection::bootstrap(gateways).await?.call(METADATA, request).await?;
    reply.throttle();
    let brokers = reply.array(|broker| {
        let (id, address, _rack) = (broker.get_i32(), broker.address(), broker.string());
        (id, address)
    });
    let (_cluster, _controller, _topics) = (reply.string(), reply.get_i32(), reply.get_i32());
    reply.code()?;
    let (_name, _is_internal) = (reply.string(), reply.get_i8());
    Ok(reply.array(|partition| {
        let (_code, _index, leader) = (partition.get_i16(), partition.get_i32(), partition.get_i32());
        let (_replicas, _in_sync) = (partition.array(Buf::get_i32), partition.array(Buf::get_i32));
        brokers.iter().find(|(id, _)| *id == leader).map(|(_, address)| address.clone())
    }))
}
