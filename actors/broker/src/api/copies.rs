//! The remote regions that a publish at `regions:N` waits for.

use std::ops::Range;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_catalog::Home;
use geminga_messaging::partition::home::Duty;
use geminga_protocol::messaging::{Acks, AwaitCopies};
use geminga_protocol::policy::UnshippedAction;
use geminga_protocol::{Error, ErrorCode, Offset, Region, Result};

use super::producer::outcome_unknown;
use crate::{PartitionHandle, Progress};

pub(super) struct Copies {
    partition: PartitionHandle,
    needed: usize,
    /// The only ones that get the batch.
    among: Option<Vec<Region>>,
}

impl Copies {
    pub fn wanted(
        partition: &PartitionHandle,
        acks: Acks,
        among: &Option<Vec<Region>>,
    ) -> Result<Option<Self>> {
        if among.is_some() && partition.0.duty == Duty::Home {
            return Err(Error::invalid(format!(
                "{} has a home, so every message goes to all its regions: name none",
                partition.topic().name.namespace()
            )));
        }
        let Acks::Regions(regions @ 2..) = acks else { return Ok(None) };
        let needed = usize::from(regions) - 1;
        let copies = Self { partition: partition.clone(), needed, among: among.clone() };
        let possible = copies.standbys().map_or_else(|| copies.count(|_| true), |standbys| standbys.len());
        if possible < needed {
            return Err(Error::invalid(format!(
                "acks regions:{regions} cannot be met: this message of {} goes to {} region(s)",
                partition.topic().name,
                possible + 1
            )));
        }
        Ok(Some(copies))
    }

    /// The partition's standbys, if it is a home.
    fn standbys(&self) -> Option<Vec<Region>> {
        let homes = &self.partition.0.shared.services.cluster.homes;
        let of_home = |home: &Home| home.standbys().cloned().collect();
        homes
            .look_at(&self.partition.topic().name.namespace(), of_home)
            .filter(|_| self.partition.0.duty == Duty::Home)
    }

    async fn wait_for_standbys(&self, standbys: &[Region], end: Offset) -> Result<()> {
        let reaches = async |region| self.partition.standby(region).reaches(end).await;
        let enough = standbys.iter().map(reaches).collect::<FuturesUnordered<_>>().take(self.needed).count();
        tokio::select! {
            biased;
            count = enough => if count == self.needed { Ok(()) } else { Err(outcome_unknown()) },
            () = self.partition.ended() => Err(outcome_unknown()),
        }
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

    /// Waits for messages that are committed here. Where a duplicate's original lies is not known, so with `None` it waits
    /// for all that is here.
    pub async fn wait(&self, known: Option<Range<Offset>>) -> Result<()> {
        if let Some(standbys) = self.standbys() {
            let end = known.map_or(self.partition.high_watermark(), |offsets| offsets.end);
            return Box::pin(self.wait_for_standbys(&standbys, end)).await;
        }
        let may_drop = self.partition.topic().policies.unshipped_action == UnshippedAction::Drop;
        let offsets = known.unwrap_or_else(|| {
            // The original may also be among what was dropped.
            let earliest = if may_drop { 0 } else { self.partition.range().start };
            earliest..self.partition.high_watermark()
        });
        let gets = |progress: &Progress| progress.lost_below <= offsets.start;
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

impl PartitionHandle {
    /// Waits until enough regions have what a transaction has committed here.
    pub async fn await_copies(&self, request: AwaitCopies) -> Result<()> {
        let AwaitCopies { acks, regions, offsets, .. } = request;
        if offsets.as_ref().is_some_and(|offsets| offsets.end > self.high_watermark()) {
            return Err(Error::invalid("the offsets are past the end of the partition"));
        }
        match Copies::wanted(self, acks, &regions)? {
            Some(copies) => copies.wait(offsets).await,
            None => Ok(()),
        }
    }
}
