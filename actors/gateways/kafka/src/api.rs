//! The headers of requests and replies, and ApiVersions, which tells clients what is served.

use std::fmt::{self, Display, Formatter};

use bytes::Bytes;
use geminga_runtime::{Credit, MemoryPool};

use crate::errors::Code;
use crate::messages::Api;
use crate::messages::connecting::{ApiVersionsResponse, FinalizedFeature, ServedApi, SupportedFeature};
use crate::wire::{Field, Parsed, Reader, Writer};

/// The release of Kafka that tools are told of, and that release's level of the feature `metadata.version`. They
/// choose by it which calls to offer.
pub(crate) const KAFKA_RELEASE: (&str, i16) = ("3.9-IV0", 21);

/// The second of these has clients that know KIP-890's second version use it.
const FEATURES: [(&str, i16); 2] = [("metadata.version", KAFKA_RELEASE.1), ("transaction.version", 2)];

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

/// A request whose header has been read. Its body is bytes until it is decoded.
#[derive(Debug)]
pub(crate) struct Request<Body = Reader> {
    pub api: Api,
    /// One that is served, unless the API is ApiVersions.
    pub version: i16,
    pub correlation: i32,
    pub client_id: String,
    /// Any `Bytes` in it keep the whole frame in memory.
    pub body: Body,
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
        let correlation = body.read()?;
        let client_id = body.string();
        body.layout = api.layout(version);
        let client_id = match api {
            // A later version may have another header, and nothing in the request changes the answer.
            Api::ApiVersions => client_id.unwrap_or_default(),
            _ => client_id.and_then(|id| body.tagged(|_, _| Ok(())).map(|()| id))?,
        };
        let client_id = client_id.unwrap_or_default();
        Ok(Self { api, version, correlation, client_id, body, credit, outgrown_share: None })
    }

    pub fn decode<Body: Field>(self) -> Parsed<Request<Body>> {
        let Self { api, version, correlation, client_id, mut body, credit, outgrown_share } = self;
        Ok(Request { api, version, correlation, client_id, body: body.read()?, credit, outgrown_share })
    }
}

impl<Body> Request<Body> {
    pub fn name(&self) -> RequestName {
        RequestName(self.api as i16, self.version)
    }
}

/// A response, behind what its header has after the correlation id.
pub(crate) fn reply(api: Api, version: i16, response: &impl Field) -> Writer {
    let mut out = Writer::new(api.layout(version));
    // A client reads this reply before it knows which versions there are, so its header never changes.
    if api != Api::ApiVersions {
        out.tagged(&[]);
    }
    response.write(&mut out);
    out
}

/// Answers ApiVersions. A version that is not served gets the layout of version 0, so that the client can go back.
pub(crate) fn versions(version: i16) -> Writer {
    let (version, error_code, apis) = match Api::ApiVersions.versions().contains(&version) {
        true => (version, Code::None, Api::ALL),
        false => (0, Code::UnsupportedVersion, &[Api::ApiVersions][..]),
    };
    let served = |api: &Api| {
        let (min_version, max_version) = api.versions().into_inner();
        ServedApi { api_key: *api as i16, min_version, max_version }
    };
    let response = ApiVersionsResponse {
        error_code,
        api_keys: apis.iter().map(served).collect(),
        supported_features: FEATURES
            .map(|(name, level)| SupportedFeature {
                name: name.into(),
                min_version: level,
                max_version: level,
            })
            .into(),
        finalized_features_epoch: 0,
        finalized_features: FEATURES
            .map(|(name, level)| FinalizedFeature {
                name: name.into(),
                min_version_level: level,
                max_version_level: level,
            })
            .into(),
        ..Default::default()
    };
    reply(Api::ApiVersions, version, &response)
}
