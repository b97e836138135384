//! A partition's logs as rising numbers, for clients that cannot hold a [`crate::LogId`].
//!
//! A log's **number** is the region's era when it began (see [`crate::Lineage`]), plus the count of the topics that had
//! its topic's name before. So within a region, each log under one name and index has a higher one than the last.

use geminga_catalog::Home;
use geminga_cluster::{GroupPosition, Post};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Error, ErrorCode, Offset, Result};

use super::{Broker, PartitionHandle};

/// The number of a log that begins in this era.
pub fn log_number(earlier_namesakes: u64, era: u32) -> i64 {
    i64::from(u32::try_from(earlier_namesakes).unwrap_or(u32::MAX)) + i64::from(era)
}

impl Broker {
    /// The region's era, which rises whenever any partition may get a new log.
    pub async fn era(&self) -> Result<u32> {
        self.shared.services.lineage.era().await
    }
}

impl PartitionHandle {
    /// The number of a log that would begin now. It fails if this load is of an incarnation or a term that is over.
    pub fn next_log_number(&self) -> Result<i64> {
        let services = &self.0.shared.services;
        let number = match self.0.post {
            Post::Home { term, .. } => {
                let era = |home: &Home| (home.term == term).then(|| home.era().into());
                services.cluster.homes.look_at(&self.topic().name.namespace(), era).flatten()
            }
            _ => services
                .lineage
                .era_of(self.0.stamp.incarnation)
                .map(|era| log_number(self.earlier_namesakes(), era)),
        };
        number.ok_or_else(crate::moved)
    }

    /// The number of its log.
    pub fn log_number(&self) -> i64 {
        self.0.names.number
    }

    /// The offset at which its log parts from the one before it, if that had this number and the offset is known.
    pub fn parts_from(&self, log: i64) -> Option<Offset> {
        self.0.names.earlier.filter(|(earlier, _)| *earlier == log).map(|(_, end)| end)
    }

    /// Fails with `OLD_EPOCH` unless an offset of the log with this number means the same in its own.
    pub(super) fn check_commit_of(&self, log: i64, offset: i64) -> Result<()> {
        if log == self.log_number() || self.parts_from(log).is_some_and(|end| offset <= end as i64) {
            return Ok(());
        }
        Err(Error::new(ErrorCode::OLD_EPOCH, format!("offset {offset} is of another log")))
    }

    /// A group's position as its readers are told it. An offset past the end is of no log.
    pub(super) fn in_log(&self, commit: Commit) -> GroupPosition {
        let is_in_log = (0..=self.high_watermark() as i64).contains(&commit.offset);
        GroupPosition { log: is_in_log.then(|| self.log_number()), ..commit.into() }
    }
}
