//! The byte budget. Mailboxes are unbounded, so whatever enters one holds credit from here.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

const STALL_CHECK: Duration = Duration::from_millis(500);

/// A node's memory for data in motion, in shares so that a flood of one kind cannot starve what frees it.
#[derive(Clone, Debug)]
pub struct Budget {
    /// Batches from producers, until they are committed.
    pub publish: MemoryPool,
    /// Entries from other regions, until they are committed.
    pub replication_in: MemoryPool,
    /// Entries on their way to other regions. With one pool for both, two regions that had each spent it on
    /// sending could not receive, and would wait for each other for ever.
    pub replication_out: MemoryPool,
    /// Entries on their way to consumers and readers.
    pub reads: MemoryPool,
    /// Entries that are read before anyone asks. Nothing waits for this share.
    pub read_ahead: MemoryPool,
    /// Entries that a storage node is writing or serving for remote brokers.
    pub storage: MemoryPool,
    /// Record batches on their way to Arrow Flight's clients.
    pub exports: MemoryPool,
    /// The keys that compaction is comparing. One pass may take all of it.
    pub compaction: MemoryPool,
    /// Requests with no payload, such as acks.
    pub control: MemoryPool,
    /// The size of the broker's tail cache.
    pub cache_bytes: usize,
    /// What the members of the groups that the broker coordinates may hold.
    pub group_bytes: usize,
}

impl Budget {
    /// The default for [`Budget::new`].
    pub const BYTES_DEFAULT: usize = 512 << 20;

    /// The smallest budget in which each share of entries holds the largest entry.
    pub const BYTES_MIN: usize = 128 << 20;

    /// Divides the memory that a node may use.
    ///
    /// All but a sixteenth is handed out, though no load fills every share. The rest is for what is not counted in bytes: actors, indexes,
    /// the log's write buffers, and pages that the allocator has yet to return.
    pub fn new(bytes: usize) -> Self {
        let part = bytes / 32;
        Self {
            publish: MemoryPool::new(5 * part),
            replication_in: MemoryPool::new(part),
            replication_out: MemoryPool::new(part),
            reads: MemoryPool::new(4 * part),
            read_ahead: MemoryPool::new(2 * part),
            storage: MemoryPool::new(3 * part),
            exports: MemoryPool::new(3 * part),
            compaction: MemoryPool::new(2 * part),
            control: MemoryPool::new(part),
            cache_bytes: 5 * part,
            group_bytes: 3 * part,
        }
    }
}

/// A pool of bytes, handed out first come, first served. Clones share the pool.
#[derive(Clone, Debug)]
pub struct MemoryPool {
    pool: Arc<Semaphore>,
    bytes: usize,
    parent: Option<Arc<MemoryPool>>,
}

impl MemoryPool {
    /// A pool of this size.
    pub fn new(bytes: usize) -> Self {
        let bytes = bytes.clamp(1, u32::MAX as usize);
        Self { pool: Arc::new(Semaphore::new(bytes)), bytes, parent: None }
    }

    /// A cap for one user of this pool, such as a connection: `1 / divisor` of it.
    #[must_use]
    pub fn part(&self, divisor: usize) -> Self {
        Self { parent: Some(Arc::new(self.clone())), ..Self::new(self.bytes / divisor) }
    }

    /// Waits for credit. A request above the pool's size takes the whole pool.
    pub async fn take(&self, bytes: usize) -> Credit {
        let mut permits = Vec::with_capacity(2);
        let mut next = Some(self);
        while let Some(share) = next {
            // The semaphore is never closed.
            permits.extend(share.pool.clone().acquire_many_owned(bytes.min(share.bytes) as u32).await);
            next = share.parent.as_deref();
        }
        Credit(permits)
    }

    /// The size of the pool.
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// The bytes that are out.
    pub fn used(&self) -> usize {
        self.bytes - self.pool.available_permits()
    }

    /// How long a peer may hold credit from here while it takes nothing of what the credit is for.
    ///
    /// That is short while the pool is empty, since others then wait for it.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(if self.pool.available_permits() == 0 { 2 } else { 30 })
    }

    /// Does one write to a peer that holds credit from here, and fails if that outlasts the [patience](Self::patience).
    pub async fn limit_write_time<T>(&self, write: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let (mut write, mut waited) = (std::pin::pin!(write), Duration::ZERO);
        // Nearly every write only fills a buffer, and needs no timer.
        if let Some(written) = (&mut write).now_or_never() {
            return written;
        }
        while waited <= self.patience() {
            match timeout(STALL_CHECK, &mut write).await {
                Ok(written) => return written,
                Err(_) => waited += STALL_CHECK,
            }
        }
        Err(io::Error::new(io::ErrorKind::TimedOut, "the peer is not reading"))
    }

    /// Writes all of `parts` in as few calls as it can, each with a [limit on its time](Self::limit_write_time).
    pub async fn write_all_in_time(
        &self,
        sink: &mut (impl AsyncWrite + Unpin),
        mut parts: &mut [IoSlice<'_>],
    ) -> io::Result<()> {
        while parts.iter().any(|part| !part.is_empty()) {
            match self.limit_write_time(sink.write_vectored(parts)).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut parts, written),
            }
        }
        Ok(())
    }
}

/// Bytes taken from a [`MemoryPool`], which return when this is dropped. The default holds none.
#[derive(Debug, Default)]
pub struct Credit(Vec<OwnedSemaphorePermit>);

impl Credit {
    /// Returns what is held beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        for permit in &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
        }
    }

    /// Takes `bytes` of it apart, or all of it if that is less.
    #[must_use]
    pub fn split(&mut self, bytes: usize) -> Self {
        Self(self.0.iter_mut().filter_map(|permit| permit.split(bytes.min(permit.num_permits()))).collect())
    }

    /// The same bytes, now keeping this credit out until they and all their slices are dropped.
    pub fn cover(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        Bytes::from_owner(Covered { bytes, _credit: self.clone() })
    }
}

struct Covered {
    bytes: Bytes,
    _credit: Arc<Credit>,
}

impl AsRef<[u8]> for Covered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
