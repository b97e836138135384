//! One connection to a broker of Kafka, with one request at a time.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;

use geminga_gateway_kafka::messages::{Api, cluster, configs, connecting, groups, records};
use geminga_gateway_kafka::wire::{Field, Layout, Reader, Writer};
use geminga_protocol::rpc::Socket;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::{Credit, MemoryPool, read_frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{check, malformed};

const CLIENT_ID: &str = "geminga-mirror";
/// A fetch's first batch comes whole, whatever was asked for. This is above the largest that can be stored.
const REPLY_BYTES_MAX: usize = 32 << 20;
/// Enough for the Metadata of 100,000 partitions with three replicas.
const REPLY_ITEMS_MAX: usize = 1 << 20;

/// A request.
pub(super) trait Call: Field + Sync {
    type Reply: Field + Send;
    const API: Api;
    /// Those that have the fields which a mirror relies on. Kafka 2.8 has one of each.
    const VERSIONS: RangeInclusive<i16>;
}

macro_rules! calls {
    ($($api:ident $versions:expr => $family:ident::{$request:ident, $reply:ident};)*) => {$(
        impl Call for $family::$request {
            type Reply = $family::$reply;
            const API: Api = Api::$api;
            const VERSIONS: RangeInclusive<i16> = $versions;
        }
    )*};
}

calls! {
    ApiVersions 0..=0 => connecting::{ApiVersionsRequest, ApiVersionsResponse};
    SaslHandshake 1..=1 => connecting::{SaslHandshakeRequest, SaslHandshakeResponse};
    SaslAuthenticate 0..=2 => connecting::{SaslAuthenticateRequest, SaslAuthenticateResponse};
    Metadata 10..=12 => cluster::{MetadataRequest, MetadataResponse};
    DescribeConfigs 1..=4 => configs::{DescribeConfigsRequest, DescribeConfigsResponse};
    Fetch 11..=12 => records::{FetchRequest, FetchResponse};
    ListOffsets 4..=7 => records::{ListOffsetsRequest, ListOffsetsResponse};
    OffsetForLeaderEpoch 3..=4 => records::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
    ListGroups 4..=4 => groups::{ListGroupsRequest, ListGroupsResponse};
    DescribeGroups 0..=5 => groups::{DescribeGroupsRequest, DescribeGroupsResponse};
    OffsetFetch 7..=7 => groups::{OffsetFetchRequest, OffsetFetchResponse};
}

/// After an error, or a call that was dropped, it must not be used again.
pub(super) struct Connection {
    socket: Box<dyn Socket>,
    /// By the key of each API.
    served: BTreeMap<i16, RangeInclusive<i16>>,
    correlation: i32,
}

impl Connection {
    pub async fn open(socket: Box<dyn Socket>) -> Result<Self> {
        let served = BTreeMap::from([(Api::ApiVersions as i16, 0..=0)]);
        let mut connection = Self { socket, served, correlation: 0 };
        let (reply, _) = connection.call(&connecting::ApiVersionsRequest::default(), None).await?;
        check(reply.error_code, "its versions")?;
        connection.served =
            reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    pub async fn call<C: Call>(
        &mut self,
        request: &C,
        memory: Option<&MemoryPool>,
    ) -> Result<(C::Reply, Credit)> {
        let layout = C::API.layout(self.version_of::<C>()?);
        self.correlation = self.correlation.wrapping_add(1);
        let frame = frame(self.correlation, layout, request);
        self.socket.write_all(&frame).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)?;

        let size = self.socket.read_u32().await.map_err(broken)? as usize;
        if size > REPLY_BYTES_MAX {
            let why =
                format!("it has {size} bytes, and the limit is {REPLY_BYTES_MAX}: check the port and TLS");
            return Err(malformed(why));
        }
        let credit = match memory {
            // Each batch is copied out of the frame.
            Some(memory) => memory.take(2 * size).await,
            None => Credit::default(),
        };
        let frame = read_frame(&mut self.socket, size).await.map_err(broken)?;
        let mut reader = Reader::with_items_max(frame, REPLY_ITEMS_MAX);
        if reader.read::<i32>().map_err(malformed)? != self.correlation {
            return Err(malformed("it answers another request"));
        }
        reader.layout = layout;
        reader.tagged(|_, _| Ok(())).map_err(malformed)?;
        Ok((reader.read().map_err(malformed)?, credit))
    }

    fn version_of<C: Call>(&self) -> Result<i16> {
        let served = self.served.get(&(C::API as i16));
        C::VERSIONS.rev().find(|version| served.is_some_and(|served| served.contains(version))).ok_or_else(
            || {
                let message =
                    format!("it lacks {:?} {:?}: a mirror needs Kafka 2.8 or later", C::API, C::VERSIONS);
                Error::new(ErrorCode::UNSUPPORTED, message)
            },
        )
    }
}

fn frame<C: Call>(correlation: i32, layout: Layout, request: &C) -> Vec<u8> {
    let header = [
        &(C::API as i16).to_be_bytes()[..],
        &layout.version.to_be_bytes(),
        &correlation.to_be_bytes(),
        &Writer::encode(Layout::default(), &CLIENT_ID.to_owned()),
        // No tagged fields.
        &[0][..usize::from(layout.is_flexible)],
    ]
    .concat();
    let body = Writer::encode(layout, request);
    [&((header.len() + body.len()) as u32).to_be_bytes()[..], &header, &body].concat()
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            Error::unavailable("it closed the connection: if that lasts, check whether it wants TLS or SASL")
        }
        _ => Error::unavailable(error.to_string()),
    }
}
