//! A disk in memory that loses what a real one may lose. It is seeded, and uses no threads.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use geminga_runtime::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::{Capacity, Disk, File, Lane};

/// What a write is torn into.
const SECTOR: usize = 512;

/// A simulated disk, which outlives the nodes that run on it. Clones are the same disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

struct State {
    rng: Rng,
    /// Counts mounts and power losses. Handles from before the latest one are dead.
    life: u64,
    inodes: BTreeMap<u64, Inode>,
    next_inode: u64,
    names: BTreeMap<String, u64>,
    durable_names: BTreeMap<String, u64>,
    relinks: Unsynced<Relink>,
    capacity_bytes: u64,
    copies_on_write: bool,
    sync_time: Duration,
    syncs_fail: bool,
    syncs_lie: bool,
    syncs: u64,
}

/// Changes in the order they were made, and how many came before them.
struct Unsynced<T> {
    changes: VecDeque<T>,
    before: usize,
}

impl<T> Unsynced<T> {
    fn new() -> Self {
        Self { changes: VecDeque::new(), before: 0 }
    }

    fn mark(&self) -> usize {
        self.before + self.changes.len()
    }

    fn take_until(&mut self, mark: usize) -> Vec<T> {
        let count = mark.saturating_sub(self.before);
        self.before += count;
        self.changes.drain(..count).collect()
    }
}

/// One atomic change to the directory.
struct Relink {
    unlink: Option<String>,
    link: Option<(String, u64)>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, u64>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

struct Inode {
    /// The durable bytes. Those from here to `durable_length` are zero.
    durable: Vec<u8>,
    durable_length: usize,
    length: usize,
    edits: Unsynced<Edit>,
    /// Shared with its open files, which keep it after it has lost its name.
    open: Arc<()>,
}

enum Edit {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Inode {
    fn store(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.durable.resize(self.durable.len().max(end), 0);
        self.durable[offset..end].copy_from_slice(bytes);
        self.durable_length = self.durable_length.max(end);
    }

    fn persist(&mut self, edit: &Edit) {
        match edit {
            Edit::Write(offset, bytes) => self.store(*offset, bytes),
            Edit::Resize(length) => {
                self.durable.truncate(*length);
                self.durable_length = *length;
            }
        }
    }

    /// How much of it has been written, as opposed to just allocated.
    fn written(&self) -> usize {
        let ends = self.edits.changes.iter().map(|edit| match edit {
            Edit::Write(offset, bytes) => offset + bytes.len(),
            Edit::Resize(_) => 0,
        });
        ends.fold(self.durable.len(), usize::max).min(self.length)
    }

    fn settle(&mut self, mark: usize) {
        self.edits.take_until(mark).iter().for_each(|edit| self.persist(edit));
    }

    /// Each unsynced edit survives whole, vanishes, or keeps a leading part or any subset of its sectors.
    fn tear(&mut self, rng: &Rng) {
        for edit in self.edits.take_until(self.edits.mark()) {
            match (rng.below(4), &edit) {
                (0, _) => self.persist(&edit),
                (1, Edit::Write(offset, bytes)) => {
                    self.store(*offset, &bytes[..rng.below(bytes.len() as u64) as usize]);
                }
                (2, Edit::Write(offset, bytes)) => {
                    for (number, sector) in bytes.chunks(SECTOR).enumerate() {
                        if rng.below(4) > 0 {
                            self.store(offset + number * SECTOR, sector);
                        }
                    }
                }
                _ => {}
            }
        }
        self.length = self.durable_length;
    }

    fn read(&self, start: usize, length: usize) -> Vec<u8> {
        let mut out = vec![0; length.min(self.length.saturating_sub(start))];
        let overlay = |out: &mut [u8], offset: usize, bytes: &[u8]| {
            let (from, to) = (offset.max(start), (offset + bytes.len()).min(start + out.len()));
            if from < to {
                out[from - start..to - start].copy_from_slice(&bytes[from - offset..to - offset]);
            }
        };
        overlay(&mut out, 0, &self.durable);
        for edit in &self.edits.changes {
            match edit {
                Edit::Write(offset, bytes) => overlay(&mut out, *offset, bytes),
                Edit::Resize(end) => {
                    out.iter_mut().skip(end.saturating_sub(start)).for_each(|byte| *byte = 0)
                }
            }
        }
        out
    }
}

impl State {
    fn used_bytes(&self) -> u64 {
        let taken = |inode: &Inode| if self.copies_on_write { inode.written() } else { inode.length };
        self.names.values().map(|inode| taken(&self.inodes[inode]) as u64).sum()
    }

    fn named(&mut self, name: &str) -> Option<&mut Inode> {
        self.inodes.get_mut(self.names.get(name)?)
    }

    fn relink(&mut self, unlink: Option<&str>, link: Option<(&str, u64)>) {
        let link = link.map(|(name, inode)| (name.to_owned(), inode));
        let relink = Relink { unlink: unlink.map(str::to_owned), link };
        relink.apply(&mut self.names);
        self.relinks.changes.push_back(relink);
    }

    fn forget_unnamed(&mut self) {
        let pending = self.relinks.changes.iter().filter_map(|relink| Some(&relink.link.as_ref()?.1));
        let named: std::collections::BTreeSet<_> = self.durable_names.values().chain(pending).collect();
        self.inodes.retain(|id, inode| named.contains(id) || Arc::strong_count(&inode.open) > 1);
    }
}

impl SimDisk {
    /// An empty disk of 1 TiB, on which a sync takes about a millisecond of tokio's time.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::seeded(seed),
            life: 0,
            inodes: BTreeMap::new(),
            next_inode: 0,
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            relinks: Unsynced::new(),
            capacity_bytes: 1 << 40,
            copies_on_write: false,
            sync_time: Duration::from_millis(1),
            syncs_fail: false,
            syncs_lie: false,
            syncs: 0,
        })))
    }

    /// The disk as a new process sees it, for [`crate::Storage::open_on`].
    ///
    /// The process before it counts as killed: all that it tries from now on fails, and what it wrote
    /// without syncing is still there.
    pub fn mount(&self) -> Arc<dyn Disk> {
        let mut state = self.0.lock();
        state.life += 1;
        Arc::new(Mount { disk: self.clone(), life: state.life })
    }

    /// Kills the process, and drops or tears each write, creation, rename and removal that is not synced.
    pub fn power_loss(&self) {
        let state = &mut *self.0.lock();
        state.life += 1;
        for relink in state.relinks.take_until(state.relinks.mark()) {
            if state.rng.below(2) == 0 {
                relink.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        state.forget_unnamed();
        for inode in state.inodes.values_mut() {
            // A disk that lies has it all in a cache, and so leaves no torn write to give the loss away.
            if state.syncs_lie {
                inode.edits.take_until(inode.edits.mark());
            }
            inode.tear(&state.rng);
        }
    }

    /// Another disk with what this one would hold after losing power now, as an atomic snapshot has.
    #[must_use]
    pub fn snapshot(&self, seed: u64) -> Self {
        let (copy, state) = (Self::new(seed), self.0.lock());
        let mut copied = copy.0.lock();
        for id in state.durable_names.values() {
            let Inode { durable, durable_length, .. } = &state.inodes[id];
            let inode = Inode {
                durable: durable.clone(),
                durable_length: *durable_length,
                length: *durable_length,
                edits: Unsynced::new(),
                open: Arc::default(),
            };
            copied.inodes.insert(*id, inode);
        }
        copied.names.clone_from(&state.durable_names);
        copied.durable_names.clone_from(&state.durable_names);
        copied.next_inode = state.next_inode;
        drop(copied);
        copy
    }

    /// Sets the disk's size. Going below what is in use is like another program filling it.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity_bytes = bytes;
    }

    /// Makes it behave as ZFS does: allocating takes no space, and every write needs some, even over old bytes.
    pub fn copy_on_write(&self) {
        self.0.lock().copies_on_write = true;
    }

    /// Makes each sync take from half of `time` to one and a half times it.
    pub fn set_sync_time(&self, time: Duration) {
        self.0.lock().sync_time = time;
    }

    /// Makes syncs fail. As on Linux, what a failed sync did not store is lost, and no later sync says so.
    pub fn fail_syncs(&self, fail: bool) {
        self.0.lock().syncs_fail = fail;
    }

    /// Makes the syncs of segments report success and store nothing, to prove that a checker notices.
    /// Other files stay honest, so that the node still opens after a power loss.
    pub fn lie_about_syncs(&self, lie: bool) {
        self.0.lock().syncs_lie = lie;
    }

    /// How many syncs have been asked for.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    /// The space that the files take.
    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Each file's name, and how many of its bytes have been written, as opposed to just allocated.
    pub fn files(&self) -> Vec<(String, u64)> {
        let state = self.0.lock();
        let written = |inode| state.inodes[inode].durable.len().min(state.inodes[inode].length) as u64;
        state.names.iter().map(|(name, inode)| (name.clone(), written(inode))).collect()
    }

    /// Whether some file has these bytes, now or after a power loss.
    pub fn contains(&self, bytes: &[u8]) -> bool {
        let state = self.0.lock();
        let has = |file: &[u8]| file.windows(bytes.len()).any(|window| window == bytes);
        let mut inodes = state.names.values().map(|inode| &state.inodes[inode]);
        inodes.any(|inode| has(&inode.durable) || has(&inode.read(0, inode.written())))
    }

    /// Flips one durable bit, counted from the start of the file. False if there is no such bit.
    pub fn flip_bit(&self, name: &str, bit: u64) -> bool {
        let mut state = self.0.lock();
        let byte = state.named(name).and_then(|inode| inode.durable.get_mut((bit / 8) as usize));
        byte.map(|byte| *byte ^= 1 << (bit % 8)).is_some()
    }

    /// Cuts a file's end off, durably. False if it is missing or no longer than that.
    pub fn truncate(&self, name: &str, length: u64) -> bool {
        let mut state = self.0.lock();
        let Some(inode) = state.named(name).filter(|inode| inode.length as u64 > length) else {
            return false;
        };
        inode.settle(inode.edits.mark());
        inode.persist(&Edit::Resize(length as usize));
        inode.length = length as usize;
        true
    }

    /// Removes a file, durably. False if it is missing.
    pub fn remove(&self, name: &str) -> bool {
        let mut state = self.0.lock();
        let existed = state.names.contains_key(name);
        state.relink(Some(name), None);
        state.durable_names.remove(name);
        existed
    }
}

impl std::fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a simulated disk")
    }
}

/// One process's view of the disk.
#[derive(Clone)]
struct Mount {
    disk: SimDisk,
    life: u64,
}

impl std::fmt::Debug for Mount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.disk.fmt(f)
    }
}

impl Mount {
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.disk.0.lock())
            .filter(|state| state.life == self.life)
            .ok_or_else(|| io::Error::other("the simulated process was killed"))
    }

    fn inode_of(&self, name: &str) -> io::Result<u64> {
        self.state()?.names.get(name).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn file(&self, state: &State, name: &str, inode: u64) -> Arc<dyn File> {
        let _open = state.inodes[&inode].open.clone();
        Arc::new(SimFile { mount: self.clone(), inode, _open, is_segment: name.ends_with(".log") })
    }

    async fn take_sync_time(&self) -> io::Result<()> {
        let time = {
            let mut state = self.state()?;
            state.syncs += 1;
            state.sync_time / 2 + Duration::from_nanos(state.rng.below(state.sync_time.as_nanos() as u64))
        };
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
        Ok(())
    }
}

fn failed_sync() -> io::Error {
    rustix::io::Errno::IO.into()
}

impl Disk for Mount {
    fn run(&self, _: Lane, job: BoxFuture<'static, ()>) {
        tokio::spawn(job);
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state()?;
        Ok(state
            .names
            .iter()
            .map(|(name, inode)| (name.clone(), state.inodes[inode].length as u64))
            .collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.state()?;
        let inode = state.next_inode;
        state.next_inode += 1;
        let empty = Inode {
            durable: Vec::new(),
            durable_length: 0,
            length: 0,
            edits: Unsynced::new(),
            open: Arc::default(),
        };
        state.inodes.insert(inode, empty);
        state.relink(None, Some((name, inode)));
        Ok(self.file(&state, name, inode))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        let inode = self.inode_of(name)?;
        Ok(self.file(&*self.state()?, name, inode))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let inode = self.inode_of(from)?;
        self.state()?.relink(Some(from), Some((to, inode)));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inode_of(name)?;
        self.state()?.relink(Some(name), None);
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            let mark = self.state()?.relinks.mark();
            self.take_sync_time().await?;
            let state = &mut *self.state()?;
            if state.syncs_fail {
                return Err(failed_sync());
            }
            state.relinks.take_until(mark).iter().for_each(|relink| relink.apply(&mut state.durable_names));
            state.forget_unnamed();
            Ok(())
        })
    }

    fn capacity(&self) -> io::Result<Capacity> {
        let state = self.state()?;
        let free_bytes = state.capacity_bytes.saturating_sub(state.used_bytes());
        Ok(Capacity { total_bytes: state.capacity_bytes, free_bytes })
    }

    fn release(&self) {}
}

struct SimFile {
    mount: Mount,
    inode: u64,
    _open: Arc<()>,
    is_segment: bool,
}

impl SimFile {
    fn with<T>(&self, work: impl FnOnce(&mut Inode) -> T) -> io::Result<T> {
        self.mount
            .state()?
            .inodes
            .get_mut(&self.inode)
            .map(work)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn edit(&self, edit: Edit) -> io::Result<()> {
        let before = self.with(|inode| inode.length)?;
        let after = match &edit {
            Edit::Write(offset, bytes) => before.max(offset + bytes.len()),
            Edit::Resize(length) => *length,
        };
        let needed = match (&edit, self.mount.state()?.copies_on_write) {
            (Edit::Write(_, bytes), true) => bytes.len(),
            (Edit::Resize(_), true) => 0,
            (_, false) => after.saturating_sub(before),
        };
        let free = if needed > 0 { self.mount.capacity()?.free_bytes as usize } else { 0 };
        if needed > free {
            // A write over old bytes gets as far as the space lasts.
            if let Edit::Write(offset, mut bytes) = edit
                && after == before
            {
                bytes.truncate(free - free % SECTOR);
                self.with(|inode| inode.edits.changes.push_back(Edit::Write(offset, bytes)))?;
            }
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.with(|inode| {
            inode.length = after;
            inode.edits.changes.push_back(edit);
        })
    }
}

impl File for SimFile {
    fn read(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        self.with(|inode| inode.read(offset as usize, length).into())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.edit(Edit::Write(offset as usize, bytes.to_vec()))
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        self.edit(Edit::Resize(length as usize))?;
        Ok(!self.mount.state()?.copies_on_write)
    }

    fn prime(&self, blocks: Range<u64>) -> io::Result<()> {
        // Only zeros that would destroy something take memory.
        let present = self.read(blocks.start, (blocks.end - blocks.start) as usize)?;
        let zeros = vec![0; present.len()];
        if present == zeros { Ok(()) } else { self.write(blocks.start, &zeros) }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.edit(Edit::Resize(length as usize))
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async {
            let mark = self.with(|inode| inode.edits.mark())?;
            self.mount.take_sync_time().await?;
            let (fail, lie, rng) = self.mount.state().map(|s| (s.syncs_fail, s.syncs_lie, s.rng.clone()))?;
            if fail {
                self.with(|inode| inode.tear(&rng))?;
                return Err(failed_sync());
            }
            // A lie keeps the file's length, or the loss would show as a truncation.
            let lies = |inode: &Inode| lie && self.is_segment && inode.durable_length > 0;
            self.with(|inode| {
                if !lies(inode) {
                    inode.settle(mark)
                }
            })
        }
        .boxed()
    }
}
