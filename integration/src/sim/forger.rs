//! A network that alters the acks which one region sends another, and leaves all else as it is.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use geminga_node::{Endpoint, Ports};
use geminga_protocol::rpc::{Listener, Network, Socket};
use geminga_protocol::varint;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const HANDSHAKE_BYTES: usize = 9;
/// Where that names the service. Any other connection is part of a bond, which carries only entries.
const SERVICE_AT: usize = 4;
const LINK_SERVICE: u8 = 4;
/// The place of `ack` in the service between regions.
const ACK_METHOD: u64 = 4;
/// The field of that call's argument that has each subscription's update.
const UPDATES: u64 = 2;
/// The fields that lead from an update to the sequences that are acked of each origin.
const ACKED_SEQUENCES: [u64; 3] = [4, 1, 2];
/// The key of the field that has the length of a run of those, which is a number.
const LENGTH_KEY: u64 = 2 << 3;
const EXTRA_SEQUENCES: u64 = 20;

/// What is done to the acks. Either way the call is answered as usual.
#[derive(Clone, Copy, Debug)]
pub enum Forgery {
    /// They are left out.
    Drop,
    /// Each run of them goes on over the next ids.
    Lengthen,
}

#[derive(Debug)]
pub struct Forger(pub Arc<dyn Network>, pub Forgery);

impl Network for Forger {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let socket = self.0.connect(address).await?;
            if !Ports::default()[Endpoint::Peer].is_some_and(|port| address.ends_with(&format!(":{port}"))) {
                return Ok(socket);
            }
            let (near, far) = tokio::io::duplex(64 << 10);
            tokio::spawn(relay(Box::new(far), socket, self.1));
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.0.listen(address)
    }
}

async fn relay(caller: Box<dyn Socket>, callee: Box<dyn Socket>, forgery: Forgery) {
    let (requests, mut to_caller) = tokio::io::split(caller);
    let (mut replies, to_callee) = tokio::io::split(callee);
    tokio::select! {
        biased;
        _ = relay_requests(requests, to_callee, forgery) => {}
        _ = tokio::io::copy(&mut replies, &mut to_caller) => {}
    }
}

async fn relay_requests(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    forgery: Forgery,
) -> io::Result<()> {
    let mut handshake = [0; HANDSHAKE_BYTES];
    source.read_exact(&mut handshake).await?;
    sink.write_all(&handshake).await?;
    if handshake[SERVICE_AT] != LINK_SERVICE {
        return tokio::io::copy(&mut source, &mut sink).await.map(drop);
    }
    loop {
        let mut head = vec![0; source.read_u32().await? as usize];
        let mut payloads = vec![0; source.read_u32().await? as usize];
        source.read_exact(&mut head).await?;
        source.read_exact(&mut payloads).await?;
        let head = forge(&head, forgery).unwrap_or(head);
        let lengths = [head.len(), payloads.len()].map(|length| (length as u32).to_be_bytes());
        sink.write_all(&[lengths.as_flattened(), &head, &payloads].concat()).await?;
    }
}

/// A head is the call's number, its method's, and then its argument as Protocol Buffers. `None` if it is no `ack`.
fn forge(mut head: &[u8], forgery: Forgery) -> Option<Vec<u8>> {
    let call = varint::take(&mut head)?;
    varint::take(&mut head).filter(|method| *method == ACK_METHOD)?;
    let argument = rewrite(varint::take_bytes(&mut head)?, UPDATES, &|update| match forgery {
        Forgery::Drop => None,
        Forgery::Lengthen => Some(lengthen(update, &ACKED_SEQUENCES)),
    });
    let mut forged = Vec::new();
    varint::put(&mut forged, call);
    varint::put(&mut forged, ACK_METHOD);
    varint::put_bytes(&mut forged, &argument);
    Some([&forged, head].concat())
}

fn lengthen(message: &[u8], path: &[u64]) -> Vec<u8> {
    if let Some((field, rest)) = path.split_first() {
        return rewrite(message, *field, &|inner| Some(lengthen(inner, rest)));
    }
    let mut out = Vec::new();
    for (key, mut value) in fields(message) {
        varint::put(&mut out, key);
        match key {
            LENGTH_KEY => varint::put(&mut out, varint::take(&mut value).unwrap_or(0) + EXTRA_SEQUENCES),
            _ => out.extend(value),
        }
    }
    out
}

/// Replaces or drops each message that `message` has in one field.
fn rewrite(message: &[u8], field: u64, replace: &dyn Fn(&[u8]) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut out = Vec::new();
    for (key, mut value) in fields(message) {
        if key >> 3 != field {
            varint::put(&mut out, key);
            out.extend(value);
        } else if let Some(inner) = varint::take_bytes(&mut value).and_then(replace) {
            varint::put(&mut out, key);
            varint::put_bytes(&mut out, &inner);
        }
    }
    out
}

/// Each field's key, and its value as it is encoded.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let key = varint::take(&mut message)?;
        let value = message;
        match key & 7 {
            0 => _ = varint::take(&mut message)?,
            1 => message = message.get(8..)?,
            2 => _ = varint::take_bytes(&mut message)?,
            _ => message = message.get(4..)?,
        }
        Some((key, &value[..value.len() - message.len()]))
    })
}
