//! Credentials in the `Authorization` header of HTTP and gRPC.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use geminga_protocol::Result;

use crate::{Credentials, unauthenticated};

/// Reads `Bearer TOKEN` or `Basic BASE64`. No header is no credentials.
pub fn from_authorization(header: Option<&[u8]>) -> Result<Credentials> {
    let parse = |header| {
        let (scheme, value) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Credentials::token(value.trim())),
            "basic" => {
                let pair =
                    String::from_utf8(STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?)
                        .ok()?;
                pair.split_once(':').map(|(user, password)| Credentials::password(user, password))
            }
            _ => None,
        }
    };
    let malformed = || unauthenticated("the Authorization header is malformed: use Bearer or Basic");
    header.map_or(Ok(Credentials::None), |header| parse(header).ok_or_else(malformed))
}
