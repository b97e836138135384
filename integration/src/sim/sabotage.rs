//! Breaks one of the things that safety rests on, from outside the product, to show that the checker notices.

use std::ops::Range;
use std::sync::Arc;

use futures::executor::block_on;
use futures::{FutureExt, TryFutureExt};
use geminga_client::admin::Limit;
use geminga_metadata::{MemoryStore, Metadata, MetadataStore, Op, Outcome, Revision, Transaction};
use geminga_storage::{Answer, Append, EntryId, LedgerId, NodeId, Read, ReadOutcome, Status, StorageNode};

use super::faults::Fault;
use super::forger::Forgery;
use super::world::World;

/// What is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Fences are answered, and never reach a storage node.
    NoFencing,
    /// A disk says that a segment is synced, and it is not.
    NoFsync,
    /// A node starts with a wrong clock, and the time that its region had stored is gone.
    NoStoredTime,
    /// Under `mistakes`, the trash time is 0.
    NoTrash,
    /// Under `mistakes`, the regions lose their records of deletions as the global store is restored.
    NoDeletions,
    /// Under `mistakes`, the marks that tell copies of the global store apart are erased.
    NoMark,
    /// Under `stores`, a backup of the store is given the latest stamp and witnesses.
    NoStoreCheck,
    /// Under `stores`, storage nodes tell a recovery of no ledgers.
    NoSalvage,
    /// Under `stores`, the store's witness goes back in time with a storage node's directory.
    NoWitness,
    /// Under `stores`, storage nodes do not tell their witnesses to a broker that has a copy of the store.
    NoVouching,
    /// Under `regions` or `failovers`, the calls that carry acks between regions arrive with none.
    NoAcks,
    /// Under `regions` or `failovers`, those calls also name messages that were not acked.
    FalseAcks,
    /// Under `tables`, the topic loses its policies, so no region knows to overrule a write that arrives late.
    NoOverruling,
    /// Under `bank`, the clerks ack outside their transactions.
    LooseAcks,
    /// Under `bank`, they send their receipts outside them.
    LooseReceipts,
    /// Under `homes`, a home that has been deposed is let to drop its standbys, as if nothing compared its term.
    NoTermCheck,
}

impl Sabotage {
    /// Applies it to machines that have not started, and returns the faults that it matters under.
    pub(super) fn apply(self, world: &mut World) -> Vec<Fault> {
        for machine in &mut world.machines {
            match self {
                Self::NoFencing | Self::NoSalvage | Self::NoVouching => {
                    machine.config.ledgers.connector =
                        Some(Arc::new(move |_, node| Arc::new(Lying(node, self))))
                }
                Self::NoFsync => machine.disk.lie_about_syncs(true),
                Self::NoTrash => machine.config.defaults.trash_ms = Limit::Max(0),
                Self::NoAcks => machine.forgery = Some(Forgery::Drop),
                Self::FalseAcks => machine.forgery = Some(Forgery::Lengthen),
                Self::NoStoredTime
                | Self::NoDeletions
                | Self::NoMark
                | Self::NoOverruling
                | Self::LooseAcks
                | Self::LooseReceipts
                | Self::NoTermCheck
                | Self::NoStoreCheck
                | Self::NoWitness => {}
            }
        }
        match self {
            Self::NoFencing => vec![Fault::MetadataCut],
            Self::NoStoredTime => vec![Fault::UncheckedBoot],
            Self::NoTrash | Self::NoDeletions | Self::NoMark => vec![Fault::Kill],
            Self::NoStoreCheck | Self::NoSalvage | Self::NoWitness | Self::NoVouching => vec![Fault::Resets],
            Self::NoAcks | Self::FalseAcks | Self::NoOverruling => vec![Fault::LinkCut],
            Self::LooseAcks | Self::LooseReceipts => vec![Fault::Kill],
            Self::NoTermCheck => vec![Fault::Resets],
            Self::NoFsync => vec![Fault::PowerLoss, Fault::Blackout],
        }
    }
}

/// Makes a store that has just been restored look as late as the `real` one.
pub(super) fn pass_off(store: &MemoryStore, real: &MemoryStore) {
    let latest = block_on(real.list("", None, 1)).expect("no fault touches it").revision;
    while copy_keys(real, store, "identity/") < latest {}
    copy_keys(real, store, "witnesses/");
}

/// Copies the keys under a prefix, and returns the revision that they get.
pub(super) fn copy_keys(from: &MemoryStore, to: &MemoryStore, prefix: &str) -> Revision {
    let page = block_on(from.list(prefix, None, Metadata::PAGE_MAX)).expect("no fault touches it");
    let ops = page.items.into_iter().map(|(key, stored)| (key, Op::Put(stored.value, None))).collect();
    let outcome = block_on(to.transact(&Transaction { ops, ..Transaction::default() }));
    outcome.ok().and_then(Outcome::committed).expect("it has no conditions")
}

#[derive(Debug)]
struct Lying(Arc<dyn StorageNode>, Sabotage);

impl StorageNode for Lying {
    fn fence(&self, ledger: LedgerId) -> Answer<Option<EntryId>> {
        match self.1 {
            Sabotage::NoFencing => std::future::ready(Ok(None)).boxed(),
            _ => self.0.fence(ledger),
        }
    }

    fn read(&self, read: Read) -> Answer<ReadOutcome> {
        self.0.read(Read { fence: read.fence && self.1 != Sabotage::NoFencing, ..read })
    }

    fn id(&self) -> NodeId {
        self.0.id()
    }

    fn append(&self, append: Append) -> Answer<()> {
        self.0.append(append)
    }

    fn held(&self, ledger: LedgerId) -> Answer<Vec<Range<EntryId>>> {
        self.0.held(ledger)
    }

    fn repaired(&self, ledger: LedgerId) -> Answer<()> {
        self.0.repaired(ledger)
    }

    fn delete(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        self.0.delete(ledgers)
    }

    fn erase(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        self.0.erase(ledgers)
    }

    fn ledgers(&self, after: Option<LedgerId>, limit: usize) -> Answer<Vec<LedgerId>> {
        match self.1 {
            Sabotage::NoSalvage => std::future::ready(Ok(Vec::new())).boxed(),
            _ => self.0.ledgers(after, limit),
        }
    }

    fn status(&self) -> Answer<Status> {
        let status = self.0.status();
        match self.1 {
            Sabotage::NoVouching => status.map_ok(|status| Status { witnessed: None, ..status }).boxed(),
            _ => status,
        }
    }
}
