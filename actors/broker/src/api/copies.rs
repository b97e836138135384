//! The remote regions that a publish at `regions:N` waits for.

use geminga_protocol::messaging::{Acks, Publish, Receipt};
use geminga_protocol::policy::UnshippedAction;
use geminga_protocol::{Error, ErrorCode, Region, Result};

use super::producer::outcome_unknown;
use crate::{PartitionHandle, Progress};

pub(super) struct Copies {
    partition: PartitionHandle,
    needed: usize,
    /// The only ones that get the batch.
    among: Option<Vec<Region>>,
}

impl Copies {
    pub fn wanted(partition: &PartitionHandle, request: &Publish) -> Result<Option<Self>> {
        let Acks::Regions(regions @ 2..) = request.acks else { return Ok(None) };
        let needed = usize::from(regions) - 1;
        let copies = Self { partition: partition.clone(), needed, among: request.regions.clone() };
        let possible = copies.count(|_| true);
        if possible < needed {
            return Err(Error::invalid(format!(
                "acks regions:{regions} cannot be met: this message of {} goes to {} region(s)",
                partition.topic().name,
                possible + 1
            )));
        }
        Ok(Some(copies))
    }

    /// How many of the remote regions that get the batch pass a test. The others pass over it without getting it.
    fn count(&self, test: impl Fn(&Progress) -> bool) -> usize {
        let is_shipped = self.partition.topic().policies.is_source(&self.partition.origin().region);
        let is_named = |name: &str| {
            self.among.as_ref().is_none_or(|among| among.iter().any(|region| region.as_str() == name))
        };
        let remotes = self.partition.0.remotes.progress.borrow();
        remotes.iter().filter(|(name, progress)| is_shipped && is_named(name) && test(progress)).count()
    }

    /// Waits for a batch of `count` messages that is committed here.
    pub async fn wait(&self, receipt: &Receipt, count: u32) -> Result<()> {
        let offsets = match receipt {
            Receipt::Stored { offset, duplicates, .. } => *offset..offset + u64::from(count - duplicates),
            // Where a duplicate's original lies is not known, so it waits for all that is here.
            _ => self.partition.range().start..self.partition.high_watermark(),
        };
        let may_drop = self.partition.topic().policies.unshipped_action == UnshippedAction::Drop;
        // The original may also be among what was dropped.
        let earliest = if may_drop && !matches!(receipt, Receipt::Stored { .. }) { 0 } else { offsets.start };
        let gets = |progress: &Progress| progress.lost_below <= earliest;
        let mut changes = self.partition.0.remotes.progress.subscribe();
        while self.count(|progress| gets(progress) && progress.offset >= offsets.end) < self.needed {
            if self.count(gets) < self.needed {
                let message = "the batch was stored here, but can no longer reach enough other regions";
                return Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, message));
            }
            tokio::select! {
                biased;
                Ok(()) = changes.changed() => {}
                () = self.partition.ended() => return Err(outcome_unknown()),
            }
        }
        Ok(())
    }
}
