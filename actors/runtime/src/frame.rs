//! Reads a frame of another protocol, once its size has been checked and its credit taken.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

/// A peer holds memory while it sends a frame, so it has to send this much of one within each [`STEP_TIME_MAX`].
const STEP_BYTES: usize = 4 << 20;
const STEP_TIME_MAX: Duration = Duration::from_secs(30);

/// Reads `size` bytes into an allocation that holds nothing else.
pub async fn read_frame(source: &mut (impl AsyncRead + Unpin), size: usize) -> io::Result<Bytes> {
    let mut frame = Vec::with_capacity(size);
    while frame.len() < size {
        let step_end = size.min(frame.len() + STEP_BYTES);
        let fill = async {
            while let missing @ 1.. = step_end - frame.len() {
                if source.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
            }
            Ok(())
        };
        timeout(STEP_TIME_MAX, fill).await??;
    }
    Ok(frame.into())
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_large_frame_may_take_long_but_may_not_trickle() {
        for (piece_bytes, expected) in [(STEP_BYTES, Ok(4 * STEP_BYTES)), (1, Err(io::ErrorKind::TimedOut))] {
            let (mut sink, mut source) = tokio::io::duplex(STEP_BYTES);
            tokio::spawn(async move {
                while sink.write_all(&vec![0; piece_bytes]).await.is_ok() {
                    tokio::time::sleep(Duration::from_secs(20)).await;
                }
            });
            let frame = read_frame(&mut source, 4 * STEP_BYTES).await;
            assert_eq!(frame.map(|frame| frame.len()).map_err(|error| error.kind()), expected);
        }
    }
}
