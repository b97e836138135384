//! A node on a simulated disk, and entries whose bytes follow from their ids.

use std::convert::Infallible;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::rpc::Tcp;
use geminga_runtime::{Address, Env};
use geminga_storage::{
    Answer, Append, AppendClass, Config, EntryData, EntryId, LedgerId, LocalNode, OpenError, Options, Read,
    ReadOutcome, SimDisk, Storage, StorageError, StorageNode,
};

pub fn entry(ledger: u64, id: EntryId, size: usize) -> EntryData {
    let head = format!("{ledger}/{id};");
    let mut body = head.repeat(size / head.len() + 1).into_bytes();
    body.truncate(size);
    EntryData { head: Bytes::from(head), body: body.into() }
}

/// Bytes that every entry of a ledger has, and no other's.
pub fn trace_of(ledger: u64) -> Vec<u8> {
    format!(";{ledger}/").into_bytes()
}

pub fn append(ledger: u64, ids: Range<EntryId>, size: usize, class: AppendClass) -> Append {
    let (first, committed) = (ids.start, ids.start.checked_sub(1));
    let entries = ids.map(|id| entry(ledger, id, size)).collect();
    Append {
        ledger: LedgerId(ledger),
        first,
        entries,
        committed,
        class,
        recoveries: None,
        traces: Vec::new(),
    }
}

pub fn read(ledger: u64, first: EntryId) -> Read {
    Read { ledger: LedgerId(ledger), first, last: EntryId::MAX, bytes_max: usize::MAX, fence: false }
}

/// Short forms of the calls.
pub trait Calls: StorageNode {
    fn put(&self, ledger: u64, ids: Range<EntryId>, size: usize) -> Answer<()> {
        self.append(append(ledger, ids, size, AppendClass::Data))
    }

    fn put_as(&self, class: AppendClass, ledger: u64, ids: Range<EntryId>, size: usize) -> Answer<()> {
        self.append(append(ledger, ids, size, class))
    }

    fn get(&self, ledger: u64, id: EntryId) -> Answer<ReadOutcome> {
        self.read(Read { last: id, ..read(ledger, id) })
    }

    /// The held ranges as pairs.
    async fn ranges(&self, ledger: u64) -> Vec<(EntryId, EntryId)> {
        self.held(LedgerId(ledger)).await.unwrap().into_iter().map(|ids| (ids.start, ids.end)).collect()
    }

    async fn assert_holds(&self, ledger: u64, mut ids: Range<EntryId>, size: usize) {
        while !ids.is_empty() {
            match self.read(Read { last: ids.end - 1, ..read(ledger, ids.start) }).await {
                Ok(ReadOutcome::Entries(entries)) => {
                    for found in entries {
                        assert_eq!(found, entry(ledger, ids.next().unwrap(), size));
                    }
                }
                other => panic!("entry {} of ledger {ledger}: {other:?}", ids.start),
            }
        }
    }

    async fn assert_fenced(&self, ledger: u64) {
        assert_eq!(
            self.put(ledger, 1 << 40..(1 << 40) + 1, 1).await,
            Err(StorageError::Fenced(LedgerId(ledger)))
        );
    }

    async fn assert_deleted(&self, ledger: u64) {
        let refused = self.put_as(AppendClass::Recovery, ledger, 0..1, 1).await;
        assert_eq!(refused, Err(StorageError::Deleted(LedgerId(ledger))));
    }
}

impl<T: StorageNode> Calls for T {}

pub fn small_segments() -> Config {
    Config { segment_bytes_max: 64 << 10, ..Config::default() }
}

pub fn env(seed: u64) -> Env {
    Env::simulated(seed, Arc::new(Tcp))
}

/// Polls a condition until it holds, for a minute at most.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..12_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it never happened that {what}");
}

pub struct Node {
    pub disk: SimDisk,
    pub root: Address<Infallible>,
    config: Config,
    local: LocalNode,
}

impl Node {
    pub async fn new(config: Config) -> Self {
        Self::open(SimDisk::new(0), config).await.unwrap()
    }

    pub async fn open(disk: SimDisk, config: Config) -> Result<Self, OpenError> {
        let storage = Storage::open_on(disk.mount(), config.clone(), &env(disk.syncs())).await?;
        let (local, root) = storage.spawn(Options::default());
        Ok(Self { disk, root, config, local })
    }

    /// Kills the process, and starts another on the same disk.
    pub async fn restart(&mut self) {
        self.try_restart().await.unwrap();
    }

    pub async fn try_restart(&mut self) -> Result<(), OpenError> {
        self.root.stop();
        let next = Self::open(self.disk.clone(), self.config.clone()).await?;
        assert_eq!(next.id(), self.id());
        *self = next;
        Ok(())
    }

    pub async fn lose_power(&mut self) {
        self.disk.power_loss();
        self.restart().await;
    }

    /// The files whose names end so, oldest first, with how much of each is written.
    pub fn files(&self, suffix: &str) -> Vec<(String, u64)> {
        self.disk.files().into_iter().filter(|(name, bytes)| name.ends_with(suffix) && *bytes > 0).collect()
    }
}

impl Deref for Node {
    type Target = LocalNode;

    fn deref(&self) -> &LocalNode {
        &self.local
    }
}
