//! Opening a directory: the checkpoint, then the segments that it does not cover.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use geminga_runtime::watch;
use parking_lot::Mutex;

use super::cache::Cache;
use super::checkpoint::{self, Loaded};
use super::files::{Files, Name};
use super::scan::{End, Scan};
use super::sizes::Sizes;
use super::table::SegmentUse;
use super::{Log, lookup};
use crate::disk::Disk;
use crate::format::{Flaw, Mark, SegmentId, frame};
use crate::{Config, Health, NodeId, OpenError, StorageError};

/// [`OpenError`], before it is told the directory.
enum Obstacle {
    Version(Name, u16),
    Lost(String),
    Io(io::Error),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<StorageError> for Obstacle {
    fn from(error: StorageError) -> Self {
        Self::Io(match error {
            StorageError::Failed(reason) | StorageError::Unreachable(reason) => io::Error::other(reason),
            StorageError::Full => io::ErrorKind::StorageFull.into(),
            other => io::Error::other(other),
        })
    }
}

/// A segment's capacity, and the length of the one before it.
fn beginning(marks: &BTreeSet<Mark>) -> Option<(u32, u32)> {
    marks.iter().find_map(|mark| match mark {
        Mark::Begun { capacity, previous_length } => Some((*capacity, *previous_length)),
        _ => None,
    })
}

impl Log {
    /// Opens a directory. An empty one becomes the node `new_id`.
    pub(crate) async fn open(disk: Arc<dyn Disk>, config: Config, new_id: NodeId) -> Result<Self, OpenError> {
        let place = format!("{disk:?}");
        Self::recover(disk, config, new_id).await.map_err(|obstacle| match obstacle {
            Obstacle::Version(file, found) => {
                OpenError::UnknownVersion { place, file: file.to_string(), found }
            }
            Obstacle::Lost(what) => OpenError::Damaged { place, what },
            Obstacle::Io(source) => OpenError::Io { place, source },
        })
    }

    async fn recover(disk: Arc<dyn Disk>, config: Config, new_id: NodeId) -> Result<Self, Obstacle> {
        let disk_bytes = disk.capacity()?.total_bytes.min(config.bytes_max.unwrap_or(u64::MAX));
        let files = Files::new(disk, config.bytes_max)?;
        let empty = files.list().keys().all(|name| matches!(name, Name::Scratch | Name::Ballast));
        let (node, table) = match checkpoint::load(&files)? {
            Loaded::Table(node, table) => (node, *table),
            Loaded::UnknownVersion(name, found) => return Err(Obstacle::Version(name, found)),
            Loaded::Nothing if empty => (new_id, Default::default()),
            Loaded::Nothing => return Err(Obstacle::Lost("its checkpoint".into())),
        };
        let log = Self {
            node,
            table: Mutex::new(table),
            health: watch::Sender::new(Health::Up),
            wake: Default::default(),
            syncs: Default::default(),
            priority: Default::default(),
            files,
            sizes: Sizes::new(disk_bytes, config.segment_bytes_max),
            config,
            queue: Default::default(),
            pages: Mutex::new(Cache::new(lookup::CACHE_BYTES)),
            tail: Default::default(),
            spare: Default::default(),
            chores: Default::default(),
            rebuilding: Default::default(),
        };
        let scans = log.scan_tail().await?;
        let lost = log.replay(scans).await?;
        log.doubt_short_segments();

        log.files.remove(Name::Scratch)?;
        match log.save_indexes().await.and(log.checkpoint().await) {
            // The next start can find the same again, unless it is a loss or a new identity.
            Err(StorageError::Full) if !lost && !empty => log.table.lock().wants_checkpoint = true,
            result => result?,
        }
        log.assess(&mut log.queue.lock());
        Ok(log)
    }

    /// Scans the segments that the checkpoint does not cover, newest first, since each says where the one
    /// before it ends.
    async fn scan_tail(&self) -> Result<Vec<(SegmentId, Scan)>, Obstacle> {
        let (from, known) = {
            let table = self.table.lock();
            (table.replay_from, table.segments.clone())
        };
        let mut ids: BTreeSet<_> = self.files.list().keys().filter_map(|name| name.segment()).collect();
        ids.extend(known.keys());
        let (mut scans, mut closed_at) = (Vec::new(), None);
        while let Some(id) = ids.pop_last().filter(|id| *id >= from) {
            let mut marks = self.read_marks(id)?;
            let file_length = self.files.length(Name::Log(id)).unwrap_or(0);
            let cut = beginning(&marks).is_some_and(|(capacity, _)| file_length < capacity.into());
            let synced = known.get(&id).map_or(0, |segment| segment.length);
            let mut scan = self.scan(id, closed_at.map_or(End::Open { synced, cut }, End::Closed))?;
            if let Some(found) = scan.other_version {
                return Err(Obstacle::Version(Name::Log(id), found));
            }
            if scan.marks_lost && (beginning(&marks).is_none() || !marks.is_superset(&scan.marks)) {
                return Err(Obstacle::Lost(format!("the marks of segment {id}")));
            }
            scan.marks.append(&mut marks);
            closed_at = beginning(&scan.marks).map(|(_, previous_length)| previous_length);
            if closed_at.is_none() && !known.contains_key(&id) {
                // It was made ahead of need and never used.
                self.files.remove(Name::Log(id))?;
                self.files.remove(Name::Marks(id))?;
                continue;
            }
            ids.extend(closed_at.and(id.checked_sub(1)));
            // A killed process leaves writes that can be read and are not yet durable.
            for name in [Name::Marks(id), Name::Log(id)] {
                if self.files.length(name).is_some() {
                    self.files.sync(name, &*self.files.open(name)?).await?;
                }
            }
            scans.push((id, scan));
        }
        Ok(scans)
    }

    fn read_marks(&self, id: SegmentId) -> Result<BTreeSet<Mark>, Obstacle> {
        let bytes = self.files.read_all(Name::Marks(id))?;
        let (mut marks, mut rest) = (BTreeSet::new(), &bytes[..]);
        loop {
            match frame::decode::<Vec<Mark>>(&mut rest, Some(self.salt(id))) {
                Ok(more) => marks.extend(more),
                Err(Flaw::Damaged) => return Ok(marks),
                Err(Flaw::Version(found)) => return Err(Obstacle::Version(Name::Marks(id), found)),
            }
        }
    }

    /// Applies the scans to the table, oldest first. True if entries were lost that cannot be named.
    async fn replay(&self, scans: Vec<(SegmentId, Scan)>) -> Result<bool, StorageError> {
        let (mut lost, mut flawed) = (false, Vec::new());
        for (id, scan) in scans.into_iter().rev() {
            let mut table = self.table.lock();
            let (length, live) = (scan.length, scan.length);
            table.segments.insert(id, SegmentUse { length, live, uncounted: true, had_deletion: false });
            table.next_segment = table.next_segment.max(id + 1);
            scan.marks.iter().for_each(|mark| table.apply(mark));
            scan.index.runs().for_each(|run| table.store(run.ledger, run.entries, id));
            for &(ledger, entry) in &scan.damaged {
                table.note_reach(ledger, id);
                if table.ledgers.get(&ledger).is_none_or(|ledger| ledger.held.get(entry).is_none()) {
                    table.lose(ledger, entry..entry + 1);
                }
            }
            scan.committed.into_iter().for_each(|(ledger, entry)| table.note_committed(ledger, Some(entry)));
            table.indexes.insert(id, Arc::new(scan.index));
            if scan.entries_lost || !scan.damaged.is_empty() {
                tracing::error!("{:?}: {} is damaged, and has lost entries", self.disk(), Name::Log(id));
                flawed.push(id);
            }
            lost |= scan.entries_lost;
        }
        if lost {
            self.table.lock().suspect_all();
        }
        // The checkpoint may claim entries that the scan did not find.
        for id in flawed {
            self.audit(id).await?;
        }
        Ok(lost)
    }

    /// Sends the scrubber to the closed segments whose files are missing or cut short.
    fn doubt_short_segments(&self) {
        let table = &mut *self.table.lock();
        for (id, segment) in table.segments.range(..table.replay_from) {
            let short = self.files.length(Name::Log(*id)).unwrap_or(0) < segment.length.into();
            if short || self.files.length(Name::Index(*id)).is_none() {
                table.doubted.insert(*id);
            }
        }
    }
}
