//! One byte stream over several connections, so that a link fills a long path with the kernel's default buffers.
//!
//! A connection carries at most its buffer in each round trip, which is about 50 MB/s at 60 ms. So the writer cuts the
//! stream into chunks, each with its length in front, and gives them to the connections in turn. The reader takes them in the
//! same turn, and what has come early waits in the kernel. If any connection breaks, the stream does.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::{BoxFuture, try_join_all};
use geminga_protocol::rpc::{Listener, Network, ServiceId, Socket, handshake};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::timeout;

const STRANDS: usize = 8;
/// A write is spread over all the connections, so that none has to grow its window alone. A small one is not worth cutting.
const CHUNK_BYTES_MIN: usize = 12 << 10;
const CHUNK_BYTES_MAX: usize = 256 << 10;
const LENGTH_BYTES: usize = 4;

/// A network on which each connection is a bond with this id.
#[derive(Debug)]
pub(crate) struct Bonding(pub Arc<dyn Network>, pub u64);

impl Network for Bonding {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let strand = move |place: u8| async move {
            let mut socket = self.0.connect(address).await?;
            handshake::offer(&mut socket, ServiceId::STRAND).await?;
            socket.write_all(&[&self.1.to_be_bytes()[..], &[place]].concat()).await?;
            socket.flush().await.map(|()| socket)
        };
        Box::pin(
            async move { Ok(Box::new(Bond::new(try_join_all((0..STRANDS as u8).map(strand)).await?)) as _) },
        )
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.0.listen(address)
    }
}

type Strand = (u8, Box<dyn Socket>);

/// The bonds of which only some connections have come, by id.
#[derive(Default)]
pub(crate) struct Gathering(Mutex<BTreeMap<u64, mpsc::Sender<Strand>>>);

impl Gathering {
    /// Takes a connection whose handshake has said that it is part of a bond. The first of each gets the bond.
    pub async fn join(&self, mut socket: Box<dyn Socket>) -> io::Result<Option<Box<dyn Socket>>> {
        let named = timeout(handshake::TIMEOUT, async {
            io::Result::Ok((socket.read_u64().await?, socket.read_u8().await?))
        });
        let (id, place) = named.await??;
        let (sender, mut arrivals) = mpsc::channel(STRANDS);
        {
            let mut gathering = self.0.lock();
            gathering.retain(|_, first| !first.is_closed());
            let first = gathering.entry(id).or_insert(sender);
            first
                .try_send((place, socket))
                .map_err(|_| io::Error::other("a bond has too many connections"))?;
        }
        let mut strands = BTreeMap::new();
        while strands.len() < STRANDS {
            // Unless it was the first, its own channel has no sender.
            let Some((place, socket)) = timeout(handshake::TIMEOUT, arrivals.recv()).await? else {
                return Ok(None);
            };
            strands.insert(place, socket);
        }
        Ok(Some(Box::new(Bond::new(strands.into_values().collect()))))
    }
}

struct Bond {
    strands: Vec<Box<dyn Socket>>,
    reading: Chunk,
    writing: Chunk,
}

/// The chunk that one direction is at.
#[derive(Default)]
struct Chunk {
    strand: usize,
    length: [u8; LENGTH_BYTES],
    /// How many bytes of the length have been moved, and how many of the chunk have yet to be.
    length_moved: usize,
    left: usize,
}

impl Chunk {
    fn advance(&mut self, bytes: usize) {
        self.left -= bytes;
        if self.left == 0 {
            *self = Self { strand: (self.strand + 1) % STRANDS, ..Self::default() };
        }
    }
}

impl Bond {
    fn new(strands: Vec<Box<dyn Socket>>) -> Self {
        Self { strands, reading: Chunk::default(), writing: Chunk::default() }
    }

    fn poll_each(
        &mut self,
        mut poll: impl FnMut(Pin<&mut Box<dyn Socket>>) -> Poll<io::Result<()>>,
    ) -> Poll<io::Result<()>> {
        let mut all = Poll::Ready(Ok(()));
        for strand in &mut self.strands {
            if poll(Pin::new(strand))?.is_pending() {
                all = Poll::Pending;
            }
        }
        all
    }
}

impl AsyncRead for Bond {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { strands, reading: chunk, .. } = self.get_mut();
        let strand = &mut strands[chunk.strand];
        while chunk.length_moved < LENGTH_BYTES {
            let mut rest = ReadBuf::new(&mut chunk.length[chunk.length_moved..]);
            ready!(Pin::new(&mut *strand).poll_read(cx, &mut rest))?;
            if rest.filled().is_empty() {
                return Poll::Ready(Ok(()));
            }
            chunk.length_moved += rest.filled().len();
            chunk.left = u32::from_be_bytes(chunk.length) as usize;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut strand.take(chunk.left as u64)).poll_read(cx, buffer))?;
        chunk.advance(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Bond {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// Its caller must go on with the bytes that were not taken, since the chunk's length may have promised them.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { strands, writing: chunk, .. } = self.get_mut();
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        if offered == 0 {
            return Poll::Ready(Ok(0));
        }
        if chunk.length_moved == 0 {
            chunk.left = (offered / STRANDS).clamp(CHUNK_BYTES_MIN, CHUNK_BYTES_MAX).min(offered);
            chunk.length = (chunk.left as u32).to_be_bytes();
        }
        loop {
            let (length, mut room) = (&chunk.length[chunk.length_moved..], chunk.left);
            let body = slices.iter().map_while(|slice| {
                let part = (room > 0).then(|| &slice[..slice.len().min(room)])?;
                room -= part.len();
                Some(part)
            });
            let parts = Vec::from_iter(
                [length].into_iter().chain(body).filter(|part| !part.is_empty()).map(IoSlice::new),
            );
            let Poll::Ready(written) =
                Pin::new(&mut strands[chunk.strand]).poll_write_vectored(cx, &parts)?
            else {
                // TLS may be holding back the end of an earlier chunk, without which the reader never comes to this one.
                for (_, other) in strands.iter_mut().enumerate().filter(|(at, _)| *at != chunk.strand) {
                    _ = Pin::new(other).poll_flush(cx)?;
                }
                return Poll::Pending;
            };
            let of_length = written.min(length.len());
            chunk.length_moved += of_length;
            if written > of_length || written == 0 {
                chunk.advance(written - of_length);
                return Poll::Ready(Ok(written - of_length));
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_each(|strand| strand.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_each(|strand| strand.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tokio::io::{BufWriter, duplex};

    use super::*;

    /// Both ends of a bond whose connections each hold so many bytes.
    fn bond(buffer: usize) -> (Bond, Bond) {
        let pair = |_| {
            let (near, far) = duplex(buffer);
            (Box::new(near) as Box<dyn Socket>, Box::new(far) as Box<dyn Socket>)
        };
        let (near, far) = (0..STRANDS).map(pair).unzip();
        (Bond::new(near), Bond::new(far))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_is_read_whatever_the_sizes(
            buffer in prop_oneof![1..8usize, 1000..100_000usize],
            writes in prop::collection::vec(prop_oneof![0..10usize, 0..30_000usize], 1..12),
        ) {
            let bytes = Vec::from_iter((0..writes.iter().sum::<usize>()).map(|at| (at % 251) as u8));
            let (mut near, mut far) = bond(buffer);
            let (mut rest, mut read) = (&bytes[..], Vec::new());
            let write = async {
                for size in writes {
                    near.write_all(rest.split_off(..size).unwrap()).await?;
                }
                near.shutdown().await
            };
            futures::executor::block_on(futures::future::try_join(write, far.read_to_end(&mut read))).unwrap();
            prop_assert!(read == bytes);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn connections_that_hold_bytes_back_until_a_flush_do_not_stall_it() {
        let (mut near, mut far) = bond(4 << 10);
        let buffered = |strand| Box::new(BufWriter::with_capacity(16 << 10, strand)) as Box<dyn Socket>;
        near.strands = near.strands.into_iter().map(buffered).collect();
        let write = async {
            near.write_all(&[1; 100]).await?;
            near.write_all(&[2; 1 << 20]).await?;
            near.shutdown().await
        };
        let mut read = Vec::new();
        let both = futures::future::try_join(write, far.read_to_end(&mut read));
        assert_eq!(timeout(handshake::TIMEOUT, both).await.unwrap().unwrap().1, 100 + (1 << 20));
    }

    #[tokio::test(start_paused = true)]
    async fn a_bond_holds_what_all_its_connections_do() {
        let (mut near, _far) = bond(64 << 10);
        let mut taken = 0;
        while let Ok(written) = timeout(handshake::TIMEOUT, near.write(&[0; 100_000])).await {
            taken += written.unwrap();
        }
        assert!(taken > (STRANDS - 1) * (64 << 10), "{taken}");
    }
}
