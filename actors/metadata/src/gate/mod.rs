//! One gate under all of a node's calls, which lets through only those on the store that the node knows.
//!
//! A store can come back empty, as another, or as an earlier state of itself. Its leases prove nothing, since a
//! snapshot keeps them, and a write can arrive before any renewal has failed. So every transaction carries the
//! proof with it: the condition that the store's *stamp*, a key named after its id, is at least at the
//! revision where this node last saw it. Every read is followed by a look at the same key.
//!
//! To the code above it, a refused store is one that is unavailable.

mod format;
mod recovery;
mod store;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use geminga_runtime::{Rng, watch};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::format::{IDENTITY, IDENTITY_PREFIX, Identity, State, stamp_key};
pub use self::format::{Lineage, StoreId};
pub use self::recovery::StoreRecovery;
pub(crate) use self::store::Gated;
pub use self::verdict::{Refusal, Remembered};
use self::verdict::{Verdict, judge};
use crate::record::decode;
use crate::{Condition, Error, Expect, Metadata, Result, Revision, Versioned};

const CHECK_EVERY: Duration = Duration::from_secs(1);
const RECHECK_EVERY: Duration = Duration::from_millis(250);
/// A node that slept through a recovery refuses for this long, in which its parts drop what they had loaded.
const REFUSAL_TIME_MIN: Duration = Duration::from_millis(500);
/// How long a call waits for [`Gate::release`]. It is below the time that the call has in all.
const HOLD_WAIT: Duration = Duration::from_secs(2);

/// What a node believes of its store. [`Metadata::guarded`] makes one, and clones share it.
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    unguarded: Metadata,
    rng: Rng,
    belief: Mutex<Belief>,
    held: watch::Sender<bool>,
    refusal: watch::Sender<Option<Refusal>>,
}

#[derive(Default)]
struct Belief {
    /// `None` until the node meets a store that has an id.
    remembered: Option<Remembered>,
    /// The store's own revision at the last check that passed.
    passed_at: Option<Revision>,
    /// What the last check found wrong, and since when checks have failed.
    refused: Option<(Refusal, Instant)>,
    /// What the holder of the gate has found wrong.
    objection: Option<Refusal>,
}

/// A store's identity and stamp, as of one revision.
struct Reading {
    identity: Option<Versioned<Identity>>,
    stamp: Option<Revision>,
    revision: Revision,
}

impl Gate {
    pub(crate) fn new(unguarded: Metadata, rng: Rng) -> Self {
        Self(Arc::new(Shared {
            unguarded,
            rng,
            belief: Mutex::default(),
            held: watch::Sender::new(false),
            refusal: watch::Sender::new(None),
        }))
    }

    /// The same keys with no gate, for finding out what is wrong and for mending it.
    pub fn unguarded(&self) -> &Metadata {
        &self.0.unguarded
    }

    /// What the node knows of its store, to be kept on a disk.
    pub fn remembered(&self) -> Option<Remembered> {
        self.0.belief.lock().remembered.clone()
    }

    /// How many recoveries the store has been through, as far as the node knows.
    pub fn recoveries(&self) -> u32 {
        self.0.belief.lock().remembered.as_ref().map_or(0, |known| known.lineage.recoveries)
    }

    /// Takes what a disk remembers, in place of anything that was learned from the store so far.
    pub fn remember(&self, remembered: Option<Remembered>) {
        self.revise(|belief| {
            belief.remembered = remembered;
            belief.passed_at = None;
        });
    }

    /// Lets no call through until [`Gate::release`], while a storage node compares the store with its disk.
    pub fn hold(&self) {
        self.0.held.send_replace(true);
    }

    /// Ends a hold. With an `objection`, the store is refused until this is called again.
    pub fn release(&self, objection: Option<Refusal>) {
        self.revise(|belief| belief.objection = objection);
        self.0.held.send_replace(false);
    }

    /// Why the node does not use the store, if it does not.
    pub fn refusal(&self) -> Option<Refusal> {
        self.0.refusal.borrow().clone()
    }

    /// The refusal, as it changes.
    pub fn watch(&self) -> watch::Receiver<Option<Refusal>> {
        self.0.refusal.subscribe()
    }

    /// Keeps checking for as long as it is polled, so that an idle node notices too, and a refusal ends.
    pub async fn run(self) {
        loop {
            let passed = self.check().await == Ok(None);
            sleep(if passed { CHECK_EVERY } else { RECHECK_EVERY }).await;
        }
    }

    /// Reads the store's identity and judges it. An error says nothing either way.
    pub async fn check(&self) -> Result<Option<Refusal>> {
        loop {
            // Taken first, since a write that finishes during the read is rightly missing from it.
            let before = self.remembered();
            let reading = self.read().await?;
            let id = |known: &Option<Remembered>| known.as_ref().map(|known| known.lineage.id);
            if id(&before) != id(&self.remembered()) {
                continue;
            }
            let identity = reading.identity.as_ref().map(|stored| &stored.value);
            let refusal = match judge(before.as_ref(), identity, reading.stamp) {
                Verdict::Accept => None,
                Verdict::Succeeded if self.has_refused_for(REFUSAL_TIME_MIN) => None,
                Verdict::Succeeded => Some(Refusal::Recovering),
                Verdict::Refuse(refusal) => Some(refusal),
                Verdict::NewlyOlder(evidence) => {
                    self.conclude(&reading, Some(Refusal::Older(evidence.clone())));
                    self.mark(&reading, &evidence, None).await?;
                    return Ok(Some(Refusal::Older(evidence)));
                }
            };
            self.conclude(&reading, refusal.clone());
            return Ok(refusal);
        }
    }

    /// Gives the store an id, if it has none and the node remembers none.
    ///
    /// Only a node with a disk does this. A broker that did could not tell the region's real store from a
    /// foreign one, when that came back.
    pub async fn establish(&self) -> Result<()> {
        if self.remembered().is_none() {
            let identity = Identity { lineage: self.new_lineage(), state: State::Open };
            let txn = self.0.unguarded.txn().when_absent(IDENTITY).put(IDENTITY, &identity);
            // After a conflict, another node has done the same.
            let _ = txn.put(&stamp_key(identity.lineage.id), &()).commit().await?;
            self.check().await?;
        }
        Ok(())
    }

    /// Closes the store to every node until it is recovered, if it is the remembered one and `proof` holds.
    pub async fn mark_older(&self, evidence: &str, proof: Condition) -> Result<()> {
        let reading = self.read().await?;
        let found = reading.identity.as_ref().map(|stored| stored.value.lineage.id);
        if found == self.remembered().map(|known| known.lineage.id) {
            self.mark(&reading, evidence, Some(proof)).await?;
        }
        self.check().await.map(drop)
    }

    /// The mark stops the nodes that have no evidence of their own, such as a broker that has just started.
    async fn mark(&self, reading: &Reading, evidence: &str, proof: Option<Condition>) -> Result<()> {
        let txn = self.0.unguarded.txn().when_all(proof);
        let (txn, lineage) = match &reading.identity {
            Some(stored) if stored.value.state != State::Open => return Ok(()),
            Some(stored) => {
                // If the newest store has come back since the read, its stamp is at another revision.
                let stamp = stamp_key(stored.value.lineage.id);
                let txn = txn.when_at(IDENTITY, stored.revision).when_at(&stamp, reading.stamp);
                (txn.delete(&stamp), stored.value.lineage.clone())
            }
            None => (txn.when_absent(IDENTITY), self.new_lineage()),
        };
        let identity = Identity { lineage, state: State::Older(evidence.into()) };
        txn.put(IDENTITY, &identity).commit().await.map(drop)
    }

    async fn read(&self) -> Result<Reading> {
        let keep = |_: &str, stored: &Versioned<bytes::Bytes>| Ok(stored.clone());
        let page = self.0.unguarded.list_with(IDENTITY_PREFIX, None, Metadata::PAGE_MAX, keep).await?;
        let find = |key: &str| {
            let mut items = page.items.iter();
            items.find(|(name, _)| key.strip_prefix(IDENTITY_PREFIX) == Some(name)).map(|(_, stored)| stored)
        };
        let identity = find(IDENTITY).map(|stored| decode::<Identity>(IDENTITY, stored)).transpose()?;
        let stamp = identity.as_ref().and_then(|stored| find(&stamp_key(stored.value.lineage.id)));
        Ok(Reading { stamp: stamp.map(|stored| stored.revision), identity, revision: page.revision })
    }

    fn conclude(&self, reading: &Reading, refusal: Option<Refusal>) {
        self.revise(|belief| {
            if let Some(refusal) = refusal {
                let since = belief.refused.take().map_or_else(Instant::now, |(_, since)| since);
                belief.refused = Some((refusal, since));
                belief.passed_at = None;
                return;
            }
            belief.refused = None;
            belief.passed_at = Some(reading.revision);
            if let (Some(stored), Some(stamp)) = (&reading.identity, reading.stamp) {
                let lineage = stored.value.lineage.clone();
                let same = belief.remembered.take().filter(|known| known.lineage.id == lineage.id);
                let revision = same.map_or(stamp, |known| known.revision.max(stamp));
                belief.remembered = Some(Remembered { lineage, revision });
            }
        });
    }

    fn revise(&self, change: impl FnOnce(&mut Belief)) {
        let mut belief = self.0.belief.lock();
        change(&mut belief);
        let refused = belief.refused.as_ref().map(|(refusal, _)| refusal.clone());
        let refusal = refused.or_else(|| belief.objection.clone());
        self.0.refusal.send_if_modified(|known| std::mem::replace(known, refusal.clone()) != refusal);
    }

    fn has_refused_for(&self, time: Duration) -> bool {
        self.0.belief.lock().refused.as_ref().is_some_and(|(_, since)| since.elapsed() >= time)
    }

    fn new_lineage(&self) -> Lineage {
        Lineage { id: StoreId(self.0.rng.u64()), former: Vec::new(), recoveries: 0 }
    }

    /// Fails if the store is known to be refused. It reads only if the store has never been checked.
    async fn admit(&self) -> Result<()> {
        let is_unchecked = {
            let belief = self.0.belief.lock();
            belief.passed_at.is_none() && belief.refused.is_none()
        };
        if is_unchecked {
            self.check().await?;
        }
        if *self.0.held.borrow() {
            let mut held = self.0.held.subscribe();
            if timeout(HOLD_WAIT, held.wait_for(|held| !held)).await.is_err() {
                return Err(Error::Unavailable("this node has yet to compare it with its disk".into()));
            }
        }
        self.refusal().map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// Fails unless the store that answers now is the right one.
    async fn confirm(&self) -> Result<()> {
        self.check().await?.map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// Like [`Gate::confirm`] after a read at this revision, and free if nothing has been written since the last.
    async fn confirm_read(&self, revision: Revision) -> Result<()> {
        if self.0.belief.lock().passed_at == Some(revision) {
            return Ok(());
        }
        self.confirm().await
    }

    /// What a transaction must require, and the id of the store whose stamp that is.
    fn proof(&self) -> (Condition, Option<StoreId>) {
        match self.remembered() {
            Some(Remembered { lineage: Lineage { id, .. }, revision }) => {
                (self.0.unguarded.condition(&stamp_key(id), Expect::AtLeast(revision)), Some(id))
            }
            None => (self.0.unguarded.condition(IDENTITY, Expect::Absent), None),
        }
    }

    fn stamped(&self, id: StoreId, revision: Revision) {
        let mut belief = self.0.belief.lock();
        if let Some(known) = belief.remembered.as_mut().filter(|known| known.lineage.id == id) {
            known.revision = known.revision.max(revision);
        }
    }
}
