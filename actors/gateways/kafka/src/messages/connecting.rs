//! What a client sends first: which versions are served, and who it is.

#![allow(dead_code, reason = "ApiVersions is answered without reading its request")]

use bytes::Bytes;

use crate::errors::Code;
use crate::wire::message::messages;

messages! {
    ApiVersionsRequest { client_software_name: String [3..], client_software_version: String [3..] }
    ApiVersionsResponse {
        error_code: Code,
        api_keys: Vec<ServedApi>,
        throttle_time_ms: i32 [1..],
        supported_features: Vec<SupportedFeature> [3.., tag 0],
        finalized_features_epoch: i64 [3.., tag 1] = -1,
        finalized_features: Vec<FinalizedFeature> [3.., tag 2],
    }
    ServedApi { api_key: i16, min_version: i16, max_version: i16 }
    SupportedFeature { name: String, min_version: i16, max_version: i16 }
    FinalizedFeature { name: String, max_version_level: i16, min_version_level: i16 }

    SaslHandshakeRequest { mechanism: String }
    SaslHandshakeResponse { error_code: Code, mechanisms: Vec<String> }

    SaslAuthenticateRequest { auth_bytes: Bytes }
    SaslAuthenticateResponse {
        error_code: Code,
        error_message: Option<String>,
        auth_bytes: Bytes,
        /// With 0 a client does not sign in again. Its connection is closed when its credentials lapse.
        session_lifetime_ms: i64 [1..],
    }
}
