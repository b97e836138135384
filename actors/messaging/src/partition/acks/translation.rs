//! What a round has to look up in the log for one subscription.

use geminga_log::{Frontier, IdSet, OffsetSet, Snapshot, Translator};
use geminga_protocol::{Offset, Result};

use crate::state::{ReplicatedAcks, SubscriptionId, SubscriptionState};

#[derive(Debug)]
pub struct Translation {
    pub(super) subscription: SubscriptionId,
    /// The acks made here, and their ids once it has run.
    pub(super) local_offsets: OffsetSet,
    pub(super) local_ids: IdSet,
    /// What other regions have finished, and its offsets once it has run.
    remote_ids: IdSet,
    pub(super) remote_offsets: OffsetSet,
    /// The cursor's floor, once it is in the present generation.
    pub(super) floor: Offset,
    /// The offset after the last that the cursor has finished.
    done_end: Offset,
    /// What it has not finished, if compaction may have left holes in that.
    open: OffsetSet,
    /// The stamp of the seek that brings it there, if one is due.
    pub(super) seek: Option<u64>,
    /// For a group that has committed past the start of the log: that start, and the ids below it once it has run.
    pub(super) passed: Option<(Offset, Frontier)>,
}

impl Translation {
    /// One with nothing to look up.
    pub(super) fn new(
        id: SubscriptionId,
        subscription: &SubscriptionState,
        known: &ReplicatedAcks,
        log: &Snapshot,
    ) -> Self {
        let (floor, seek) = if known.seek_due {
            (known.start_offset.max(log.earliest()), known.generation.seek.as_ref().map(|(stamp, _)| *stamp))
        } else {
            (subscription.cursor.floor(), None)
        };
        let open = if !log.is_table() {
            OffsetSet::default()
        } else if known.seek_due {
            (floor..log.end()).into()
        } else {
            subscription.cursor.open_in(floor..log.end())
        };
        Self {
            subscription: id,
            local_offsets: OffsetSet::default(),
            local_ids: IdSet::default(),
            remote_ids: IdSet::default(),
            remote_offsets: OffsetSet::default(),
            floor,
            done_end: subscription.cursor.done_end(),
            open,
            seek,
            passed: None,
        }
    }

    /// Adds the acks that were made here.
    pub(super) fn add_local(&mut self, known: &ReplicatedAcks, is_group: bool, log: &Snapshot) {
        self.local_offsets = known.untranslated.clone();
        if is_group && known.untranslated.first().is_some_and(|first| first < log.earliest()) {
            self.passed = Some((log.earliest(), Frontier::new()));
        }
    }

    /// Adds what the cursor lacks of other regions' acks and of their start.
    pub(super) fn add_remote(&mut self, known: &ReplicatedAcks, log: &Snapshot) {
        self.remote_ids = if known.skipping.is_empty() {
            known.due(&log.origins, &log.origins)
        } else {
            known.due(&log.kept_from(), &log.origins)
        };
    }

    /// Does the looking up.
    pub async fn run(&mut self, translator: &mut Translator) -> Result<()> {
        self.local_ids = translator.ids_of(&self.local_offsets).await?;
        translator.add_ids_of_holes(&self.local_offsets, self.done_end, &mut self.local_ids).await?;
        self.local_ids.shrink();
        if let Some((start, passed)) = &mut self.passed {
            *passed = translator.frontier_at(*start).await?;
        }
        self.remote_offsets |= &translator.offsets_of(&self.remote_ids, self.floor).await?;
        if !self.remote_ids.is_empty() {
            translator.fill_holes(&mut self.remote_offsets, std::mem::take(&mut self.open)).await?;
        }
        Ok(())
    }
}
