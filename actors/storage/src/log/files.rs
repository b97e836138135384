//! The directory's files: their names, the space they take, and the rule that a failed sync is the last.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use futures::future::BoxFuture;
use geminga_runtime::Rng;
use parking_lot::Mutex;

use super::cache::Cache;
use crate::StorageError;
use crate::disk::{Disk, File, is_full, is_loss};
use crate::format::SegmentId;

const OPEN_FILES_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Log(SegmentId),
    Marks(SegmentId),
    Index(SegmentId),
    /// One of its two copies.
    Checkpoint(u8),
    /// An index or a checkpoint that is being written.
    Scratch,
    /// Space that is given back when something else has filled the disk.
    Ballast,
    /// What the directory remembers of its metadata store.
    Witness,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(id) => write!(f, "{id:020}.log"),
            Self::Marks(id) => write!(f, "{id:020}.marks"),
            Self::Index(id) => write!(f, "{id:020}.index"),
            Self::Checkpoint(copy) => write!(f, "checkpoint.{copy}"),
            Self::Scratch => f.write_str("scratch"),
            Self::Ballast => f.write_str("ballast"),
            Self::Witness => f.write_str("witness"),
        }
    }
}

impl Name {
    pub(super) const CHECKPOINTS: [Self; 2] = [Self::Checkpoint(0), Self::Checkpoint(1)];

    fn parse(text: &str) -> Option<Self> {
        let id = text.split('.').next()?.parse().unwrap_or(0);
        let others =
            [Self::Log(id), Self::Marks(id), Self::Index(id), Self::Scratch, Self::Ballast, Self::Witness];
        others.into_iter().chain(Self::CHECKPOINTS).find(|name| name.to_string() == text)
    }

    pub(super) fn segment(self) -> Option<SegmentId> {
        match self {
            Self::Log(id) | Self::Marks(id) | Self::Index(id) => Some(id),
            _ => None,
        }
    }
}

pub(super) struct Files {
    disk: Arc<dyn Disk>,
    lengths: Mutex<BTreeMap<Name, u64>>,
    open: Mutex<Cache<Name, Arc<dyn File>>>,
    used_bytes: AtomicU64,
    /// The file system's free space when it was last measured.
    disk_free_bytes: AtomicU64,
    bytes_max: u64,
    /// False once the file system has shown that allocated space is not set aside for its file.
    reserves: AtomicBool,
    failure: OnceLock<String>,
}

impl Files {
    pub(super) fn new(disk: Arc<dyn Disk>, bytes_max: Option<u64>) -> io::Result<Self> {
        let ours = |(name, length): (String, u64)| Some((Name::parse(&name)?, length));
        let lengths: BTreeMap<_, _> = disk.list()?.into_iter().filter_map(ours).collect();
        Ok(Self {
            used_bytes: lengths.values().sum::<u64>().into(),
            disk_free_bytes: disk.capacity()?.free_bytes.into(),
            bytes_max: bytes_max.unwrap_or(u64::MAX),
            reserves: true.into(),
            lengths: Mutex::new(lengths),
            open: Mutex::new(Cache::new(OPEN_FILES_MAX)),
            failure: OnceLock::new(),
            disk,
        })
    }

    pub(super) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(super) fn list(&self) -> BTreeMap<Name, u64> {
        self.lengths.lock().clone()
    }

    pub(super) fn length(&self, name: Name) -> Option<u64> {
        self.lengths.lock().get(&name).copied()
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub(super) fn free_bytes(&self) -> u64 {
        self.disk_free_bytes.load(Relaxed).min(self.bytes_max.saturating_sub(self.used_bytes()))
    }

    /// How much more can be written, given how much is allocated and not written yet.
    pub(super) fn room(&self, unwritten: u64) -> u64 {
        let on_disk = self.disk_free_bytes.load(Relaxed) + if self.reserves() { unwritten } else { 0 };
        on_disk.min(self.bytes_max.saturating_sub(self.used_bytes()).saturating_add(unwritten))
    }

    /// Whether a write into allocated space needs no more. On ZFS every write does, and on Btrfs any but the first.
    pub(super) fn reserves(&self) -> bool {
        self.reserves.load(Relaxed)
    }

    /// Asks the file system for its free space, which other programs use too.
    pub(super) fn measure(&self) {
        if let Ok(capacity) = self.disk.capacity() {
            self.disk_free_bytes.store(capacity.free_bytes, Relaxed);
        }
    }

    fn account(&self, name: Name, length: Option<u64>) {
        let mut lengths = self.lengths.lock();
        let before = match length {
            Some(length) => lengths.insert(name, length),
            None => lengths.remove(&name),
        };
        self.used_bytes.store(self.used_bytes() + length.unwrap_or(0) - before.unwrap_or(0), Relaxed);
        drop(lengths);
        self.measure();
    }

    /// Why the node has stopped writing, if it has.
    pub(super) fn failure(&self) -> Option<StorageError> {
        self.failure.get().cloned().map(StorageError::Failed)
    }

    /// Stops all writing, for the life of the process.
    pub(super) fn fail(&self, what: impl fmt::Display, error: &io::Error) -> StorageError {
        StorageError::Failed(self.failure.get_or_init(|| format!("{what}: {error}")).clone())
    }

    fn writable(&self) -> Result<(), StorageError> {
        self.failure().map_or(Ok(()), Err)
    }

    /// A failed sync may have dropped its pages, and a second one would report success without them.
    async fn synced(&self, name: Name, sync: BoxFuture<'_, io::Result<()>>) -> Result<(), StorageError> {
        self.writable()?;
        sync.await.map_err(|error| self.fail(format_args!("cannot sync {name}"), &error))
    }

    pub(super) async fn sync(&self, name: Name, file: &dyn File) -> Result<(), StorageError> {
        self.synced(name, file.sync()).await
    }

    /// Makes `name` durable in the directory.
    pub(super) async fn sync_directory(&self, name: Name) -> Result<(), StorageError> {
        self.synced(name, self.disk.sync()).await
    }

    /// Does something that takes `bytes` of new space, giving up the ballast if there is no other.
    fn grow<T>(&self, name: Name, bytes: u64, work: impl Fn() -> io::Result<T>) -> Result<T, StorageError> {
        self.writable()?;
        loop {
            let fits = self.used_bytes().saturating_add(bytes) <= self.bytes_max;
            match if fits { work() } else { Err(io::ErrorKind::StorageFull.into()) } {
                Ok(done) => return Ok(done),
                Err(error) if is_full(&error) => self.make_room(name)?,
                Err(error) => return Err(self.refusal(name, &error)),
            }
        }
    }

    /// Gives up the ballast for a file that found no space, or else fails as `Full`.
    fn make_room(&self, name: Name) -> Result<(), StorageError> {
        self.measure();
        if name == Name::Ballast || self.length(Name::Ballast).is_none() {
            return Err(StorageError::Full);
        }
        self.remove(Name::Ballast)
    }

    /// A broken device stops the node. Being short of descriptors or memory fails just this attempt.
    fn refusal(&self, name: Name, error: &io::Error) -> StorageError {
        use rustix::io::Errno;
        match Errno::from_io_error(error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => {
                StorageError::Unreachable(format!("cannot write {name}: {error}"))
            }
            _ => self.fail(format_args!("cannot write {name}"), error),
        }
    }

    /// Makes a file of `length` bytes, which `fill` gives it. It is not synced.
    pub(super) fn create(
        &self,
        name: Name,
        length: u64,
        fill: impl Fn(&dyn File) -> io::Result<()>,
    ) -> Result<Arc<dyn File>, StorageError> {
        self.close(name);
        let file = self.grow(name, length, || {
            let file = self.disk.create(&name.to_string())?;
            // What is left of a failed attempt would hold the space that the next one needs.
            fill(&*file).inspect_err(|_| drop(self.disk.remove(&name.to_string()))).map(|()| file)
        })?;
        self.account(name, Some(length));
        Ok(file)
    }

    /// Makes a file of `length` bytes that holds nothing yet. It is not synced.
    pub(super) fn allocate(&self, name: Name, length: u64) -> Result<Arc<dyn File>, StorageError> {
        self.create(name, length, |file| {
            self.reserves.fetch_and(file.allocate(length)?, Relaxed);
            Ok(())
        })
    }

    /// Makes the ballast. Where allocating takes no space it is written, with bytes that do not compress.
    pub(super) fn make_ballast(&self, length: u64) -> Result<(), StorageError> {
        if self.reserves() {
            self.allocate(Name::Ballast, length)?;
        }
        if !self.reserves() {
            let rng = Rng::seeded(length);
            let noise: Vec<_> = (0..length / 8).flat_map(|_| rng.u64().to_le_bytes()).collect();
            self.create(Name::Ballast, length, |file| file.write(0, &noise))?;
        }
        Ok(())
    }

    /// Writes at `offset`, which is the end of what the file holds. It is not synced.
    pub(super) fn extend(
        &self,
        name: Name,
        file: &dyn File,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), StorageError> {
        self.grow(name, bytes.len() as u64, || file.write(offset, bytes))?;
        self.account(name, Some(offset + bytes.len() as u64));
        Ok(())
    }

    /// See [`File::prime`].
    pub(super) fn prime(&self, name: Name, file: &dyn File, blocks: Range<u64>) -> Result<(), StorageError> {
        // Where blocks are never written in place, the zeros would only take space.
        if self.reserves() { self.grow(name, 0, || file.prime(blocks.clone())) } else { Ok(()) }
    }

    /// Writes into space that the file has, and syncs. Any failure but a lack of space stops the node.
    ///
    /// After `Full`, part of the bytes may have been written, as after a power loss.
    pub(super) async fn overwrite(
        &self,
        name: Name,
        file: &dyn File,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), StorageError> {
        self.write_in_place(name, file, offset, bytes)?;
        self.sync_in_place(name, file).await
    }

    /// The same for several pieces of a file, each with its offset, and with one sync.
    pub(super) async fn patch(&self, name: Name, pieces: &[(u64, Vec<u8>)]) -> Result<(), StorageError> {
        let file = self.open(name).map_err(|error| self.refusal(name, &error))?;
        pieces.iter().try_for_each(|(offset, bytes)| self.write_in_place(name, &*file, *offset, bytes))?;
        self.sync_in_place(name, &*file).await
    }

    fn write_in_place(
        &self,
        name: Name,
        file: &dyn File,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), StorageError> {
        self.writable()?;
        while let Err(error) = file.write(offset, bytes) {
            if !is_full(&error) {
                return Err(self.fail(format_args!("cannot write {name}"), &error));
            }
            self.reserves.store(false, Relaxed);
            self.make_room(name)?;
        }
        Ok(())
    }

    async fn sync_in_place(&self, name: Name, file: &dyn File) -> Result<(), StorageError> {
        self.sync(name, file).await?;
        if !self.reserves() {
            self.measure();
        }
        Ok(())
    }

    /// Gives a file new contents in one step, which is durable once the directory is synced.
    pub(super) async fn replace(&self, name: Name, bytes: &[u8]) -> Result<(), StorageError> {
        let file = self.create(Name::Scratch, bytes.len() as u64, |file| file.write(0, bytes))?;
        self.sync(name, &*file).await?;
        self.grow(name, 0, || self.disk.rename(&Name::Scratch.to_string(), &name.to_string()))?;
        self.close(name);
        self.account(Name::Scratch, None);
        self.account(name, Some(bytes.len() as u64));
        Ok(())
    }

    pub(super) fn remove(&self, name: Name) -> Result<(), StorageError> {
        self.writable()?;
        match self.disk.remove(&name.to_string()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(self.refusal(name, &error)),
            _ => self.close(name),
        }
        self.account(name, None);
        Ok(())
    }

    /// Gives back the unused end of a file, and says whether it could. If not, the space returns with the file.
    pub(super) fn trim(&self, name: Name, length: u64) -> bool {
        let done = self.writable().is_ok() && self.open(name).and_then(|file| file.truncate(length)).is_ok();
        if done {
            self.account(name, Some(length));
        }
        done
    }

    pub(super) fn open(&self, name: Name) -> io::Result<Arc<dyn File>> {
        // The lock is held while opening, so that a file that is removed meanwhile is not kept open.
        let mut open = self.open.lock();
        if let Some(file) = open.get(name) {
            return Ok(file);
        }
        let file = self.disk.open(&name.to_string())?;
        open.insert(name, file.clone(), 1);
        Ok(file)
    }

    /// Makes the next read open the file anew.
    pub(super) fn close(&self, name: Name) {
        self.open.lock().remove(name..=name);
    }

    /// Reads what can be read: a part that is missing or unreadable comes back short.
    pub(super) fn read(&self, name: Name, offset: u64, length: usize) -> Result<Bytes, StorageError> {
        match self.open(name).and_then(|file| file.read(offset, length)) {
            Ok(bytes) => Ok(bytes),
            Err(error) if is_loss(&error) => Ok(Bytes::new()),
            Err(error) => Err(StorageError::Unreachable(format!("cannot read {name}: {error}"))),
        }
    }

    pub(super) fn read_all(&self, name: Name) -> Result<Bytes, StorageError> {
        self.read(name, 0, self.length(name).unwrap_or(0) as usize)
    }
}
