//! The first bytes of a connection, which agree on a service and a version, and say who the client is.
//!
//! Each side sends `GMGA`, a service id `u8`, and the lowest and highest versions it speaks as big-endian
//! `u16`s. The server repeats the client's service id if it offers that service, and sends 0 otherwise.
//! Both then use the highest version that they share.
//!
//! | Version | For clients | Between nodes |
//! |---|---|---|
//! | 1 | a method that the server lacks closes the connection | postcard calls, which are no longer spoken |
//! | 2 | such a method is answered with `UNSUPPORTED` | tagged calls |
//!
//! On the clients' ports, the client then sends its [`Credentials`] and the server its verdict, each as a
//! big-endian `u32` length and postcard. On the other ports, nodes know each other by their certificates alone.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, tls};
use crate::access::Credentials;
use crate::limits::HANDSHAKE_BYTES_MAX;
use crate::{Error, ErrorCode, Result};

const MAGIC: [u8; 4] = *b"GMGA";
const CLIENT_VERSIONS: RangeInclusive<u16> = 1..=2;
const NODE_VERSIONS: RangeInclusive<u16> = 2..=2;
/// How a TLS server's answer to anything but TLS begins.
const TLS_ALERT: [u8; 2] = [21, 3];

/// How long a client gives connecting and the handshake.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// Which service a connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceId(u8);

impl ServiceId {
    /// [`crate::messaging::Messaging`].
    pub const MESSAGING: Self = Self(1);
    /// [`crate::admin::Admin`].
    pub const ADMIN: Self = Self(2);
    /// A storage node's service.
    pub const STORAGE: Self = Self(3);
    /// The service between regions.
    pub const LINK: Self = Self(4);
    /// The service between the brokers of a region.
    pub const BROKER: Self = Self(5);
    /// One of several connections that together carry [`Self::LINK`].
    pub const STRAND: Self = Self(6);

    /// Whether it is served on the clients' ports, where every caller says who it is.
    pub(super) fn needs_sign_in(self) -> bool {
        matches!(self, Self::MESSAGING | Self::ADMIN | Self::BROKER)
    }

    fn versions(self) -> RangeInclusive<u16> {
        if matches!(self, Self::STORAGE | Self::LINK | Self::BROKER | Self::STRAND) {
            NODE_VERSIONS
        } else {
            CLIENT_VERSIONS
        }
    }

    /// How many methods a server has, if it is of a version that closes the connection at any other.
    pub(super) fn methods_in(self, version: u16) -> Option<u32> {
        match (self, version) {
            (Self::MESSAGING, 1) => Some(17),
            (Self::ADMIN, 1) => Some(36),
            _ => None,
        }
    }
}

/// What a server has agreed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreed {
    /// The service that the connection carries.
    pub service: ServiceId,
    /// The highest version that both sides speak.
    pub version: u16,
}

/// What each side says first.
struct Hello {
    service: ServiceId,
    versions: RangeInclusive<u16>,
}

/// The client's half. Returns the version that is agreed.
pub async fn offer(socket: &mut impl Socket, service: ServiceId) -> io::Result<u16> {
    send(socket, Hello { service, versions: service.versions() }).await?;
    let answer = receive(socket).await?;
    let version = highest_shared(service.versions(), answer.versions)?;
    if answer.service != service {
        return Err(unsupported("that port serves something else"));
    }
    Ok(version)
}

/// The server's half, which agrees to one of the services `offered`.
pub async fn answer(socket: &mut impl Socket, offered: &[ServiceId]) -> io::Result<Agreed> {
    let hello = receive(socket).await;
    // The versions of the service that was asked for, so that a wrong port is not taken for a wrong version.
    let versions = hello.as_ref().map_or(CLIENT_VERSIONS, |hello| hello.service.versions());
    let agreed = hello.and_then(|hello| {
        let version = highest_shared(versions.clone(), hello.versions)?;
        if !offered.contains(&hello.service) {
            return Err(unsupported("the peer wants another service"));
        }
        Ok(Agreed { service: hello.service, version })
    });
    let service = agreed.as_ref().map_or(ServiceId(0), |agreed| agreed.service);
    send(socket, Hello { service, versions }).await?;
    agreed
}

fn highest_shared(ours: RangeInclusive<u16>, theirs: RangeInclusive<u16>) -> io::Result<u16> {
    let highest = *ours.end().min(theirs.end());
    if ours.contains(&highest) && theirs.contains(&highest) {
        return Ok(highest);
    }
    let (age, behind) =
        if theirs.end() < ours.end() { ("an older", "the peer") } else { ("a newer", "this side") };
    let spoken = |versions: RangeInclusive<u16>| match versions.into_inner() {
        (lowest, highest) if lowest == highest => format!("version {lowest}"),
        (lowest, highest) => format!("versions {lowest} to {highest}"),
    };
    Err(unsupported(format!(
        "the peer runs {age} Geminga, which speaks protocol {}, and this build speaks {}: upgrade {behind}",
        spoken(theirs),
        spoken(ours)
    )))
}

fn unsupported(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why.into())
}

/// The client's half of saying who it is.
pub async fn sign_in(socket: &mut impl Socket, credentials: &Credentials) -> io::Result<()> {
    write(socket, credentials).await?;
    read::<Result<()>>(socket).await?.map_err(io::Error::other)
}

/// The server's half, where `judge` says who that is or why it is refused.
pub async fn admit<T, F>(socket: &mut impl Socket, judge: impl FnOnce(Credentials) -> F) -> io::Result<T>
where
    F: Future<Output = Result<T>>,
{
    let verdict = judge(read(socket).await?).await;
    write(socket, &verdict.as_ref().map(drop)).await?;
    verdict.map_err(io::Error::other)
}

/// Why the server turned the client away, if that is how connecting failed.
pub fn refusal(error: &io::Error) -> Option<Error> {
    use rustls::AlertDescription::*;
    match tls::cause(error) {
        Some(rustls::Error::AlertReceived(
            why @ (BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateUnknown
            | DecryptError
            | UnknownCA
            | UnsupportedCertificate),
        )) => {
            let message =
                format!("the client's certificate is refused ({why:?}): use one from the server's CA");
            Some(Error::new(ErrorCode::UNAUTHENTICATED, message))
        }
        _ => error.get_ref()?.downcast_ref().cloned(),
    }
}

async fn write(socket: &mut impl Socket, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    check_size(bytes.len())?;
    socket.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await?;
    socket.flush().await
}

async fn read<T: DeserializeOwned>(socket: &mut impl Socket) -> io::Result<T> {
    let size = socket.read_u32().await? as usize;
    check_size(size)?;
    let mut bytes = vec![0; size];
    socket.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn check_size(bytes: usize) -> io::Result<()> {
    if bytes > HANDSHAKE_BYTES_MAX {
        let message = format!("credentials of {bytes} bytes are over the limit of {HANDSHAKE_BYTES_MAX}");
        return Err(io::Error::other(Error::new(ErrorCode::TOO_LARGE, message)));
    }
    Ok(())
}

async fn send(socket: &mut impl Socket, Hello { service, versions }: Hello) -> io::Result<()> {
    let hello = [&MAGIC[..], &[service.0], &versions.start().to_be_bytes(), &versions.end().to_be_bytes()];
    socket.write_all(&hello.concat()).await?;
    socket.flush().await
}

async fn receive(socket: &mut impl Socket) -> io::Result<Hello> {
    let mut hello = [0; 9];
    socket.read_exact(&mut hello[..4]).await?;
    if hello[..4] != MAGIC {
        return Err(unsupported(match hello[..2] == TLS_ALERT {
            true => "that port speaks TLS: turn TLS on",
            false => "the peer does not speak Geminga's protocol",
        }));
    }
    socket.read_exact(&mut hello[4..]).await?;
    let lowest = u16::from_be_bytes([hello[5], hello[6]]);
    let highest = u16::from_be_bytes([hello[7], hello[8]]);
    Ok(Hello { service: ServiceId(hello[4]), versions: lowest..=highest })
}
