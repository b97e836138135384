//! A partition as its followers see it: what it holds of each origin, and how far each follower has got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use geminga_catalog::Topic;
use geminga_metadata::Metadata;
use geminga_protocol::admin::{GeoChange, GeoStatus, RegionStatus};
use geminga_protocol::{Offset, Origin, Result, Timestamp, TopicId, TopicName};

use super::{Broker, PartitionHandle};
use crate::cluster::records::{AWAKE, PartitionKey, Wake, wake_prefix};
use crate::ids::IdSet;
use crate::partition::PartitionMsg;

/// How long a report waits for storage.
const READ_WAIT: Duration = Duration::from_secs(1);

/// Whatever copies partitions elsewhere.
///
/// A partition keeps what a follower has not [reported](PartitionHandle::report_progress) as done, whatever
/// its retention, and stays loaded until it has that and every [claim](PartitionHandle::claim_feed).
pub trait Followers: Send + Sync + 'static {
    /// Fails if a topic may have followers that [`Followers::names`] lacks. No partition is loaded until it passes.
    fn check_known(&self) -> BoxFuture<'_, Result<()>>;

    /// The names of a topic's followers.
    fn names(&self, topic: &Topic) -> Vec<String>;

    /// A partition has begun to serve on this broker, or its topic has changed. This must not block.
    fn attach(&self, partition: &PartitionHandle);

    /// The instance's regions, in order.
    fn regions(&self, broker: &Broker) -> Vec<RegionStatus>;

    /// How far they all are behind the broker's region, in one topic or in all.
    fn status<'a>(&'a self, broker: &'a Broker, topic: Option<TopicName>)
    -> BoxFuture<'a, Result<GeoStatus>>;

    /// Does what an operator asks.
    fn change(&self, change: GeoChange) -> BoxFuture<'_, Result<()>>;

    /// Brings the configuration in a store that is being recovered up to date with the instance's.
    fn catch_up<'a>(&'a self, store: &'a Metadata) -> BoxFuture<'a, Result<()>>;
}

/// How far a follower has got. The partition keeps it durably.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// It needs nothing below this offset.
    pub offset: Offset,
    /// What else it wants remembered with that offset.
    pub note: Vec<u8>,
    /// Messages below this offset may have been removed before it got them.
    pub lost_below: Offset,
    /// Since when there have been claims that it lacks.
    pub claims_since: Option<Timestamp>,
    /// The life of it that has the other claims.
    pub life: Option<u64>,
    /// Whether so much is kept for it that producers are refused.
    pub over_quota: bool,
}

impl Progress {
    /// Takes in that the log starts at `start`.
    pub(crate) fn note_start(&mut self, start: Offset) {
        if self.offset < start {
            self.lost_below = start;
        }
    }
}

/// A partition's committed messages at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extent {
    /// The offsets that are kept.
    pub offsets: Range<Offset>,
    /// For each origin, the sequence after the last one stored.
    pub marks: BTreeMap<Origin, u64>,
    /// The origins that may have a message past the offset that was asked about.
    pub recent: BTreeSet<Origin>,
    /// Whether some of `offsets` are known to have been lost. Those within a ledger are known once a read has met them.
    pub has_holes: bool,
    /// For the origins in `marks`, the ids that are deleted, and so owed to no follower.
    pub deleted: IdSet,
}

impl PartitionHandle {
    /// What it holds now.
    pub fn extent(&self) -> Extent {
        self.extent_past(Offset::MAX)
    }

    /// Likewise, with the origins that may have a message from `offset` on.
    pub fn extent_past(&self, offset: Offset) -> Extent {
        let index = self.0.log.index.read();
        let marks = &index.marks;
        Extent {
            offsets: marks.start..marks.end,
            marks: marks.origins.clone(),
            recent: index.origins_past(offset),
            has_holes: self.has_holes(),
            deleted: marks.deleted.clone(),
        }
    }

    /// Like [`Self::extent_past`], with only the marks of the recent origins and of `origins`. It costs the same
    /// however many origins there have been.
    pub fn extent_of<'a>(&self, offset: Offset, origins: impl Iterator<Item = &'a Origin>) -> Extent {
        let index = self.0.log.index.read();
        let recent = index.origins_past(offset);
        let mark = |origin: &Origin| Some((origin.clone(), *index.marks.origins.get(origin)?));
        let marks: BTreeMap<_, _> = origins.filter_map(mark).chain(recent.iter().filter_map(mark)).collect();
        let deleted = index.marks.deleted.of_origins(marks.keys());
        Extent {
            offsets: index.marks.start..index.marks.end,
            marks,
            recent,
            has_holes: self.has_holes(),
            deleted,
        }
    }

    /// See [`Extent::has_holes`].
    pub fn has_holes(&self) -> bool {
        self.0.log.has_holes()
    }

    /// The sequence of its own origin from which no follower can have anything: the end of what it was loaded
    /// with, or of what has been [offered](Self::offer) since.
    pub fn offered(&self) -> u64 {
        self.0.log.offered.load(Ordering::Acquire)
    }

    /// Says that its own origin's messages below a sequence are about to be sent to a follower.
    pub fn offer(&self, sequence: u64) {
        self.0.log.offered.fetch_max(sequence, Ordering::AcqRel);
    }

    /// Waits until there is a message at or after `offset`.
    pub async fn grown(&self, offset: Offset) {
        self.0.log.wait_for(offset).await;
    }

    /// About how many bytes there are from an offset on.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        self.0.log.index.read().bytes_from(offset)
    }

    /// When the first message from an offset on was stored. If that cannot be read soon, an earlier time.
    pub async fn stored_at(&self, offset: Offset) -> Option<Timestamp> {
        let (log, offset) = (&self.0.log, offset.max(self.range().start));
        match tokio::time::timeout(READ_WAIT, log.entry_at(offset)).await {
            Ok(Ok(Some(entry))) => Some(entry.envelope.append_time),
            _ => log.index.read().segment_at(offset).map(|segment| segment.first_append),
        }
    }

    /// Has it ask [`Followers::names`] again.
    pub fn followers_changed(&self) {
        self.0.address.send(PartitionMsg::FollowersChanged);
    }

    /// How far a follower has got, unless it is not one of the topic's.
    pub fn progress(&self, follower: &str) -> Option<Progress> {
        self.0.followers.borrow().get(follower).cloned()
    }

    /// Says that a follower needs nothing below an offset. It may go back. It is made durable soon after,
    /// together with the note.
    pub fn report_progress(&self, follower: &str, offset: Offset, note: Vec<u8>) {
        let start = self.range().start;
        self.0.followers.send_if_modified(|followers| {
            followers.get_mut(follower).is_some_and(|progress| {
                progress.note_start(start);
                progress.note = note;
                let moved = std::mem::replace(&mut progress.offset, offset) != offset;
                progress.note_start(start);
                moved
            })
        });
    }
}

impl Broker {
    /// Whatever copies its partitions.
    pub fn followers(&self) -> &dyn Followers {
        &*self.shared.followers
    }

    /// The region's partitions that are loaded or due to be. No other has anything left to ship.
    pub async fn awake_partitions(&self) -> Result<Vec<(TopicId, u32)>> {
        let awake = self.shared.metadata.list_all::<Wake>(&wake_prefix(AWAKE)).await?;
        Ok(awake
            .iter()
            .filter_map(|(key, _)| PartitionKey::parse(key))
            .map(|key| (key.topic, key.index))
            .collect())
    }

    /// A partition that is serving here. It never waits, so what is done with it keeps its order.
    pub fn serving_partition(&self, topic: TopicId, index: u32) -> Option<PartitionHandle> {
        self.shared.serving.lock().get(&PartitionKey { topic, index }).cloned()
    }
}
