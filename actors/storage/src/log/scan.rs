//! Reading a segment from its start, and telling a torn tail from damage to what was synced.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::Log;
use super::files::Name;
use crate::disk::BLOCK;
use crate::format::group::{GROUP_HEADER_BYTES, GroupHeader, RecordHeader};
use crate::format::index::Index;
use crate::format::{Flaw, Mark, Salt, SegmentId, frame};
use crate::{EntryId, LedgerId, StorageError};

const WINDOW_BYTES: usize = 2 << 20;

/// What other files say of a segment's end.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    /// It was closed at this length.
    Closed(u32),
    /// It was synced at least this far. With `cut`, the file is shorter than it was made.
    Open { synced: u32, cut: bool },
}

/// What a segment holds.
#[derive(Default)]
pub(super) struct Scan {
    /// The intact entries.
    pub(super) index: Index,
    /// Entries that were synced, and whose name is all that is intact.
    pub(super) damaged: Vec<(LedgerId, EntryId)>,
    pub(super) committed: BTreeMap<LedgerId, EntryId>,
    pub(super) marks: BTreeSet<Mark>,
    pub(super) length: u32,
    /// Synced records are gone, and their names with them.
    pub(super) entries_lost: bool,
    /// Synced marks may be gone.
    pub(super) marks_lost: bool,
    pub(super) other_version: Option<u16>,
}

/// One group, before it is known whether it was synced.
struct Found {
    offset: u32,
    end: u32,
    /// Each with its offset, and whether its entry is intact.
    records: Vec<(RecordHeader, u32, bool)>,
    all_named: bool,
    marks: Option<Vec<Mark>>,
}

impl Found {
    fn parse(bytes: &Bytes, header: GroupHeader, salt: Salt, offset: u32) -> Self {
        let (mut records, mut at) = (Vec::new(), GROUP_HEADER_BYTES);
        let records_end = at + header.records_bytes;
        while at < records_end {
            let place = offset + at as u32;
            let Some(record) = bytes.get(at..).and_then(|rest| RecordHeader::decode(rest, salt, place))
            else {
                break;
            };
            records.push((record, place, record.entry_in(bytes, at).is_some()));
            at += record.record_bytes();
        }
        let marks = match header.marks_bytes {
            0 => Some(Vec::new()),
            _ => bytes.get(records_end..).and_then(|mut rest| frame::decode(&mut rest, Some(salt)).ok()),
        };
        Self {
            offset,
            end: offset + header.padded_bytes() as u32,
            records,
            all_named: at == records_end,
            marks,
        }
    }

    fn is_intact(&self) -> bool {
        self.all_named && self.marks.is_some() && self.records.iter().all(|(_, _, intact)| *intact)
    }
}

impl Scan {
    /// Notes that everything before `offset` was synced, so a gap before it is a loss.
    fn reach(&mut self, offset: u32) {
        if self.length < offset {
            (self.length, self.entries_lost, self.marks_lost) = (offset, true, true);
        }
    }

    fn keep(&mut self, group: Found) {
        self.reach(group.offset);
        self.length = group.end;
        self.entries_lost |= !group.all_named;
        self.marks_lost |= group.marks.is_none();
        self.marks.extend(group.marks.into_iter().flatten());
        for (record, offset, intact) in group.records {
            if intact {
                self.index.add(&record, offset);
            } else {
                self.index.add_damaged(&record, offset);
                self.damaged.push((record.ledger, record.entry));
            }
            if let Some(committed) = record.committed {
                let highest = self.committed.entry(record.ledger).or_default();
                *highest = committed.max(*highest);
            }
        }
    }
}

/// Reads a file front to back in large pieces.
struct Window<'a> {
    log: &'a Log,
    name: Name,
    file_length: u32,
    start: u32,
    bytes: Bytes,
    unreadable: bool,
}

impl Window<'_> {
    /// Up to `length` bytes at `offset`.
    fn at(&mut self, offset: u32, length: usize) -> Result<Bytes, StorageError> {
        let rest = (self.file_length - offset) as usize;
        let length = length.min(rest);
        if (offset - self.start) as usize + length > self.bytes.len() {
            self.start = offset;
            self.bytes = self.log.files.read(self.name, offset.into(), length.max(WINDOW_BYTES).min(rest))?;
            if self.bytes.len() < length {
                // One bad sector fails a whole read, and should cost only the group that it is in.
                self.bytes = self.log.files.read(self.name, offset.into(), length)?;
                self.unreadable |= self.bytes.len() < length;
            }
        }
        let from = (offset - self.start) as usize;
        Ok(self.bytes.slice(from..self.bytes.len().min(from + length)))
    }
}

impl Log {
    pub(super) fn scan(&self, id: SegmentId, end: End) -> Result<Scan, StorageError> {
        let (name, salt) = (Name::Log(id), self.salt(id));
        let file_length = self.files.length(name).unwrap_or(0).min(u64::from(u32::MAX / 2)) as u32;
        let (mut synced, limit, mut end_unknown) = match end {
            End::Closed(length) => (length, length.min(file_length), false),
            End::Open { synced, cut } => (synced, file_length, cut),
        };
        let mut window =
            Window { log: self, name, file_length, start: 0, bytes: Bytes::new(), unreadable: false };
        let (mut scan, mut last, mut offset, mut sealed) = (Scan::default(), None, 0, false);
        while offset < limit && !sealed {
            let header = match GroupHeader::decode(&window.at(offset, GROUP_HEADER_BYTES)?, salt, offset) {
                Ok(header) => header,
                Err(Flaw::Version(found)) => return Ok(Scan { other_version: Some(found), ..scan }),
                Err(Flaw::Damaged) => {
                    offset += BLOCK as u32;
                    continue;
                }
            };
            synced = synced.max(header.synced);
            sealed = header.is_seal();
            if !sealed {
                let group = Found::parse(&window.at(offset, header.padded_bytes())?, header, salt, offset);
                offset = group.end;
                last.replace(group).into_iter().for_each(|earlier| scan.keep(earlier));
            }
        }
        end_unknown = !sealed && (end_unknown || window.unreadable);
        match last {
            Some(group) if group.offset < synced || group.is_intact() || end_unknown => scan.keep(group),
            // Nothing says that its sync finished, so it was torn and never confirmed.
            _ => {}
        }
        scan.reach(synced);
        scan.entries_lost |= end_unknown;
        scan.marks_lost |= end_unknown;
        Ok(scan)
    }
}
