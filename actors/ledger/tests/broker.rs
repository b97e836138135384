//! What a broker does with ledgers, over entries whose bytes follow from their ids.

use std::time::Duration;

use geminga_ledger::*;
use geminga_metadata::{Condition, MemoryStore, Metadata};
use geminga_runtime::{Address, Env, spawn_root};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::within;

pub struct Broker {
    pub ledgers: Ledgers,
    pub store: MemoryStore,
    pub metadata: Metadata,
    pub guard: Condition,
    pub repairer: Address<RepairerMsg>,
}

pub fn spec(replicas: u8, ack_quorum: u8) -> LedgerSpec {
    LedgerSpec { replicas, ack_quorum, class: LedgerClass::Data, label: "orders/0".into() }
}

impl Broker {
    pub async fn start(store: MemoryStore, env: Env, config: LedgerConfig) -> Self {
        let metadata = Metadata::new(store.clone());
        let owned = metadata.txn().put("owner", &()).commit().await.unwrap();
        let guard = metadata.condition("owner", owned.committed());
        let ledgers = Ledgers::new(metadata.clone(), env, config);
        let shared = ledgers.clone();
        let repairer = spawn_root("", |cx| Repairer::start(shared, cx));
        Self { ledgers, store, metadata, guard, repairer }
    }

    pub async fn try_open(&self, spec: LedgerSpec) -> Result<Writer, LedgerError> {
        let (ledgers, guard) = (self.ledgers.clone(), self.guard.clone());
        let creating =
            async move { ledgers.create(spec, guard, |id, txn| txn.put(&format!("linked/{id}"), &())).await };
        let open = tokio::spawn(creating).await.unwrap()?;
        let (id, ledgers, (sender, progress)) = (open.id(), self.ledgers.clone(), watch::channel((0, None)));
        let on_event = move |event| {
            sender.send_modify(|(committed, failure): &mut Progress| {
                assert_eq!(*failure, None, "{event:?} follows a failure");
                match event {
                    LedgerEvent::Committed(count) => assert!(count > std::mem::replace(committed, count)),
                    LedgerEvent::Failed(error) => *failure = Some(error),
                }
            });
        };
        let handle = spawn_root("", |cx| Ledger::writer(ledgers, open, on_event, cx)).into();
        Ok(Writer { id, handle, progress, appended: 0 })
    }

    pub async fn open(&self, replicas: u8, ack_quorum: u8) -> Writer {
        self.try_open(spec(replicas, ack_quorum)).await.unwrap()
    }

    /// A closed ledger with this many entries of 1,000 bytes.
    pub async fn filled(&self, replicas: u8, ack_quorum: u8, entries: u64) -> LedgerId {
        let mut writer = self.open(replicas, ack_quorum).await;
        writer.append(entries, 1000);
        assert_eq!(writer.handle.close().await, Ok(entries));
        writer.handle.stop();
        writer.id
    }

    pub async fn recover(&self, id: LedgerId) -> Result<u64, LedgerError> {
        self.ledgers.recover(id, self.guard.clone()).await
    }

    pub async fn delete(&self, id: LedgerId) -> Result<(), LedgerError> {
        let unlink = self.metadata.txn().delete(&format!("linked/{id}"));
        self.ledgers.delete(id, Some(self.guard.clone()), unlink).await
    }

    pub fn reader(&self, id: LedgerId, entries: u64) -> LedgerHandle {
        let ledgers = self.ledgers.clone();
        spawn_root("", move |cx| Ledger::sealed(ledgers, id, entries, cx)).into()
    }

    pub async fn in_sync(&self, id: LedgerId) -> Vec<String> {
        self.ledgers.describe(id).await.unwrap().in_sync
    }

    pub async fn healed_within(&self, seconds: u64) {
        let healed = async || self.ledgers.status().await.unwrap().under_replicated_ledgers == 0;
        within(seconds, "nothing is under-replicated", healed).await;
    }

    pub async fn keys(&self, prefix: &str) -> usize {
        self.metadata.list_keys(prefix, None, Metadata::PAGE_MAX).await.unwrap().items.len()
    }
}

type Progress = (u64, Option<LedgerError>);

pub struct Writer {
    pub id: LedgerId,
    pub handle: LedgerHandle,
    pub progress: watch::Receiver<Progress>,
    pub appended: u64,
}

impl Writer {
    pub fn append(&mut self, count: u64, bytes: usize) {
        let entry = |id: u64| EntryData { head: id.to_string().into(), body: vec![id as u8; bytes].into() };
        self.handle.append((self.appended..self.appended + count).map(entry).collect());
        self.appended += count;
    }

    /// Waits until everything is committed, and says how long that took.
    pub async fn flush(&mut self) -> Result<Duration, LedgerError> {
        let started = Instant::now();
        let settled = |(committed, failure): &Progress| *committed == self.appended || failure.is_some();
        let (_, failure) = self.progress.wait_for(settled).await.unwrap().clone();
        failure.map_or(Ok(started.elapsed()), Err)
    }

    pub async fn write(&mut self, count: u64, bytes: usize) -> Result<Duration, LedgerError> {
        self.append(count, bytes);
        self.flush().await
    }

    /// Writes an entry every 20 ms, and says how long the slowest took.
    pub async fn trickle(&mut self, seconds: u64, bytes: usize) -> Duration {
        let (until, mut slowest) = (Instant::now() + Duration::from_secs(seconds), Duration::ZERO);
        while Instant::now() < until {
            slowest = slowest.max(self.write(1, bytes).await.unwrap());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        slowest
    }

    pub fn committed(&self) -> u64 {
        self.progress.borrow().0
    }
}

/// Reads a whole ledger, and checks that it has these entries and no more.
pub async fn assert_reads(ledger: &LedgerHandle, entries: u64) {
    let mut next = 0;
    while next < entries {
        for entry in ledger.read(next, 1 << 20).await.unwrap() {
            assert_eq!(entry.head, next.to_string());
            assert_eq!([entry.body.first(), entry.body.last()], [Some(&(next as u8)); 2]);
            next += 1;
        }
    }
    assert_eq!(next, entries);
    assert!(matches!(ledger.read(entries, 1).await, Err(LedgerError::Invalid(_))));
}
