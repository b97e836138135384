//! What a partition remembers for a replicator, beside its offset.
//!
//! A region begins a new origin each time that its brokers restart, so a partition may have very many. The note
//! tracks only those that the other region may still lack something of.

mod format;

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::{Extent, Frontier, LogId, PartitionHandle};
use geminga_protocol::{Error, ErrorCode, Offset, Origin, Region, Result, TopicId};

use crate::geo::Shared;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note {
    /// The incarnation of the other region that this is about.
    pub incarnation: Option<u64>,
    /// The incarnation of the topic. A region may have erased its copy of one that comes back from the trash.
    pub topic: Option<TopicId>,
    /// The other region's copy, once that is known.
    pub remote: Option<LogId>,
    /// The regions whose messages are shipped. Of their origins, the other region has all of each one that is not
    /// tracked and has no message past the replicator's offset.
    pub regions: BTreeSet<Region>,
    /// For each origin that is tracked, the sequence below which the other region needs nothing: it has the
    /// messages, or they are not meant for it, or they are a recorded gap.
    pub settled: BTreeMap<Origin, u64>,
    /// For each origin that is tracked, the mark that the other region is known to have reached.
    pub confirmed: BTreeMap<Origin, u64>,
    /// Whether the other region has messages that this one has lost, and whose ids it gave out again.
    pub diverged: bool,
}

/// A copy of a partition, and for each origin the sequence after the last one in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holdings {
    pub log: LogId,
    pub marks: Frontier,
}

impl Note {
    pub fn encode(&self) -> Vec<u8> {
        format::encode(self)
    }

    /// A remote region's offset and note, or the beginning if its region or the topic has since taken a new incarnation.
    pub fn read(geo: &Shared, partition: &PartitionHandle, region: &Region) -> Result<(Offset, Self)> {
        let progress = partition.remote(region.as_str()).progress().unwrap_or_default();
        let note = format::decode(&progress.note)?;
        let blank = Self::blank(geo, partition, region);
        if note.incarnation == blank.incarnation && note.topic.is_none_or(|topic| Some(topic) == blank.topic)
        {
            Ok((progress.offset, Self { topic: blank.topic, ..note }))
        } else {
            Ok((0, blank))
        }
    }

    /// A note that knows nothing of the present incarnations.
    pub fn blank(geo: &Shared, partition: &PartitionHandle, region: &Region) -> Self {
        let incarnation = geo.records.link(region).incarnation;
        Self { incarnation, topic: partition.topic().incarnation, ..Self::default() }
    }

    /// Ships the messages of `regions` to region `to` from now on, which may move `progress` back. `log` is whole.
    pub fn set_regions(
        &mut self,
        regions: BTreeSet<Region>,
        to: &Region,
        progress: &mut Offset,
        log: &Extent,
    ) {
        let is_added =
            |origin: &&Origin| regions.contains(&origin.region) && !self.regions.contains(&origin.region);
        for origin in log.marks.keys().filter(is_added) {
            if !self.settled.contains_key(origin) {
                self.settled.insert(origin.clone(), 0);
                *progress = log.offsets.start.min(*progress);
            }
        }
        self.retain(|origin| regions.contains(&origin.region) || origin.region == *to);
        self.regions = regions;
    }

    /// Whether a copy is the one that it has been following, and has lost nothing.
    pub fn has_followed(&self, Holdings { log, marks }: &Holdings) -> bool {
        let has_kept = |(origin, confirmed): (&Origin, &u64)| marks.get(origin).unwrap_or(&0) >= confirmed;
        self.remote.as_ref() == Some(log) && self.confirmed.iter().all(has_kept)
    }

    /// Whether an origin's messages are shipped, and it is not tracked.
    pub fn overlooks(&self, origin: &Origin) -> bool {
        !self.settled.contains_key(origin) && self.regions.contains(&origin.region)
    }

    /// Tracks those of `origins` whose messages are shipped, and says whether any was not tracked before.
    pub fn track<'a>(&mut self, origins: impl IntoIterator<Item = &'a Origin>) -> bool {
        let tracked = self.settled.len();
        for origin in origins {
            if self.overlooks(origin) {
                self.settled.insert(origin.clone(), 0);
            }
        }
        self.settled.len() > tracked
    }

    pub fn retain(&mut self, is_tracked: impl Fn(&Origin) -> bool) {
        self.settled.retain(|origin, _| is_tracked(origin));
        self.confirmed.retain(|origin, _| is_tracked(origin));
    }

    /// What region `to` is known to have had. `log` is whole, and its recent origins are those past `progress`.
    /// That region may have forgotten the `forgettable` origins, so they are left out.
    pub fn holdings(
        &self,
        to: &Region,
        progress: Offset,
        log: &Extent,
        forgettable: &BTreeSet<Origin>,
    ) -> Option<Holdings> {
        let had = |(origin, mark): (&Origin, &u64)| {
            let is_shipped_whole = self.regions.contains(&origin.region)
                && !log.recent.contains(origin)
                && progress >= log.offsets.start;
            let mark = match self.settled.contains_key(origin) {
                true => *self.confirmed.get(origin)?,
                false if origin.region == *to || is_shipped_whole => *mark,
                false => return None,
            };
            Some((origin.clone(), mark))
        };
        let marks = log.marks.iter().filter(|(origin, _)| !forgettable.contains(origin)).filter_map(had);
        Some(Holdings { log: self.remote.clone()?, marks: marks.collect() })
    }
}

/// Whether another region's marks hold more of the origin that this one writes under than it can have been sent.
/// A restart begins a new origin, so it takes a machine that is put back together with its memory.
pub(crate) fn has_diverged(partition: &PartitionHandle, marks: &Frontier) -> bool {
    marks.get(partition.origin()).is_some_and(|mark| *mark > partition.offered())
}

/// Why nothing of a partition crosses to a region from which it has diverged.
pub(crate) fn divergence(partition: &PartitionHandle, to: &Region) -> Error {
    let (here, index, topic) = (&partition.origin().region, partition.index(), partition.topic());
    let message = format!(
        "{to} has other messages than {here} under the same ids in partition {index} of {}: export the topic in \
         {here} to keep what only it has, and then start {here} empty",
        topic.name
    );
    Error::new(ErrorCode::DAMAGED, message)
}

/// The regions whose messages this one ships: its own, and those that nobody else will because they are retired or
/// off the topic. A region that has lost messages of its own gets them back, and passes them on itself.
pub(crate) fn shipped_regions(geo: &Shared, partition: &PartitionHandle, log: &Extent) -> BTreeSet<Region> {
    let topic = partition.topic();
    let peers = geo.peers(&topic);
    let regions = log.marks.keys().map(|origin| &origin.region).chain([&geo.region]);
    regions.filter(|region| topic.policies.is_source(region) && !peers.contains(region)).cloned().collect()
}
