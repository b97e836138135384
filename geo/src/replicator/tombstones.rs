//! Keeps a deleted key deleted in every region once its tombstone has expired.
//!
//! Say eu writes `k`, and us deletes it. If us dropped the tombstone while eu still had the value, a region that is
//! added later would be sent the value by eu and no tombstone by us. So us first asks each region whether it has
//! removed all that the tombstone deletes, and has sent all that it had written by then.
//!
//! A region that is restored from a backup, or that was retired, has the value and will never get the tombstone. Before
//! it is sent anything, it is told which of its messages have been compacted away.

use std::sync::Arc;
use std::time::Duration;

use geminga_broker::PartitionHandle;
use geminga_protocol::rpc::{Tagged, context};
use geminga_protocol::{Offset, Result};
use geminga_runtime::Backoff;

use super::note::Note;
use crate::geo::Shared;
use crate::link::connections::{answer, promptly};
use crate::link::{Link, Meeting};
use crate::wire::{AskCleaned, Removed};

const ASK_AGAIN: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
const REMOVED_BYTES_MAX: usize = 512 << 10;

pub(super) struct TombstoneCheck {
    pub geo: Arc<Shared>,
    pub link: Arc<Link>,
    pub partition: PartitionHandle,
}

impl TombstoneCheck {
    pub async fn run(self) {
        let mut cleaned_to = 0;
        loop {
            let wanted_to = self.partition.tombstones().expire_past(cleaned_to).await;
            let mut backoff = ASK_AGAIN;
            loop {
                match self.has_cleaned(wanted_to).await {
                    Ok(true) => break,
                    Ok(false) => {}
                    Err(error) => {
                        tracing::debug!("cannot ask {} about tombstones yet: {error}", self.link.region)
                    }
                }
                backoff.wait().await;
            }
            cleaned_to = wanted_to;
            self.partition.remote(self.link.region.as_str()).report_cleaned(cleaned_to);
        }
    }

    async fn has_cleaned(&self, offset: Offset) -> Result<bool> {
        self.partition.remote(self.link.region.as_str()).shipped_to(offset).await;
        let frontier = self.partition.tombstones().below(offset).await?;
        let channel = self.link.open(&self.geo, &self.partition).await?.channel;
        let ask = AskCleaned { target: Some(channel.target), frontier: Some((&frontier).into()) };
        let Tagged(answer) = promptly(channel.control.has_cleaned(context(), Tagged(ask))).await?;
        Ok(answer.has_cleaned)
    }
}

/// Tells a region that has just been met of the messages that it must give up. `note` is from before the meeting.
pub(super) async fn tell_removed(
    partition: &PartitionHandle,
    note: &Note,
    Meeting { channel, remote }: &Meeting,
) -> Result<()> {
    // A copy that was here all along has had each tombstone before that expired.
    if note.has_followed(&remote.holdings) {
        return Ok(());
    }
    let removed = partition.tombstones().removed_behind(&remote.holdings.marks).await?;
    for ids in removed.split(REMOVED_BYTES_MAX).iter().filter(|ids| !ids.is_empty()) {
        let removed = Removed { target: Some(channel.target.clone()), ids: Some(ids.into()) };
        answer(channel.data.removed(context(), Tagged(removed)).await)?;
    }
    Ok(())
}
