//! The APIs and versions that are served, a request's header, and ApiVersions, which tells clients of them.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use bytes::Bytes;
use geminga_runtime::{Credit, MemoryPool};

use crate::errors::Code;
use crate::wire::{Parsed, Reader, Writer};

macro_rules! apis {
    ($($name:ident = $key:literal, $versions:expr;)*) => {
        /// The names and keys are the protocol's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(clippy::enum_variant_names)]
        pub(crate) enum Api {
            $($name = $key,)*
        }

        impl Api {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }
        }
    };
}

// These are the versions that ApiVersions lists.
// The maximums are the last versions with no tagged fields, topic ids or leader epochs to check. The minimums
// are low because librdkafka before 2.11 turns features on only if it finds certain old versions listed.
apis! {
    Produce = 0, 0..=7;
    Fetch = 1, 4..=11;
    ListOffsets = 2, 1..=5;
    Metadata = 3, 0..=8;
    OffsetCommit = 8, 2..=7;
    OffsetFetch = 9, 1..=5;
    FindCoordinator = 10, 0..=2;
    JoinGroup = 11, 0..=5;
    Heartbeat = 12, 0..=3;
    LeaveGroup = 13, 0..=3;
    SyncGroup = 14, 0..=3;
    DescribeGroups = 15, 0..=4;
    ListGroups = 16, 0..=2;
    SaslHandshake = 17, 0..=1;
    ApiVersions = 18, 0..=3;
    CreateTopics = 19, 2..=4;
    DeleteTopics = 20, 1..=3;
    DeleteRecords = 21, 0..=1;
    InitProducerId = 22, 0..=1;
    DescribeConfigs = 32, 1..=2;
    AlterConfigs = 33, 0..=1;
    SaslAuthenticate = 36, 0..=1;
    CreatePartitions = 37, 0..=1;
    DeleteGroups = 42, 0..=1;
    IncrementalAlterConfigs = 44, 0..=0;
}

impl Api {
    pub fn with_key(key: i16) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| *api as i16 == key)
    }

    /// The versions that are answered, which are more than are listed. sarama before 1.46 does not look at the list,
    /// and sends the versions of whichever Kafka it was told to expect.
    pub fn served(self) -> RangeInclusive<i16> {
        match self {
            Self::Metadata => 0..=10,
            Self::OffsetCommit => 1..=7,
            Self::OffsetFetch => 1..=7,
            Self::ListGroups | Self::CreateTopics | Self::InitProducerId => 0..=4,
            Self::DeleteTopics => 0..=3,
            Self::DescribeConfigs => 0..=2,
            _ => self.versions(),
        }
    }

    /// Whether a version that is served has the flexible layout. ApiVersions has rules of its own.
    pub fn is_flexible(self, version: i16) -> bool {
        match self {
            Self::Metadata => version >= 9,
            Self::OffsetFetch => version >= 6,
            Self::ListGroups => version >= 3,
            Self::InitProducerId => version >= 2,
            _ => false,
        }
    }
}

/// What a warning calls a request: its API's key and its version.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestName(pub i16, pub i16);

impl Display for RequestName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match Api::with_key(self.0) {
            Some(api) => write!(f, "{api:?} v{}", self.1),
            None => write!(f, "API {} v{}", self.0, self.1),
        }
    }
}

/// A request whose header has been read.
#[derive(Debug)]
pub(crate) struct Request {
    pub api: Api,
    /// One that is served, unless the API is ApiVersions.
    pub version: i16,
    pub correlation: i32,
    pub client_id: String,
    pub body: Reader,
    /// For its memory. A handler drops it before it waits for long.
    pub credit: Credit,
    /// Set for a frame that is too large for this share. Its `credit` is then the node's one turn for such a frame,
    /// and what is copied out of it takes credit from here.
    pub outgrown_share: Option<MemoryPool>,
}

impl Request {
    /// Reads what follows the version in a frame.
    pub fn parse(api: Api, version: i16, frame: Bytes, credit: Credit) -> Parsed<Self> {
        let mut body = Reader::new(frame);
        let correlation = body.i32()?;
        let client_id = match api {
            // A later version may have another header, and nothing in it changes the answer.
            Api::ApiVersions => body.nullable_string().unwrap_or_default(),
            _ => body.nullable_string()?,
        };
        if api.is_flexible(version) {
            body.turn_flexible();
            body.tags()?;
        }
        let client_id = client_id.unwrap_or_default();
        Ok(Self { api, version, correlation, client_id, body, credit, outgrown_share: None })
    }

    pub fn name(&self) -> RequestName {
        RequestName(self.api as i16, self.version)
    }

    /// An empty reply in the layout of its version.
    pub fn reply(&self) -> Writer {
        Writer::new(self.api.is_flexible(self.version))
    }
}

/// Answers ApiVersions. A version that is not served gets the layout of version 0, so that the client can go back.
pub(crate) fn versions(version: i16) -> Writer {
    let mut out = Writer::default();
    let range = |out: &mut Writer, api: &Api| {
        out.i16(*api as i16).i16(*api.versions().start()).i16(*api.versions().end());
    };
    match version {
        0 => out.code(Code::None).array(Api::ALL, range),
        1 | 2 => out.code(Code::None).array(Api::ALL, range).throttle(),
        3 => {
            // The one flexible layout: the count is a varint of one more, and a 0 says "no tagged fields".
            out.code(Code::None).i8(Api::ALL.len() as i8 + 1);
            for api in Api::ALL {
                range(&mut out, api);
                out.i8(0);
            }
            out.throttle().i8(0)
        }
        _ => out.code(Code::UnsupportedVersion).array(&[Api::ApiVersions], range),
    };
    out
}
