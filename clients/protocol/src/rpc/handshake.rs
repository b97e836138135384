//! The first bytes of a connection, which agree on a service and a version, and say who the client is.
//!
//! Each side sends `GMGA`, a service id `u8`, and the lowest and highest versions it speaks as big-endian
//! `u16`s. The server repeats the client's service id if it offers that service, and sends 0 otherwise.
//! Both then use the highest version that they share.
//!
//! On a service for clients, the client then sends its [`Credentials`] and the server its verdict, each as a
//! big-endian `u32` length and postcard. Nodes know each other by their certificates alone.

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
const VERSIONS: RangeInclusive<u16> = 1..=1;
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

    pub(super) fn is_for_clients(self) -> bool {
        matches!(self, Self::MESSAGING | Self::ADMIN)
    }
}

/// The client's half.
pub async fn offer(socket: &mut impl Socket, service: ServiceId) -> io::Result<()> {
    send(socket, service).await?;
    if receive(socket).await? != service {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "that port serves something else"));
    }
    Ok(())
}

/// The server's half. Returns which of `offered` the client wants.
pub async fn answer(socket: &mut impl Socket, offered: &[ServiceId]) -> io::Result<ServiceId> {
    let wanted = receive(socket).await;
    let agreed = wanted.as_ref().ok().copied().filter(|service| offered.contains(service));
    send(socket, agreed.unwrap_or(ServiceId(0))).await?;
    wanted?;
    agreed.ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, "the peer wants another service"))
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
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn check_size(bytes: usize) -> io::Result<()> {
    if bytes > HANDSHAKE_BYTES_MAX {
        let message = format!("credentials of {bytes} bytes are over the limit of {HANDSHAKE_BYTES_MAX}");
        return Err(io::Error::other(Error::new(ErrorCode::TOO_LARGE, message)));
    }
    Ok(())
}

async fn send(socket: &mut impl Socket, service: ServiceId) -> io::Result<()> {
    let hello = [&MAGIC[..], &[service.0], &VERSIONS.start().to_be_bytes(), &VERSIONS.end().to_be_bytes()];
    socket.write_all(&hello.concat()).await?;
    socket.flush().await
}

async fn receive(socket: &mut impl Socket) -> io::Result<ServiceId> {
    let mut hello = [0; 9];
    socket.read_exact(&mut hello[..4]).await?;
    if hello[..4] != MAGIC {
        let why = match hello[..2] == TLS_ALERT {
            true => "that port speaks TLS: turn TLS on",
            false => "the peer does not speak Geminga's protocol",
        };
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    socket.read_exact(&mut hello[4..]).await?;
    let lowest = u16::from_be_bytes([hello[5], hello[6]]);
    let highest = u16::from_be_bytes([hello[7], hello[8]]);
    if lowest > *VERSIONS.end() || highest < *VERSIONS.start() {
        let ours = format!("{} to {}", VERSIONS.start(), VERSIONS.end());
        let message =
            format!("the peer speaks protocol versions {lowest} to {highest}, and this build {ours}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(ServiceId(hello[4]))
}
