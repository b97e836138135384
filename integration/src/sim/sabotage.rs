//! Breaks one of the things that safety rests on, from outside the product, to show that the checker notices.

use std::ops::Range;
use std::sync::Arc;

use futures::FutureExt;
use geminga_client::admin::Limit;
use geminga_storage::{Answer, Append, EntryId, LedgerId, NodeId, Read, ReadOutcome, Status, StorageNode};

use super::faults::Fault;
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
}

impl Sabotage {
    /// Applies it to machines that have not started, and returns the faults that it matters under.
    pub(super) fn apply(self, world: &mut World) -> Vec<Fault> {
        for machine in &mut world.machines {
            match self {
                Self::NoFencing => {
                    machine.config.ledgers.connector = Some(Arc::new(|_, node| Arc::new(Unfenced(node))))
                }
                Self::NoFsync => machine.disk.lie_about_syncs(true),
                Self::NoTrash => machine.config.defaults.trash_ms = Limit::Max(0),
                Self::NoStoredTime | Self::NoDeletions | Self::NoMark => {}
            }
        }
        match self {
            Self::NoFencing => vec![Fault::MetadataCut],
            Self::NoStoredTime => vec![Fault::UncheckedBoot],
            Self::NoTrash | Self::NoDeletions | Self::NoMark => vec![Fault::Kill],
            Self::NoFsync => vec![Fault::PowerLoss, Fault::Blackout],
        }
    }
}

#[derive(Debug)]
struct Unfenced(Arc<dyn StorageNode>);

impl StorageNode for Unfenced {
    fn fence(&self, _: LedgerId) -> Answer<Option<EntryId>> {
        std::future::ready(Ok(None)).boxed()
    }

    fn read(&self, read: Read) -> Answer<ReadOutcome> {
        self.0.read(Read { fence: false, ..read })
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

    fn ledgers(&self, after: Option<LedgerId>, limit: usize) -> Answer<Vec<LedgerId>> {
        self.0.ledgers(after, limit)
    }

    fn status(&self) -> Answer<Status> {
        self.0.status()
    }
}
