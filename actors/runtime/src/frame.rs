//! Reads a frame of another protocol, once its size has been checked and its credit taken.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

/// How long a peer may hold credit by sending one frame slowly.
const FRAME_TIME_MAX: Duration = Duration::from_secs(30);

/// Reads `size` bytes into an allocation that holds nothing else.
pub async fn read_frame(source: &mut (impl AsyncRead + Unpin), size: usize) -> io::Result<Bytes> {
    let mut frame = Vec::with_capacity(size);
    let fill = async {
        while let missing @ 1.. = size - frame.len() {
            if source.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
        }
        Ok(())
    };
    timeout(FRAME_TIME_MAX, fill).await??;
    Ok(frame.into())
}
