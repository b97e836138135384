//! What tells a region from an earlier or a later state of itself.
//!
//! A region's **incarnation** is a random number in its metadata store. It changes whenever the region may have
//! lost something that it had confirmed: its store is new, it was recovered, or it turns out to have been restored
//! from a backup. Every partition then gets a new [`crate::LogId`], and other regions send again what it lacks.
//!
//! A restore brings the old incarnation back, so a region cannot see one from inside. Other regions can. Each
//! broker notes a random **start** in the store before it loads anything, and each load has a [`LoadStamp`] that
//! other regions remember. Each load also rewrites one key of its start. Say us starts as `a`, loads a partition at
//! revision 30, is backed up, and loads another at revision 55, so eu remembers (`a`, 55). Restored, us starts as `b`.
//! By its own store the last load of `a` was at 30, so the one that eu saw is no part of its past.
//!
//! A region's **holdings** are a number that changes with its incarnation, and also when it gives up the last copy of any
//! entry. A namespace that has a home counts a region as in sync only for as long as they stay the same.
//!
//! The region's **era** is for clients that can only compare numbers. It rises whenever any partition may get a new log:
//! with each incarnation, and when one partition has lost messages. It is at least the time at which it last rose, so
//! that it also rises past what a lost or restored store has forgotten.

use std::collections::BTreeMap;

use geminga_metadata::{
    Condition, Contents, Metadata, Outcome, Record, Revision, Txn, Versioned, View, retry_conflicts,
};
use geminga_protocol::{Error, Result, Timestamp};
use geminga_runtime::{Clock, Rng, watch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

const INCARNATION: &str = "geo/life";
const STARTS: &str = "geo/starts";
const LAST_LOADS: &str = "geo/loads/";
/// How many starts are remembered. A region that is away for longer than that cannot show a restore from before them.
const STARTS_MAX: usize = 256;

/// As a time, an era counts steps from the start of 2026, and reaches its limit in 2077.
const ERAS_FROM: Timestamp = Timestamp(1_767_225_600_000);
const ERA_STEP_S: u64 = 2;
const ERA_BY_TIME_MAX: u64 = 3 << 28;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Incarnation {
    id: u64,
    era: u32,
    /// The era in which the region last found out that it had been restored. It had been serving meanwhile, so a log
    /// that began before that may have given offsets out twice.
    restored_in: u32,
    /// How often it has given up storage nodes that had the last copy of something.
    #[serde(default, skip_serializing_if = "is_zero")]
    losses: u32,
}

pub(crate) fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Incarnation {
    fn holdings(&self) -> u64 {
        self.id.wrapping_add(self.losses.into())
    }
}

impl Record for Incarnation {
    const KIND: &'static str = "region incarnation";
    const VERSION: u32 = 2;

    fn upgrade(_version: u32, id: Value) -> Option<Value> {
        Some(json!({"id": id, "era": 0, "restored_in": 0}))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Starts {
    /// The latest start. It was at the revision of this record.
    latest: u64,
    /// The starts before it with their revisions, oldest first.
    earlier: Vec<(u64, Revision)>,
    /// Whether some of those have been dropped.
    is_cut: bool,
    /// The incarnation at the first start, which is that of the partitions whose records name none.
    first_incarnation: u64,
}

impl Record for Starts {
    const KIND: &'static str = "region starts";
}

/// Its revision is that of the last load under one start.
#[derive(Serialize, Deserialize)]
struct LastLoad {}

impl Record for LastLoad {
    const KIND: &'static str = "last load";
}

/// When a partition was loaded, in the history of its region's store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadStamp {
    /// The region's incarnation then.
    pub incarnation: u64,
    /// The latest start then.
    pub start: u64,
    /// The revision of the load.
    pub revision: Revision,
}

/// The incarnation and the latest start, and the conditions that hold for as long as they are.
pub struct Present {
    pub incarnation: u64,
    pub first_incarnation: u64,
    pub start: u64,
    pub era: u32,
    /// A log that began before this era may have given offsets out twice.
    pub restored_in: u32,
    conditions: [Condition; 2],
}

impl Present {
    /// Makes the transaction that acquires a partition count as a load under this start.
    pub fn note_load(&self, txn: Txn) -> Txn {
        self.conditions.iter().cloned().fold(txn, Txn::when).put(&last_load_key(self.start), &LastLoad {})
    }
}

/// One broker's view of its region's incarnation and starts.
pub struct Lineage {
    metadata: Metadata,
    rng: Rng,
    clock: Clock,
    incarnation: View<Incarnation>,
    /// As last read or written.
    starts: Mutex<Option<Versioned<Starts>>>,
    /// This broker's first start.
    started: OnceCell<u64>,
    /// The last loads that were looked up, by their starts.
    last_loads: Mutex<BTreeMap<u64, Revision>>,
}

/// Tells when the incarnation may have changed.
pub struct IncarnationWatch(watch::Receiver<Contents<Incarnation>>);

impl IncarnationWatch {
    /// Waits for the next change.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Lineage {
    /// Reads nothing yet, so it works while the store is down.
    pub fn new(metadata: Metadata, rng: Rng, clock: Clock) -> Self {
        let incarnation = View::new(metadata.clone(), INCARNATION);
        Self {
            metadata,
            rng,
            clock,
            incarnation,
            starts: Mutex::default(),
            started: OnceCell::new(),
            last_loads: Mutex::default(),
        }
    }

    /// Follows the incarnation for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        self.incarnation.run()
    }

    /// The incarnation as it was last read.
    pub fn known(&self) -> Option<u64> {
        self.stored_incarnation().map(|stored| stored.value.id)
    }

    /// Tells of changes to [`Self::known`].
    pub fn watch(&self) -> IncarnationWatch {
        IncarnationWatch(self.incarnation.watch())
    }

    /// The incarnation. Only the first call needs the store.
    pub async fn incarnation(&self) -> Result<u64> {
        self.started.get_or_try_init(|| self.note_start()).await?;
        Ok(self.ensure_incarnation().await?.value.id)
    }

    /// The holdings as they were last read.
    pub fn known_holdings(&self) -> Option<u64> {
        self.stored_incarnation().map(|stored| stored.value.holdings())
    }

    /// The holdings. Only the first call needs the store.
    pub async fn holdings(&self) -> Result<u64> {
        self.incarnation().await?;
        Ok(self.ensure_incarnation().await?.value.holdings())
    }

    /// How often the region has given up the last copy of something, as last read.
    pub fn losses(&self) -> u32 {
        self.stored_incarnation().map_or(0, |stored| stored.value.losses)
    }

    /// Counts one more of those.
    pub async fn note_loss(&self) -> Result<()> {
        retry_conflicts("the region's losses", || async {
            self.incarnation.refresh().await?;
            let stored = self.ensure_incarnation().await?;
            let counted = Incarnation { losses: stored.value.losses.wrapping_add(1), ..stored.value };
            let txn = self.metadata.txn().when_at(INCARNATION, stored.revision).put(INCARNATION, &counted);
            Result::Ok(txn.commit().await?.committed().map(drop))
        })
        .await?;
        Ok(self.incarnation.refresh().await.map(drop)?)
    }

    /// The era. Only the first call needs the store.
    pub async fn era(&self) -> Result<u32> {
        Ok(self.ensure_incarnation().await?.value.era)
    }

    /// The era, if the region still has this incarnation.
    pub fn era_of(&self, incarnation: u64) -> Option<u32> {
        self.stored_incarnation()
            .filter(|stored| stored.value.id == incarnation)
            .map(|stored| stored.value.era)
    }

    /// Returns an era after `past`, which it begins unless another broker has.
    pub async fn era_after(&self, past: u32) -> Result<u32> {
        retry_conflicts("the region's era", || async {
            self.incarnation.refresh().await?;
            let stored = self.ensure_incarnation().await?;
            if stored.value.era > past {
                return Ok(Some(stored.value.era));
            }
            let raised = Incarnation { era: self.next_era(past), ..stored.value };
            // The next attempt reads it back, or what another broker wrote first.
            let _ = self
                .metadata
                .txn()
                .when_at(INCARNATION, stored.revision)
                .put(INCARNATION, &raised)
                .commit()
                .await?;
            Ok(None)
        })
        .await
    }

    /// Reads the incarnation and the starts again.
    pub async fn refresh(&self) -> Result<()> {
        self.incarnation.refresh().await?;
        self.read_starts().await.map(drop)
    }

    /// What a load goes by, as it was last read. If that is out of date, the conditions do not hold.
    pub async fn present(&self) -> Result<Present> {
        self.started.get_or_try_init(|| self.note_start()).await?;
        let incarnation = self.ensure_incarnation().await?;
        loop {
            if let Some(starts) = &*self.starts.lock() {
                return Ok(Present {
                    incarnation: incarnation.value.id,
                    first_incarnation: starts.value.first_incarnation,
                    start: starts.value.latest,
                    era: incarnation.value.era,
                    restored_in: incarnation.value.restored_in,
                    conditions: [
                        self.metadata.condition(INCARNATION, incarnation.revision),
                        self.metadata.condition(STARTS, starts.revision),
                    ],
                });
            }
            // The store was rebuilt under this broker.
            self.note_start().await?;
        }
    }

    /// Notes a new start, which no other store has or will have.
    pub async fn note_start(&self) -> Result<u64> {
        let first_incarnation = self.ensure_incarnation().await?.value.id;
        retry_conflicts("the list of the region's starts", || async {
            let stored = self.read_starts().await?;
            let latest = self.rng.u64();
            let starts = match &stored {
                Some(stored) => followed_by(stored, latest),
                None => Starts { latest, earlier: Vec::new(), is_cut: false, first_incarnation },
            };
            let mut txn = self.metadata.txn().when_at(STARTS, stored.as_ref().map(|stored| stored.revision));
            let oldest = stored.as_ref().and_then(|stored| in_order(stored).next());
            if let Some((dropped, _)) = oldest.filter(|oldest| !starts.earlier.contains(oldest)) {
                txn = txn.delete(&last_load_key(dropped));
            }
            if let Outcome::Committed(revision) = txn.put(STARTS, &starts).commit().await? {
                *self.starts.lock() = Some(Versioned { value: starts, revision });
                return Ok(Some(latest));
            }
            Ok(None)
        })
        .await
    }

    /// Whether a start was noted in this region's store.
    pub async fn has_start(&self, start: u64) -> Result<bool> {
        let starts = self.read_starts().await?;
        Ok(starts.is_some_and(|starts| in_order(&starts).any(|(known, _)| known == start)))
    }

    /// Takes in a load that `witness` saw here, and renews the incarnation if the store has forgotten it.
    pub async fn confront(&self, seen: LoadStamp, witness: &str) -> Result<()> {
        if self.incarnation().await? != seen.incarnation {
            return Ok(());
        }
        if self.has_had(seen).await? {
            return Ok(());
        }
        self.renew(seen.incarnation, &format!("{witness} has seen it in a later state")).await
    }

    /// Whether a load is part of this store's past. What is known already is tried first, so that links come up
    /// while the store is down.
    async fn has_had(&self, load: LoadStamp) -> Result<bool> {
        let is_since_own_start = |starts: &Versioned<Starts>| {
            let mut since = in_order(starts).skip_while(|(start, _)| Some(start) != self.started.get());
            since.any(|(start, _)| start == load.start)
        };
        if self.starts.lock().as_ref().is_some_and(is_since_own_start)
            || self.last_loads.lock().get(&load.start).is_some_and(|last| *last >= load.revision)
        {
            return Ok(true);
        }
        if let Some(last) = self.metadata.get::<LastLoad>(&last_load_key(load.start)).await? {
            self.last_loads.lock().insert(load.start, last.revision);
            return Ok(last.revision >= load.revision);
        }
        Ok(self.read_starts().await?.is_some_and(|starts| is_forgotten(&starts, load)))
    }

    /// Gives the region a new incarnation, unless it has had one since `lost`.
    pub async fn renew(&self, lost: u64, evidence: &str) -> Result<()> {
        retry_conflicts("the region's incarnation", || async {
            self.incarnation.refresh().await?;
            let Some(stored) = self.stored_incarnation().filter(|stored| stored.value.id == lost) else {
                return Ok(Some(()));
            };
            let next = self.after(stored.value);
            let txn = self.metadata.txn().when_at(INCARNATION, stored.revision);
            if txn.put(INCARNATION, &Incarnation { restored_in: next.era, ..next }).commit().await? != Outcome::Conflict {
                tracing::warn!(
                    "this region has been restored from a backup or has lost data ({evidence}): it takes a new \
                     incarnation, and the other regions send back the messages and acks that it lacks"
                );
            }
            // The next attempt reads it back. After a conflict, only the era may have changed.
            Ok(None)
        })
        .await
    }

    /// Adds a new incarnation to a transaction, whatever the store has.
    pub fn renewal(&self, txn: Txn) -> Txn {
        let known = self.stored_incarnation().map(|stored| stored.value);
        txn.put(INCARNATION, &self.after(known.unwrap_or_default()))
    }

    fn after(&self, past: Incarnation) -> Incarnation {
        Incarnation { id: self.rng.u64(), era: self.next_era(past.era), ..past }
    }

    fn next_era(&self, past: u32) -> u32 {
        let by_time = (self.clock.now().since(ERAS_FROM).as_secs() / ERA_STEP_S).min(ERA_BY_TIME_MAX);
        past.saturating_add(1).max(by_time as u32)
    }

    fn stored_incarnation(&self) -> Option<Versioned<Incarnation>> {
        self.incarnation.current().get("").cloned()
    }

    async fn ensure_incarnation(&self) -> Result<Versioned<Incarnation>> {
        if let Some(stored) = self.stored_incarnation() {
            return Ok(stored);
        }
        if self.metadata.get::<Incarnation>(INCARNATION).await?.is_none() {
            let txn = self.metadata.txn().when_absent(INCARNATION);
            // After a conflict, another broker's is there.
            let _ = txn.put(INCARNATION, &self.after(Incarnation::default())).commit().await?;
        }
        self.incarnation.refresh().await?;
        self.stored_incarnation().ok_or_else(|| Error::unavailable("the region has no incarnation yet"))
    }

    async fn read_starts(&self) -> Result<Option<Versioned<Starts>>> {
        let stored = self.metadata.get::<Starts>(STARTS).await?;
        self.starts.lock().clone_from(&stored);
        Ok(stored)
    }
}

fn in_order(starts: &Versioned<Starts>) -> impl Iterator<Item = (u64, Revision)> {
    starts.value.earlier.iter().copied().chain([(starts.value.latest, starts.revision)])
}

fn followed_by(stored: &Versioned<Starts>, latest: u64) -> Starts {
    let mut earlier: Vec<_> = in_order(stored).collect();
    let excess = (earlier.len() + 1).saturating_sub(STARTS_MAX);
    earlier.drain(..excess);
    Starts { latest, earlier, is_cut: stored.value.is_cut || excess > 0, ..stored.value }
}

fn last_load_key(start: u64) -> String {
    format!("{LAST_LOADS}{start:016x}")
}

/// Whether a load is from before the oldest start that is remembered, so that nothing can be said of it.
fn is_forgotten(starts: &Versioned<Starts>, load: LoadStamp) -> bool {
    starts.value.is_cut && in_order(starts).next().is_some_and(|(_, oldest)| load.revision < oldest)
}

#[cfg(test)]
mod tests {
    use geminga_metadata::MemoryStore;
    use geminga_metadata::testing::{migrated, pinned};

    use super::*;

    fn broker(store: &MemoryStore, seed: u64) -> Lineage {
        Lineage::new(
            Metadata::new(store.client(seed)),
            Rng::seeded(seed),
            Clock::starting_at(Timestamp(1_800_000_000_000)),
        )
    }

    /// Start `n` was at revision `10 * n`.
    fn starts(count: u64) -> Versioned<Starts> {
        let first = Starts { latest: 1, earlier: Vec::new(), is_cut: false, first_incarnation: 1 };
        (2..=count).fold(Versioned { value: first, revision: Revision(10) }, |stored, start| Versioned {
            value: followed_by(&stored, start),
            revision: Revision(10 * start),
        })
    }

    /// Does what a partition's load does, and returns its stamp.
    async fn load(lineage: &Lineage) -> LoadStamp {
        lineage.refresh().await.unwrap();
        let present = lineage.present().await.unwrap();
        let revision = present.note_load(lineage.metadata.txn()).commit().await.unwrap().committed().unwrap();
        LoadStamp { incarnation: present.incarnation, start: present.start, revision }
    }

    /// Whether a broker that starts on this store takes a new incarnation when it is told of a load.
    async fn is_renewed(store: &MemoryStore, seen: LoadStamp) -> bool {
        let lineage = broker(store, 99);
        lineage.confront(seen, "eu").await.unwrap();
        lineage.incarnation().await.unwrap() != seen.incarnation
    }

    #[tokio::test(start_paused = true)]
    async fn a_load_after_the_backup_shows_a_restore_however_much_is_written_before_the_next_start() {
        let store = MemoryStore::new();
        let lineage = broker(&store, 1);
        let before = load(&lineage).await;
        let backup = store.snapshot();
        let after = load(&lineage).await;
        assert!(!is_renewed(&store, after).await);

        store.restore(&backup);
        for _ in 0..5 {
            lineage.metadata.txn().put("other", &LastLoad {}).commit().await.unwrap().committed().unwrap();
        }
        assert!(!is_renewed(&store, before).await);
        assert!(is_renewed(&store, after).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_load_from_before_the_oldest_start_that_is_remembered_is_no_sign_of_a_restore() {
        let store = MemoryStore::new();
        let lineage = broker(&store, 1);
        let old = load(&lineage).await;
        for _ in 0..STARTS_MAX + 5 {
            lineage.note_start().await.unwrap();
            load(&lineage).await;
        }
        let keys = lineage.metadata.list_all::<LastLoad>(LAST_LOADS).await.unwrap();
        assert_eq!(keys.len(), STARTS_MAX);
        assert!(!is_renewed(&store, old).await);
        assert!(is_renewed(&store, LoadStamp { start: 7, ..load(&lineage).await }).await);
    }

    #[tokio::test(start_paused = true)]
    async fn losses_at_once_share_an_era_and_a_restore_does_not_bring_one_back() {
        let store = MemoryStore::new();
        let [one, other] = [1, 2].map(|seed| broker(&store, seed));
        let first = one.era().await.unwrap();
        let backup = store.snapshot();
        let (raised, shared) = tokio::join!(one.era_after(first), other.era_after(first));
        assert_eq!((raised.unwrap(), shared.unwrap()), (first + 1, first + 1));

        tokio::time::advance(std::time::Duration::from_secs(60)).await;
        store.restore(&backup);
        let lost = one.incarnation().await.unwrap();
        one.renew(lost, "a test says so").await.unwrap();
        let present = one.present().await.unwrap();
        assert_eq!((present.era, present.restored_in, one.era_of(lost)), (first + 30, first + 30, None));
    }

    #[test]
    fn the_stored_forms_stay_as_they_are() {
        let stored = serde_json::to_string(&starts(2).value).unwrap();
        assert_eq!(stored, r#"{"latest":2,"earlier":[[1,10]],"is_cut":false,"first_incarnation":1}"#);
        migrated::<Incarnation>("1 7", r#"2 {"id":7,"era":0,"restored_in":0}"#);
        pinned::<Incarnation>(r#"2 {"id":7,"era":9,"restored_in":8}"#);
        pinned::<Incarnation>(r#"2 {"id":7,"era":9,"restored_in":8,"losses":1}"#);
    }
}
