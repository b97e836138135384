//! One flat directory of files, as a value that is passed in so that a simulation can supply its own.

mod real;
mod sim;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
pub(crate) use real::RealDisk;
pub use sim::SimDisk;
use tokio::sync::oneshot;

/// The unit of direct I/O. Groups start on a multiple of it and are padded to one.
pub(crate) const BLOCK: usize = 4096;

/// Where a job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// On a thread of its own: it lasts as long as the log writer.
    Commit,
    /// On any thread that may block.
    Pool,
}

/// The size of the file system under a directory.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// All of it.
    pub total_bytes: u64,
    /// What may still be allocated.
    pub free_bytes: u64,
}

/// A data directory. Its methods and its files' may block, so only jobs given to [`Disk::run`] call them.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Runs a job to its end, where it may block. The job must not use timers.
    fn run(&self, lane: Lane, job: BoxFuture<'static, ()>);

    /// Every file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// Makes an empty file, in place of any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Opens a file that exists.
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;

    /// Renames a file over another in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the creations, renames and removals so far durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;

    /// How much room there is.
    fn capacity(&self) -> io::Result<Capacity>;

    /// Lets another process have the directory.
    fn release(&self);
}

/// An open file of a [`Disk`].
pub trait File: Send + Sync + 'static {
    /// Reads `length` bytes, or fewer if the file ends first.
    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes>;

    /// Hints that this is about to be read, so that the device can work on several reads at once.
    fn prefetch(&self, _offset: u64, _length: usize) {}

    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Gives an empty file this length, and says whether the space for it is now the file's. ZFS sets none aside.
    fn allocate(&self, length: u64) -> io::Result<bool>;

    /// Writes zeros to allocated space that holds nothing, where that spares later syncs the file system's
    /// bookkeeping for fresh blocks.
    fn prime(&self, blocks: Range<u64>) -> io::Result<()>;

    /// Cuts the file to this length.
    fn truncate(&self, length: u64) -> io::Result<()>;

    /// Makes its contents and length durable.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;
}

/// Starts a job now, and waits for its result or passes its panic on.
///
/// The job finishes even if the wait is dropped, so an actor that dies leaves no step half done.
pub(crate) fn offload<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    disk: &dyn Disk,
    lane: Lane,
    job: F,
) -> impl Future<Output = T> + use<T, F> {
    let (done, result) = oneshot::channel();
    disk.run(lane, AssertUnwindSafe(job).catch_unwind().map(|result| drop(done.send(result))).boxed());
    async move {
        match result.await {
            Ok(Ok(value)) => value,
            Ok(Err(panic)) => resume_unwind(panic),
            // Only a runtime that is shutting down drops a job, and it drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}

/// Whether an error from reading a file means that its data is gone, and not that the process is short of
/// something for a moment.
pub(crate) fn is_loss(error: &io::Error) -> bool {
    use rustix::io::Errno;
    error.kind() == io::ErrorKind::NotFound
        || matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG))
}

/// Whether an error from writing means that there is no room.
pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Zeroed memory that starts on a block boundary, as direct I/O needs.
#[derive(Default)]
pub(crate) struct Aligned {
    memory: Vec<u8>,
    start: usize,
    length: usize,
}

impl Aligned {
    pub(crate) fn new(length: usize) -> Self {
        let memory = vec![0; length + BLOCK];
        let start = memory.as_ptr().addr().wrapping_neg() % BLOCK;
        Self { memory, start, length }
    }

    fn freeze(self) -> Bytes {
        Bytes::from(self.memory).slice(self.start..self.start + self.length)
    }
}

impl std::ops::Deref for Aligned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..self.start + self.length]
    }
}

impl std::ops::DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..self.start + self.length]
    }
}
