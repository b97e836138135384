//! What tells a region from an earlier or a later state of itself.
//!
//! A region's **incarnation** is a random number in its metadata store. It changes whenever the region may have
//! lost something that it had confirmed: its store is new, it was recovered, or it turns out to have been restored
//! from a backup. Every partition then gets a new [`crate::LogId`], and other regions send again what it lacks.
//!
//! A restore brings the old incarnation back, so a region cannot see one from inside. Other regions can. Each
//! broker notes a random **start** in the store before it loads anything, and each load has a [`LoadStamp`] that
//! other regions remember. Say us starts as `a`, is backed up at revision 40, and loads a partition at revision
//! 55, so eu remembers (`a`, 55). Restored, us starts as `b` at revision 41. By its own store `a` ended at 41, so
//! the load that eu saw is no part of its past.

use geminga_metadata::{Condition, Contents, Metadata, Outcome, Record, Revision, Versioned, View};
use geminga_protocol::{Error, Result};
use geminga_runtime::{Rng, watch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

const INCARNATION: &str = "geo/life";
const STARTS: &str = "geo/starts";
/// How many starts are remembered. A region that is away for longer than that cannot show a restore from before them.
const STARTS_MAX: usize = 256;
const ATTEMPTS_MAX: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Incarnation(u64);

impl Record for Incarnation {
    const KIND: &'static str = "region incarnation";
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
pub(crate) struct Present {
    pub incarnation: u64,
    pub first_incarnation: u64,
    pub start: u64,
    pub conditions: [Condition; 2],
}

/// One broker's view of its region's incarnation and starts.
pub struct Lineage {
    metadata: Metadata,
    rng: Rng,
    incarnation: View<Incarnation>,
    /// As last read or written.
    starts: Mutex<Option<Versioned<Starts>>>,
    started: OnceCell<u64>,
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
    pub fn new(metadata: Metadata, rng: Rng) -> Self {
        let incarnation = View::new(metadata.clone(), INCARNATION);
        Self { metadata, rng, incarnation, starts: Mutex::default(), started: OnceCell::new() }
    }

    /// Follows the incarnation for as long as it is polled.
    pub(crate) fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        self.incarnation.run()
    }

    /// The incarnation as it was last read.
    pub fn known(&self) -> Option<u64> {
        self.stored_incarnation().map(|stored| stored.value.0)
    }

    /// Tells of changes to [`Self::known`].
    pub fn watch(&self) -> IncarnationWatch {
        IncarnationWatch(self.incarnation.watch())
    }

    /// The incarnation. Only the first call needs the store.
    pub async fn incarnation(&self) -> Result<u64> {
        self.started.get_or_try_init(|| self.note_start()).await?;
        Ok(self.ensure_incarnation().await?.value.0)
    }

    /// Reads the incarnation and the starts again.
    pub async fn refresh(&self) -> Result<()> {
        self.incarnation.refresh().await?;
        self.read_starts().await.map(drop)
    }

    /// What a load goes by, as it was last read. If that is out of date, the conditions do not hold.
    pub(crate) async fn present(&self) -> Result<Present> {
        self.started.get_or_try_init(|| self.note_start()).await?;
        let incarnation = self.ensure_incarnation().await?;
        loop {
            if let Some(starts) = &*self.starts.lock() {
                return Ok(Present {
                    incarnation: incarnation.value.0,
                    first_incarnation: starts.value.first_incarnation,
                    start: starts.value.latest,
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
        let first_incarnation = self.ensure_incarnation().await?.value.0;
        for _ in 0..ATTEMPTS_MAX {
            let stored = self.read_starts().await?;
            let latest = self.rng.u64();
            let starts = match &stored {
                Some(stored) => followed_by(stored, latest),
                None => Starts { latest, earlier: Vec::new(), is_cut: false, first_incarnation },
            };
            let txn = self.metadata.txn().when_at(STARTS, stored.map(|stored| stored.revision));
            if let Outcome::Committed(revision) = txn.put(STARTS, &starts).commit().await? {
                *self.starts.lock() = Some(Versioned { value: starts, revision });
                return Ok(latest);
            }
        }
        Err(Error::unavailable("other brokers keep starting: try again"))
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
        // What was last read is enough to tell that a load is past, so links come up while the store is down.
        let is_past = |starts: Option<&Versioned<Starts>>| starts.is_some_and(|it| is_in_the_past(it, seen));
        if is_past(self.starts.lock().as_ref()) || is_past(self.read_starts().await?.as_ref()) {
            return Ok(());
        }
        self.renew(seen.incarnation, &format!("{witness} has seen it in a later state")).await
    }

    /// Gives the region a new incarnation, unless it has had one since `lost`.
    pub async fn renew(&self, lost: u64, evidence: &str) -> Result<()> {
        self.incarnation.refresh().await?;
        let Some(stored) = self.stored_incarnation().filter(|stored| stored.value.0 == lost) else {
            return Ok(());
        };
        let txn = self.metadata.txn().when_at(INCARNATION, stored.revision);
        if txn.put(INCARNATION, &Incarnation(self.rng.u64())).commit().await? != Outcome::Conflict {
            tracing::warn!(
                "this region has been restored from a backup or has lost data ({evidence}): it takes a new \
                 incarnation, and the other regions send back the messages and acks that it lacks"
            );
        }
        self.incarnation.refresh().await?;
        Ok(())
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
            let _ = txn.put(INCARNATION, &Incarnation(self.rng.u64())).commit().await?;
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

/// Whether a load can have happened in the store that has these starts.
fn is_in_the_past(starts: &Versioned<Starts>, load: LoadStamp) -> bool {
    let mut since = in_order(starts).skip_while(|(start, _)| *start != load.start);
    if since.next().is_some() {
        return since.next().is_none_or(|(_, next_began)| load.revision < next_began);
    }
    starts.value.is_cut && in_order(starts).next().is_some_and(|(_, oldest)| load.revision < oldest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(start: u64, revision: u64) -> LoadStamp {
        LoadStamp { incarnation: 1, start, revision: Revision(revision) }
    }

    /// Start `n` was at revision `10 * n`.
    fn starts(count: u64) -> Versioned<Starts> {
        let first = Starts { latest: 1, earlier: Vec::new(), is_cut: false, first_incarnation: 1 };
        (2..=count).fold(Versioned { value: first, revision: Revision(10) }, |stored, start| Versioned {
            value: followed_by(&stored, start),
            revision: Revision(10 * start),
        })
    }

    #[test]
    fn a_load_is_in_the_past_only_between_its_start_and_the_next() {
        let starts = starts(3);
        assert!(is_in_the_past(&starts, load(1, 19)));
        assert!(is_in_the_past(&starts, load(3, 1000)));
        assert!(!is_in_the_past(&starts, load(1, 21)));
        assert!(!is_in_the_past(&starts, load(7, 5)));
    }

    #[test]
    fn a_load_from_before_the_oldest_start_that_is_remembered_is_no_sign_of_a_restore() {
        let starts = starts(STARTS_MAX as u64 + 5);
        assert_eq!(in_order(&starts).count(), STARTS_MAX);
        assert!(is_in_the_past(&starts, load(2, 25)));
        assert!(!is_in_the_past(&starts, load(9999, 500)));
    }

    #[test]
    fn the_stored_forms_stay_as_they_are() {
        let stored = serde_json::to_string(&starts(2).value).unwrap();
        assert_eq!(stored, r#"{"latest":2,"earlier":[[1,10]],"is_cut":false,"first_incarnation":1}"#);
        assert_eq!(serde_json::to_string(&Incarnation(7)).unwrap(), "7");
    }
}
