//! A connection to a Pulsar broker, with the gateway's own codec of commands.

use bytes::{Buf, Bytes};
use geminga_entry::pulsar::Body;
use geminga_gateway_pulsar::commands::{
    Command, Connect, Empty, Lookup, MessageId, Producer, Publish, Subscribe,
};
use geminga_gateway_pulsar::frame::{Frame, Reader, encode};
use geminga_node::Endpoint;
use geminga_protocol::rpc::Socket;
use geminga_runtime::MemoryPool;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::{Instant, timeout, timeout_at};

use super::{CALL_TIME_MAX, Failure, Gateways, Result};

const PROTOCOL_VERSION: i32 = 19;
/// The magic number and the checksum.
const CHECKSUM_BYTES: usize = 6;

pub struct Connection {
    frames: Reader<ReadHalf<Box<dyn Socket>>>,
    sink: WriteHalf<Box<dyn Socket>>,
}

impl Connection {
    /// Looks a partition up, and subscribes at its owner.
    pub async fn subscribe(gateways: &Gateways, request: Subscribe) -> Result<Self> {
        let mut owner = Self::to_owner(gateways, &request.topic).await?;
        match owner.call(Command::Subscribe(request)).await? {
            Command::Success(_) => Ok(owner),
            other => Err(unexpected(&other)),
        }
    }

    /// Looks a partition up, and opens a new producer at its owner.
    pub async fn produce(gateways: &Gateways, topic: String) -> Result<Self> {
        let mut owner = Self::to_owner(gateways, &topic).await?;
        match owner.call(Command::Producer(Producer { topic, ..Producer::default() })).await? {
            Command::ProducerSuccess(_) => Ok(owner),
            other => Err(unexpected(&other)),
        }
    }

    pub async fn to_any(gateways: &Gateways) -> Result<Self> {
        Self::open(gateways, &gateways.any(Endpoint::Pulsar)).await
    }

    async fn to_owner(gateways: &Gateways, topic: &str) -> Result<Self> {
        let mut any = Self::to_any(gateways).await?;
        let lookup = Lookup { topic: topic.into(), ..Lookup::default() };
        let url = match any.call(Command::Lookup(lookup)).await? {
            Command::LookupResponse(found) if found.error.is_none() => found.url().to_owned(),
            other => return Err(unexpected(&other)),
        };
        Self::open(gateways, url.trim_start_matches("pulsar://")).await
    }

    /// Sends a message, and waits for its receipt.
    pub async fn publish(&mut self, request: Publish, body: &[u8]) -> Result<MessageId> {
        let frame = [&encode(&Command::Send(request), body.len()), body].concat();
        timeout(CALL_TIME_MAX, self.sink.write_all(&frame)).await??;
        match self.answer().await? {
            Command::SendReceipt(receipt) => Ok(receipt.message_id.expect("a receipt has an id")),
            other => Err(unexpected(&other)),
        }
    }

    pub async fn call(&mut self, command: Command) -> Result<Command> {
        self.send(command).await?;
        self.answer().await
    }

    pub async fn send(&mut self, command: Command) -> Result<()> {
        Ok(timeout(CALL_TIME_MAX, self.sink.write_all(&encode(&command, 0))).await??)
    }

    /// The next frame that is no ping, if one begins before `deadline`.
    pub async fn next(&mut self, deadline: Instant) -> Result<Option<Frame>> {
        while let Ok(heard) = timeout_at(deadline, self.frames.heard()).await {
            heard?;
            match timeout(CALL_TIME_MAX, self.frames.next()).await?? {
                None => return Err(Failure::Other("the broker closed the connection".into())),
                Some(Frame { command: Command::Ping(_), .. }) => self.send(Command::Pong(Empty {})).await?,
                frame => return Ok(frame),
            }
        }
        Ok(None)
    }

    async fn open(gateways: &Gateways, address: &str) -> Result<Self> {
        let (source, sink) = tokio::io::split(gateways.connect(address).await?);
        let memory = MemoryPool::new(64 << 20);
        let mut connection = Self { frames: Reader::new(source, memory.clone(), memory), sink };
        let hello = Connect { protocol_version: Some(PROTOCOL_VERSION), ..Connect::default() };
        match connection.call(Command::Connect(hello)).await? {
            Command::Connected(_) => Ok(connection),
            other => Err(unexpected(&other)),
        }
    }

    /// It waits longer than a broker does for a consumer whose place another wants.
    async fn answer(&mut self) -> Result<Command> {
        let answer = self.next(Instant::now() + 2 * CALL_TIME_MAX).await?;
        answer.map(|frame| frame.command).ok_or_else(|| Failure::Other("no answer".into()))
    }
}

pub fn unexpected(command: &Command) -> Failure {
    Failure::Other(format!("the broker said {command:?}"))
}

/// The value of a message that stands alone, as all do but those of a Pulsar producer's batch. `None` if it is damaged.
pub fn value(mut body: Bytes) -> Option<Bytes> {
    Body::receive(body.clone()).ok()?;
    body.advance(CHECKSUM_BYTES);
    let metadata_bytes = body.get_u32() as usize;
    Some(body.split_off(metadata_bytes))
}
