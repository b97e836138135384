//! A connection that sends and expects single frames. Its producer and its consumer are those of the topic `t`.

use bytes::Bytes;
use geminga_entry::pulsar::Parts;
use geminga_entry::pulsar::metadata::MessageMetadata;
use geminga_gateway_pulsar::commands::*;
use geminga_gateway_pulsar::frame::{Frame, Reader, encode};
use geminga_integration::{TestRegion, within};
use geminga_runtime::MemoryPool;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

pub const SHARED: i32 = 1;
pub const FAILOVER: i32 = 2;

pub struct Wire(Reader<OwnedReadHalf>, pub OwnedWriteHalf);

/// The body of the next command, which must be of this kind.
macro_rules! expect {
    ($wire:expr, $kind:ident) => {
        match $wire.next().await.expect("the connection is open").command {
            Command::$kind(body) => body,
            other => panic!("{other:?} came for {}", stringify!($kind)),
        }
    };
}

impl Wire {
    pub async fn to(region: &TestRegion) -> Self {
        Self::connect(region.node().address("pulsar").unwrap()).await
    }

    pub async fn connect(address: &str) -> Self {
        Self::connect_as(address, "").await
    }

    pub async fn connect_as(address: &str, client_version: &str) -> Self {
        let (source, sink) = TcpStream::connect(address).await.unwrap().into_split();
        let share = MemoryPool::new(64 << 20);
        let mut wire = Self(Reader::new(source, share.clone(), share), sink);
        wire.send(Command::Connect(Connect {
            client_version: client_version.into(),
            protocol_version: Some(12),
            ..Default::default()
        }))
        .await;
        assert_eq!(expect!(wire, Connected).protocol_version, Some(12));
        wire
    }

    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            let frame = within(self.0.next()).await.ok()??;
            if !matches!(frame.command, Command::Ping(_)) {
                return Some(frame);
            }
        }
    }

    pub async fn answer_a_ping(&mut self) {
        let frame = within(self.0.next()).await.unwrap().expect("the connection is open");
        assert_eq!(frame.command, Command::Ping(Empty {}));
        self.send(Command::Pong(Empty {})).await;
    }

    pub async fn send(&mut self, command: Command) {
        self.1.write_all(&encode(&command, 0)).await.unwrap();
    }

    pub async fn open_producer(&mut self) {
        self.send(Command::Producer(Producer { topic: "t".into(), ..Default::default() })).await;
        expect!(self, ProducerSuccess);
    }

    pub async fn publish(&mut self, send: Publish, body: &[u8]) {
        self.1.write_all(&[&encode(&Command::Send(send), body.len()), body].concat()).await.unwrap();
    }

    pub async fn store(&mut self, count: u64) {
        self.open_producer().await;
        for _ in 0..count {
            self.publish(Publish::default(), &body(MessageMetadata::default())).await;
            expect!(self, SendReceipt);
        }
    }

    pub async fn subscribe(&mut self, request: Subscribe) {
        let (topic, subscription) = ("t".into(), "s".into());
        self.send(Command::Subscribe(Subscribe {
            topic,
            subscription,
            initial_position: Some(1),
            ..request
        }))
        .await;
        expect!(self, Success);
    }

    pub async fn flow(&mut self, permits: u32) {
        self.send(Command::Flow(Flow { consumer_id: 0, permits })).await;
    }

    pub async fn stats(&mut self) -> StatsResponse {
        self.send(Command::Stats(Stats::default())).await;
        expect!(self, StatsResponse)
    }
}

pub fn body(metadata: MessageMetadata) -> Bytes {
    Parts::new(&metadata, "value".into()).joined()
}
