//! The start of a connection: who the client is, and which namespace it sees.
//!
//! A client that wants SASL says so before any request but ApiVersions. Any other is known by its certificate,
//! or is anonymous.

use std::io;
use std::time::Duration;

use geminga_protocol::{Error, NamespaceName, Remedy, Result};
use geminga_runtime::MemoryPool;
use geminga_runtime::server::{Arrival, fault};
use geminga_security::{Credentials, Guard, Principal};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::api::{self, RequestName};
use crate::connection::idle;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::Api;
use crate::messages::connecting::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use crate::requests::Requests;
use crate::wire::{Output, Writer};

const PLAIN: &str = "PLAIN";
/// As the password of a user name that is only a namespace: go by the certificate, or be anonymous.
const NO_PASSWORD: &str = "-";

pub(crate) struct SignIn<'a, R, W> {
    pub guard: &'a Guard,
    pub arrival: &'a Arrival,
    pub requests: &'a mut Requests<R>,
    pub sink: &'a mut W,
    /// Its patience is what a peer gets that does not read.
    pub reads: &'a MemoryPool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> SignIn<'_, R, W> {
    /// Answers requests until it knows the client. `idle_max` is how long to wait for each.
    pub async fn run(mut self, idle_max: Duration) -> io::Result<(Principal, NamespaceName)> {
        if !self.guard.is_on() {
            self.arrival.admit();
        }
        let mut has_mechanism = false;
        loop {
            let api = timeout(idle_max, self.requests.peek()).await.map_err(idle)??;
            if !has_mechanism && !matches!(api, Api::ApiVersions | Api::SaslHandshake | Api::SaslAuthenticate)
            {
                let principal = self.guard.authenticate(Credentials::None, self.arrival).await;
                return Ok((principal.map_err(io::Error::other)?, NamespaceName::public_default()));
            }
            let request = self.requests.next().await?;
            let (version, correlation) = (request.version, request.correlation);
            match (api, has_mechanism) {
                (Api::ApiVersions, false) => self.reply(correlation, api::versions(version)).await?,
                (Api::SaslHandshake, false) => {
                    let SaslHandshakeRequest { mechanism } = request.decode()?.body;
                    has_mechanism = mechanism == PLAIN;
                    if !has_mechanism {
                        self.arrival.warn_of_refusal(
                            "SaslHandshake",
                            format!("{mechanism:?} is not served: use PLAIN"),
                        );
                    }
                    let code = if has_mechanism { Code::None } else { Code::UnsupportedSaslMechanism };
                    self.reply(correlation, mechanisms(version, code)).await?;
                    if has_mechanism && version == 0 {
                        let message = timeout(idle_max, self.requests.next_bare()).await??;
                        let known = authenticate(self.guard, self.arrival, &message)
                            .await
                            .map_err(io::Error::other)?;
                        self.reads.limit_write_time(self.sink.write_u32(0)).await?;
                        return self.reads.limit_write_time(self.sink.flush()).await.map(|()| known);
                    }
                }
                (Api::SaslAuthenticate, true) => {
                    let SaslAuthenticateRequest { auth_bytes } = request.decode()?.body;
                    let known = authenticate(self.guard, self.arrival, &auth_bytes).await;
                    // A refusal is final to a client, and a closed connection is not.
                    if !known.as_ref().is_err_and(|error| error.remedy() == Remedy::Retry) {
                        let refuse =
                            |error: &Error| Refusal::new(Code::SaslAuthenticationFailed, error.to_string());
                        self.reply(correlation, verdict(version, &known.as_ref().map_err(refuse))).await?;
                    }
                    return known.map_err(io::Error::other);
                }
                _ => {
                    return Err(fault(
                        RequestName(api as i16, version),
                        "it came out of turn while signing in",
                    ));
                }
            }
        }
    }

    async fn reply(&mut self, correlation: i32, body: Writer) -> io::Result<()> {
        let mut output = Output::default();
        output.push(correlation, body);
        output.flush(self.sink, self.reads).await
    }
}

/// Answers either SASL request on a connection whose client is known already.
pub(crate) fn too_late(api: Api, version: i16) -> Writer {
    let refusal = Refusal::new(Code::IllegalSaslState, "the connection has signed in already: make another");
    match api {
        Api::SaslHandshake => mechanisms(version, refusal.code),
        _ => verdict::<()>(version, &Err(refusal)),
    }
}

fn mechanisms(version: i16, error_code: Code) -> Writer {
    api::reply(
        Api::SaslHandshake,
        version,
        &SaslHandshakeResponse { error_code, mechanisms: vec![PLAIN.into()] },
    )
}

fn verdict<T>(version: i16, outcome: &Result<T, Refusal>) -> Writer {
    let response = SaslAuthenticateResponse {
        error_code: code_of(outcome),
        error_message: message_of(outcome),
        ..Default::default()
    };
    api::reply(Api::SaslAuthenticate, version, &response)
}

async fn authenticate(
    guard: &Guard,
    arrival: &Arrival,
    message: &[u8],
) -> Result<(Principal, NamespaceName)> {
    let (namespace, credentials) = read_plain(message)?;
    Ok((guard.authenticate(credentials, arrival).await?, namespace))
}

/// Reads `[identity] NUL user NUL password`. The user is `NAME`, `TENANT/NAMESPACE/NAME`, or `TENANT/NAMESPACE`
/// with a token as its password.
fn read_plain(message: &[u8]) -> Result<(NamespaceName, Credentials)> {
    let fields: Vec<_> = str::from_utf8(message).unwrap_or_default().splitn(4, '\0').collect();
    let &[identity, user, password] = &fields[..] else {
        return Err(Error::invalid("a PLAIN message is a user name and a password"));
    };
    if !identity.is_empty() && identity != user {
        return Err(Error::invalid("one user cannot act as another: leave the authorization id out"));
    }
    Ok(match user.match_indices('/').nth(1) {
        Some((at, _)) => (user[..at].parse()?, Credentials::password(&user[at + 1..], password)),
        None if !user.contains('/') => {
            (NamespaceName::public_default(), Credentials::password(user, password))
        }
        None if password == NO_PASSWORD => (user.parse()?, Credentials::None),
        None => (user.parse()?, Credentials::token(password)),
    })
}
