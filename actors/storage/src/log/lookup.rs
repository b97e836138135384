//! Finding an entry's latest copy, through indexes that stay on disk behind a bounded cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Log;
use super::files::Name;
use super::scan::End;
use super::table::Whereabouts;
use crate::format::index::{Index, PageRef, Run};
use crate::format::{SegmentId, frame};
use crate::{EntryId, LedgerId, ReadOutcome, StorageError};

pub(super) const CACHE_BYTES: usize = 8 << 20;

/// A part of an index file, cached under its offset.
#[derive(Clone)]
pub(super) enum Cached {
    /// With its size in the file.
    Root(Arc<[PageRef]>, u32),
    Page(Arc<[Run]>),
}

/// Where an entry is, as of the ledger's `moves`.
pub(super) enum Located {
    /// It is the first of these consecutive runs, all of which are the latest copies.
    At {
        segment: SegmentId,
        runs: Vec<Run>,
        moves: u32,
    },
    /// The table has it and these after it, and no index does.
    Vanished {
        entries: Range<EntryId>,
        moves: u32,
    },
    Lacking(ReadOutcome),
}

impl Log {
    pub(super) async fn locate(&self, ledger: LedgerId, entry: EntryId) -> Result<Located, StorageError> {
        let found = self.table.lock().find(ledger, entry)?;
        let (area, mut end, moves) = match found {
            Whereabouts::Held { area, end, moves } => (area, end, moves),
            Whereabouts::Lacking(outcome) => return Ok(Located::Lacking(outcome)),
        };
        for segment in area.segments().rev() {
            let in_memory = |index: &Index| index.runs_from(ledger, entry);
            let found =
                self.consult(segment, in_memory, || self.runs_on_disk(segment, ledger, entry)).await?;
            let (mut runs, mut next) = (Vec::new(), entry);
            for run in found {
                if run.entries.start > next || next >= end {
                    // Older segments have only stale copies from here on.
                    end = end.min(run.entries.start);
                    break;
                }
                let entries = next..run.entries.end.min(end);
                next = entries.end;
                runs.push(Run { entries, ..run });
            }
            if !runs.is_empty() {
                return Ok(Located::At { segment, runs, moves });
            }
        }
        Ok(Located::Vanished { entries: entry..end, moves })
    }

    /// Every run of a segment, by ledger and entry. The file is read anew, and not cached.
    pub(super) async fn all_runs(&self, segment: SegmentId) -> Result<Vec<Run>, StorageError> {
        let on_disk = || Ok(self.read_index(segment)?.map(|(runs, _)| runs));
        self.consult(segment, |index| index.runs().collect(), on_disk).await
    }

    /// Runs that cover every record of a segment, even those that no read is led to. The caller holds `chores`.
    pub(super) fn all_copies(&self, segment: SegmentId) -> Result<Vec<Run>, StorageError> {
        let length = {
            let table = self.table.lock();
            let Some(usage) = table.segments.get(&segment) else { return Ok(Vec::new()) };
            if let Some(index) = table.indexes.get(&segment) {
                return Ok(index.copies().collect());
            }
            usage.length
        };
        let (mut runs, rest) = self.read_index(segment)?.unwrap_or_default();
        match frame::decode::<Vec<Run>>(&mut &rest[..], Some(self.salt(segment))) {
            Ok(displaced) => runs.extend(displaced),
            Err(_) => runs.extend(self.scan(segment, End::Closed(length))?.index.copies()),
        }
        Ok(runs)
    }

    /// The runs in an index file's pages and the bytes after those, unless it is damaged.
    fn read_index(&self, segment: SegmentId) -> Result<Option<(Vec<Run>, Bytes)>, StorageError> {
        self.files.close(Name::Index(segment));
        let (bytes, salt) = (self.files.read_all(Name::Index(segment))?, Some(self.salt(segment)));
        let mut rest = &bytes[..];
        let Ok(root) = frame::decode::<Vec<PageRef>>(&mut rest, salt) else { return Ok(None) };
        let pages = root.iter().map(|_| frame::decode::<Vec<Run>>(&mut rest, salt).ok());
        let pages = pages.collect::<Option<Vec<_>>>();
        Ok(pages.map(|pages| (pages.concat(), bytes.slice_ref(rest))))
    }

    /// Asks a segment's index, wherever it is. `on_disk` gives `None` for a damaged file, which is rebuilt.
    async fn consult(
        &self,
        segment: SegmentId,
        in_memory: impl Fn(&Index) -> Vec<Run>,
        on_disk: impl Fn() -> Result<Option<Vec<Run>>, StorageError>,
    ) -> Result<Vec<Run>, StorageError> {
        let mut rebuilding = None;
        loop {
            let length = {
                let table = self.table.lock();
                let Some(usage) = table.segments.get(&segment) else { return Ok(Vec::new()) };
                if let Some(index) = table.indexes.get(&segment) {
                    return Ok(in_memory(index));
                }
                usage.length
            };
            if let Some(runs) = on_disk()? {
                return Ok(runs);
            }
            if rebuilding.is_none() {
                // Whoever held the lock may have rebuilt this one.
                rebuilding = Some(self.rebuilding.lock().await);
            } else {
                return self.rebuild(segment, length, in_memory);
            }
        }
    }

    fn rebuild(
        &self,
        segment: SegmentId,
        length: u32,
        ask: impl Fn(&Index) -> Vec<Run>,
    ) -> Result<Vec<Run>, StorageError> {
        let scan = self.scan(segment, End::Closed(length))?;
        let runs = ask(&scan.index);
        let mut table = self.table.lock();
        if table.segments.contains_key(&segment) {
            tracing::warn!(
                "{:?}: {} was damaged or missing, and is rebuilt",
                self.disk(),
                Name::Index(segment)
            );
            table.indexes.insert(segment, Arc::new(scan.index));
            self.wake.reclaimer.notify_one();
            // Erased entries fail their checksums too.
            if scan.entries_lost || scan.damaged.iter().any(|(ledger, _)| !table.is_deleted(*ledger)) {
                table.doubted.insert(segment);
                self.wake.scrubber.notify_one();
            }
        }
        Ok(runs)
    }

    fn runs_on_disk(
        &self,
        segment: SegmentId,
        ledger: LedgerId,
        entry: EntryId,
    ) -> Result<Option<Vec<Run>>, StorageError> {
        let Some(Cached::Root(root, root_bytes)) = self.index_part(segment, 0, None)? else {
            return Ok(None);
        };
        let Some(page) = root.get(root.partition_point(|page| page.last <= (ledger, entry))) else {
            return Ok(Some(Vec::new()));
        };
        let page = self.index_part(segment, root_bytes + page.span.offset, Some(page.span.bytes))?;
        let Some(Cached::Page(runs)) = page else { return Ok(None) };
        let from = runs.partition_point(|run| (run.ledger, run.entries.end) <= (ledger, entry));
        Ok(Some(runs[from..].iter().take_while(|run| run.ledger == ledger).cloned().collect()))
    }

    /// The page of this size at `offset`, or with no size the root.
    fn index_part(
        &self,
        segment: SegmentId,
        offset: u32,
        size: Option<u32>,
    ) -> Result<Option<Cached>, StorageError> {
        if let Some(cached) = self.pages.lock().get((segment, offset)) {
            return Ok(Some(cached));
        }
        let (name, salt) = (Name::Index(segment), Some(self.salt(segment)));
        let length = match size {
            Some(size) => size as usize,
            None => {
                let claimed = frame::length(&self.files.read(name, 0, frame::PREFIX_BYTES)?).unwrap_or(0);
                claimed.min(self.files.length(name).unwrap_or(0) as usize)
            }
        };
        let bytes = self.files.read(name, offset.into(), length)?;
        let part = match size {
            Some(_) => frame::decode::<Vec<Run>>(&mut &bytes[..], salt)
                .map(|runs| (size_of_val(&runs[..]), Cached::Page(runs.into()))),
            None => frame::decode::<Vec<PageRef>>(&mut &bytes[..], salt)
                .map(|root| (size_of_val(&root[..]), Cached::Root(root.into(), length as u32))),
        };
        let Ok((weight, part)) = part else { return Ok(None) };
        self.pages.lock().insert((segment, offset), part.clone(), weight + 256);
        Ok(Some(part))
    }

    /// Records damage, unless the entries were written again since they were located.
    pub(super) fn report(&self, id: LedgerId, entries: Range<EntryId>, moves: u32) {
        let mut table = self.table.lock();
        if table.ledgers.get(&id).is_some_and(|ledger| ledger.moves == moves) {
            tracing::error!("{:?}: entries {entries:?} of ledger {id} are damaged", self.disk());
            table.lose(id, entries);
            self.wake.reclaimer.notify_one();
        }
    }

    /// Reports the entries that the table places near a segment and that no index has.
    pub(super) async fn audit(&self, segment: SegmentId) -> Result<(), StorageError> {
        let mut claims = Vec::new();
        for (id, ledger) in &self.table.lock().ledgers {
            let near = ledger.held.from(0).iter().filter(|(_, area)| area.segments().contains(&segment));
            claims.extend(near.map(|(entries, _)| (*id, entries.clone())));
        }
        for (ledger, mut entries) in claims {
            while !entries.is_empty() {
                match self.locate(ledger, entries.start).await {
                    Ok(Located::At { runs, .. }) => entries.start = runs[runs.len() - 1].entries.end,
                    Ok(Located::Vanished { entries, moves }) => self.report(ledger, entries, moves),
                    Ok(Located::Lacking(_)) => entries.start += 1,
                    Err(StorageError::Deleted(_)) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
