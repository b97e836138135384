//! A directory of the machine's file system.

use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::BoxFuture;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use tokio::runtime::Handle;

use super::{Aligned, BLOCK, Capacity, Disk, File, Lane};
use crate::OpenError;

/// A read of this size bypasses the page cache: it would cost a copy, and push out what is read again.
const DIRECT_READ_BYTES_MIN: usize = 128 << 10;
/// The most zeros in one write.
const ZEROS_BYTES: u64 = 256 << 10;

pub(crate) struct RealDisk {
    path: PathBuf,
    /// The directory itself carries the lock, so that no file's loss can let a second process in.
    directory: fs::File,
    runtime: Handle,
}

impl RealDisk {
    /// Makes the directory if need be, and locks it. This blocks.
    pub(crate) fn lock(path: &Path, runtime: Handle) -> Result<Self, OpenError> {
        let place = || path.display().to_string();
        let open = || {
            let absolute = std::path::absolute(path)?;
            let new = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
            fs::create_dir_all(path)?;
            for parent in absolute.ancestors().skip(1).take(new) {
                fs::File::open(parent)?.sync_all()?;
            }
            fs::File::open(path)
        };
        let directory = open().map_err(|source| OpenError::Io { place: place(), source })?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), directory, runtime }),
            Err(TryLockError::WouldBlock) => Err(OpenError::InUse { place: place() }),
            Err(TryLockError::Error(source)) => Err(OpenError::Io { place: place(), source }),
        }
    }

    fn file(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>> {
        let path = self.path.join(name);
        let cached = OpenOptions::new().read(true).write(true).create(create).truncate(create).open(&path)?;
        let direct = name.ends_with(".log").then(|| system::open_direct(&path, &cached)).flatten();
        Ok(Arc::new(RealFile { cached, direct, direct_refused: AtomicBool::new(false) }))
    }
}

impl std::fmt::Debug for RealDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.path.display())
    }
}

impl Disk for RealDisk {
    fn run(&self, lane: Lane, job: BoxFuture<'static, ()>) {
        match lane {
            Lane::Commit => {
                let thread = std::thread::Builder::new().name("geminga-commit".into());
                // The panic fails the log writer, which is restarted with back-off.
                thread.spawn(|| block_on(job)).expect("the system refused a thread for the log");
            }
            Lane::Pool => drop(self.runtime.spawn_blocking(|| block_on(job))),
        }
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.path)?.map(describe).collect()
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.file(name, true)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.file(name, false)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async { self.directory.sync_all() }.boxed()
    }

    fn capacity(&self) -> io::Result<Capacity> {
        let stats = rustix::fs::fstatvfs(&self.directory)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Ok(Capacity { total_bytes: bytes(stats.f_blocks), free_bytes: bytes(stats.f_bavail) })
    }

    fn release(&self) {
        // If this fails, closing the directory releases it.
        drop(self.directory.unlock());
    }
}

struct RealFile {
    cached: fs::File,
    direct: Option<fs::File>,
    /// Some file systems accept the flag and then refuse the I/O.
    direct_refused: AtomicBool,
}

impl RealFile {
    fn direct(&self) -> Option<&fs::File> {
        self.direct.as_ref().filter(|_| !self.direct_refused.load(Ordering::Relaxed))
    }

    /// Does `io` directly if it is aligned and the file system allows, and through the page cache if not.
    fn aligned<T>(&self, aligned: bool, mut io: impl FnMut(&fs::File) -> io::Result<T>) -> io::Result<T> {
        if let Some(direct) = self.direct().filter(|_| aligned) {
            match io(direct) {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    self.direct_refused.store(true, Ordering::Relaxed);
                }
                result => return result,
            }
        }
        io(&self.cached)
    }

    fn write_zeros(&self, range: Range<u64>) -> io::Result<()> {
        let zeros = Aligned::new((range.end - range.start).min(ZEROS_BYTES) as usize);
        let piece = |at: u64| &zeros[..(range.end - at).min(ZEROS_BYTES) as usize];
        range.clone().step_by(ZEROS_BYTES as usize).try_for_each(|at| self.write(at, piece(at)))
    }
}

impl File for RealFile {
    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        if length < DIRECT_READ_BYTES_MIN {
            let mut buffer = vec![0; length];
            let filled = fill(&self.cached, &mut buffer, offset)?;
            buffer.truncate(filled);
            return Ok(buffer.into());
        }
        let lead = (offset % BLOCK as u64) as usize;
        let blocks = (lead + length).next_multiple_of(BLOCK);
        let bytes = self.aligned(true, |file| read_blocks(file, offset - lead as u64, blocks))?;
        Ok(bytes.slice(lead.min(bytes.len())..(lead + length).min(bytes.len())))
    }

    fn prefetch(&self, offset: u64, length: usize) {
        if length < DIRECT_READ_BYTES_MIN {
            system::prefetch(&self.cached, offset, length as u64);
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let aligned = (offset as usize | bytes.len() | bytes.as_ptr().addr()).is_multiple_of(BLOCK);
        self.aligned(aligned, |file| file.write_all_at(bytes, offset))
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        if !system::reserve(&self.cached, length)? {
            self.write_zeros(0..length)?;
        }
        // Either can succeed and take no space. `st_blocks` counts units of 512 bytes on every file system.
        Ok(self.cached.metadata()?.blocks() * 512 >= length)
    }

    fn prime(&self, blocks: Range<u64>) -> io::Result<()> {
        // Through the page cache, they would all be left for the next sync to write.
        if self.direct().is_some() { self.write_zeros(blocks) } else { Ok(()) }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.cached.set_len(length)
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async { self.cached.sync_data() }.boxed()
    }
}

/// Reads whole blocks into memory that direct I/O accepts.
fn read_blocks(file: &fs::File, offset: u64, length: usize) -> io::Result<Bytes> {
    // The server's allocator aligns a buffer of whole blocks, which then need not be zeroed first.
    let mut memory = Vec::<u8>::with_capacity(length);
    if !(memory.as_ptr().addr() | memory.capacity()).is_multiple_of(BLOCK) {
        let mut buffer = Aligned::new(length);
        return fill(file, &mut buffer, offset).map(|filled| buffer.freeze().slice(..filled));
    }
    while memory.len() < length {
        let at = offset + memory.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut memory), at))? == 0 {
            break;
        }
    }
    Ok(memory.into())
}

fn fill(file: &fs::File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    use rustix::fs::{Advice, FallocateFlags, Mode, OFlags};
    use rustix::io::Errno;

    pub(super) fn open_direct(path: &Path, cached: &File) -> Option<File> {
        // Read-ahead would cache blocks that direct writes are about to change.
        rustix::fs::fadvise(cached, 0, None, Advice::Random).ok()?;
        let flags = OFlags::RDWR | OFlags::DIRECT | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
    }

    pub(super) fn prefetch(file: &File, offset: u64, length: u64) {
        if let Some(length) = std::num::NonZero::new(length) {
            // It is only a hint: the read that follows reports any error.
            _ = rustix::fs::fadvise(file, offset, Some(length), Advice::WillNeed);
        }
    }

    /// Whether the file system could reserve the space without writing it.
    pub(super) fn reserve(file: &File, length: u64) -> io::Result<bool> {
        match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), 0, length)) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;

    pub(super) fn open_direct(_: &std::path::Path, _: &File) -> Option<File> {
        None
    }

    pub(super) fn prefetch(_: &File, _: u64, _: u64) {}

    pub(super) fn reserve(_: &File, _: u64) -> std::io::Result<bool> {
        Ok(false)
    }
}
