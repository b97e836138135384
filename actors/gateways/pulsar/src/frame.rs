//! Frames: the size of the rest `u32`, the command's size `u32`, the command, and for a message its body.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use geminga_entry::pulsar::{BODY_BYTES_MAX, metadata};
use geminga_protocol::limits::REQUEST_HEAD_BYTES_MAX;
use geminga_protocol::{Error, Result};
use geminga_runtime::{Credit, MemoryPool, read_frame};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::timeout;

use crate::commands::Command;

/// Clients answer the pings that they are sent, so one that is silent for this long is frozen or cut off.
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// What a frame costs in memory apart from its bytes.
const FRAME_BYTES: usize = 1 << 10;
/// About how much larger a command is once decoded.
const COMMAND_GROWTH: usize = 8;

/// A frame that has been read.
#[derive(Debug)]
pub struct Frame {
    /// Its command.
    pub command: Command,
    /// What follows that. It shares an allocation with nothing but its own frame.
    pub body: Bytes,
    /// The credit for its memory.
    pub credit: Credit,
}

/// Reads frames, taking credit for each before it allocates.
pub struct Reader<R> {
    source: BufReader<R>,
    payloads: MemoryPool,
    control: MemoryPool,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// Frames that have a body take credit from `payloads`, and the others from `control`.
    pub fn new(source: R, payloads: MemoryPool, control: MemoryPool) -> Self {
        Self { source: BufReader::with_capacity(16 << 10, source), payloads, control }
    }

    /// The next frame, or `None` if the peer closed the connection between two. It cannot be cancelled.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        self.read(None).await
    }

    /// Waits until the peer has sent more, or else has closed the connection, which is false. It can be cancelled.
    pub async fn heard(&mut self) -> io::Result<bool> {
        timeout(SILENCE_MAX, self.source.fill_buf()).await?.map(|bytes| !bytes.is_empty())
    }

    /// A connection's first frame, of at most `bytes_max`. It takes no credit, or strangers could hold it all.
    pub async fn first(&mut self, bytes_max: usize) -> io::Result<Option<Frame>> {
        self.read(Some(bytes_max)).await
    }

    async fn read(&mut self, free_bytes: Option<usize>) -> io::Result<Option<Frame>> {
        let lengths = async {
            if self.source.fill_buf().await?.is_empty() {
                return io::Result::Ok(None);
            }
            Ok(Some((self.source.read_u32().await? as usize, self.source.read_u32().await? as usize)))
        };
        let Some((total, command_bytes)) = timeout(SILENCE_MAX, lengths).await?? else { return Ok(None) };
        if let Some(bytes_max) = free_bytes.filter(|bytes_max| total > *bytes_max) {
            return Err(invalid(Error::invalid(format!(
                "a frame of {total} bytes is over the limit of {bytes_max}: check the client's port and its TLS setting"
            ))));
        }
        let body_bytes = body_bytes(total, command_bytes).map_err(invalid)?;
        let share = if body_bytes > 0 { &self.payloads } else { &self.control };
        let credit = match free_bytes {
            Some(_) => Credit::default(),
            None => share.take(FRAME_BYTES + COMMAND_GROWTH * command_bytes + body_bytes).await,
        };

        let mut body = read_frame(&mut self.source, command_bytes + body_bytes).await?;
        let command = decode(body.split_to(command_bytes)).map_err(invalid)?;
        Ok(Some(Frame { command, body, credit }))
    }
}

fn body_bytes(total: usize, command_bytes: usize) -> Result<usize> {
    let body = total.checked_sub(4).and_then(|rest| rest.checked_sub(command_bytes));
    body.filter(|body| *body <= BODY_BYTES_MAX && command_bytes <= REQUEST_HEAD_BYTES_MAX).ok_or_else(|| {
        Error::invalid(format!(
            "a frame of {total} bytes with a command of {command_bytes} is not Pulsar's, or is over the limits \
             of {BODY_BYTES_MAX} and {REQUEST_HEAD_BYTES_MAX}"
        ))
    })
}

/// Only the body that the type names is decoded, so a frame cannot make many.
fn decode(bytes: Bytes) -> Result<Command> {
    #[derive(prost::Message)]
    struct Head {
        #[prost(uint32, required, tag = "1")]
        number: u32,
    }
    let Head { number } = metadata::decode(bytes.clone())?;
    let malformed = |error| Error::invalid(format!("malformed Pulsar command: {error}"));
    let mut rest = bytes;
    while rest.has_remaining() {
        let (tag, kind) = decode_key(&mut rest).map_err(malformed)?;
        if (tag, kind) == (number, WireType::LengthDelimited) {
            let size = decode_varint(&mut rest).map_err(malformed)?;
            rest.truncate(size.try_into().unwrap_or(usize::MAX));
            break;
        }
        skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
    }
    Command::decode(number, rest)
}

/// The front of a frame, which a body of `body_bytes` must follow.
pub fn encode(command: &Command, body_bytes: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    out.put_u64(0);
    command.encode(&mut out);
    let command_bytes = out.len() - 8;
    let mut lengths = &mut out[..8];
    lengths.put_u32((4 + command_bytes + body_bytes) as u32);
    lengths.put_u32(command_bytes as u32);
    out
}

pub(crate) fn invalid(error: Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_first_frame_that_stalls_holds_no_credit() {
        let (share, (mut client, server)) = (MemoryPool::new(1 << 20), tokio::io::duplex(64));
        tokio::io::AsyncWriteExt::write_all(&mut client, &[0, 0, 255, 4, 0, 0, 255, 0]).await.unwrap();
        let mut reader = Reader::new(server, share.clone(), share.clone());
        let mut reading = Box::pin(reader.first(1 << 16));
        assert!((&mut reading).now_or_never().is_none() && share.used() == 0);
    }
}
