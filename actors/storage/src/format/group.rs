//! Groups, of which a segment is made: a header, records, a frame of marks, and zeros to the block's end.

use bytes::{Buf, BufMut, Bytes};

use super::{Flaw, Salt, VERSION};
use crate::disk::{Aligned, BLOCK};
use crate::{EntryData, EntryId, LedgerId};

const MAGIC: [u8; 4] = *b"GMGL";
pub(crate) const GROUP_HEADER_BYTES: usize = 24;
pub(crate) const RECORD_HEADER_BYTES: usize = 40;

/// Splits a header from the checksum that ends it, if that holds.
fn checked(bytes: &[u8], length: usize, salt: Salt, offset: u32) -> Option<&[u8]> {
    let (fields, mut stored) = bytes.get(..length)?.split_at(length - 4);
    (salt.checksum(offset, fields) == stored.get_u32_le()).then_some(fields)
}

fn stamp(header: &mut [u8], salt: Salt, offset: u32) {
    let (fields, mut stored) = header.split_at_mut(header.len() - 4);
    stored.put_u32_le(salt.checksum(offset, fields));
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupHeader {
    pub(crate) records_bytes: usize,
    pub(crate) marks_bytes: usize,
    /// How much of the segment was synced before this group was written.
    pub(crate) synced: u32,
}

impl GroupHeader {
    pub(crate) fn decode(bytes: &[u8], salt: Salt, offset: u32) -> Result<Self, Flaw> {
        let fields = bytes.starts_with(&MAGIC).then(|| checked(bytes, GROUP_HEADER_BYTES, salt, offset));
        let mut fields = &fields.flatten().ok_or(Flaw::Damaged)?[MAGIC.len()..];
        let (version, _flags) = (fields.get_u16_le(), fields.get_u16_le());
        if version != VERSION {
            return Err(Flaw::Version(version));
        }
        let (records_bytes, marks_bytes) = (fields.get_u32_le() as usize, fields.get_u32_le() as usize);
        Ok(Self { records_bytes, marks_bytes, synced: fields.get_u32_le() })
    }

    /// An empty group ends the log. The next group overwrites it.
    pub(crate) fn is_seal(&self) -> bool {
        self.records_bytes + self.marks_bytes == 0
    }

    /// The group's size on disk.
    pub(crate) fn padded_bytes(&self) -> usize {
        (GROUP_HEADER_BYTES + self.records_bytes + self.marks_bytes).next_multiple_of(BLOCK)
    }
}

/// What precedes an entry. It has a checksum of its own, so damage to the entry leaves its name readable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordHeader {
    pub(crate) ledger: LedgerId,
    pub(crate) entry: EntryId,
    pub(crate) committed: Option<EntryId>,
    head_bytes: usize,
    body_bytes: usize,
    data_checksum: u32,
}

impl RecordHeader {
    pub(crate) fn decode(bytes: &[u8], salt: Salt, offset: u32) -> Option<Self> {
        checked(bytes, RECORD_HEADER_BYTES, salt, offset).map(Self::parse)
    }

    fn parse(mut fields: &[u8]) -> Self {
        Self {
            ledger: LedgerId(fields.get_u64_le()),
            entry: fields.get_u64_le(),
            committed: fields.get_u64_le().checked_sub(1),
            head_bytes: fields.get_u32_le() as usize,
            body_bytes: fields.get_u32_le() as usize,
            data_checksum: fields.get_u32_le(),
        }
    }

    /// The record's size, with this header.
    pub(crate) fn record_bytes(&self) -> usize {
        RECORD_HEADER_BYTES + self.head_bytes + self.body_bytes
    }

    /// The entry of the record that starts at `at`, if it is all there and intact.
    pub(crate) fn entry_in(&self, bytes: &Bytes, at: usize) -> Option<EntryData> {
        let (start, end) = (at + RECORD_HEADER_BYTES, at + self.record_bytes());
        let split = start + self.head_bytes;
        (crc_fast::crc32_iscsi(bytes.get(start..end)?) == self.data_checksum)
            .then(|| EntryData { head: bytes.slice(start..split), body: bytes.slice(split..end) })
    }
}

/// Zeroes the entries of the records that lie back to back from `offset`. Their headers stay, so that a scan still
/// finds what follows. After a damaged header nothing does.
pub(crate) fn blank_entries(records: &mut [u8], salt: Salt, offset: u32) {
    let mut at = 0;
    while let Some(record) = RecordHeader::decode(&records[at..], salt, offset + at as u32) {
        let end = records.len().min(at + record.record_bytes());
        records[at + RECORD_HEADER_BYTES..end].fill(0);
        at = end;
    }
    records[at..].fill(0);
}

/// A group being built, in memory that direct I/O accepts and that is used again for a later group.
#[derive(Default)]
pub(crate) struct GroupBuffer {
    memory: Aligned,
    records_bytes: usize,
}

impl GroupBuffer {
    pub(crate) fn records_bytes(&self) -> usize {
        self.records_bytes
    }

    /// The group's size on disk, with marks of this size.
    pub(crate) fn padded_bytes(&self, marks_bytes: usize) -> usize {
        GroupHeader { records_bytes: self.records_bytes, marks_bytes, synced: 0 }.padded_bytes()
    }

    pub(crate) fn clear(&mut self) {
        self.records_bytes = 0;
    }

    /// Makes room for this much more, and for padding.
    pub(crate) fn reserve(&mut self, bytes: usize) {
        let needed = self.padded_bytes(bytes);
        if needed > self.memory.len() {
            let mut larger = Aligned::new(needed.next_power_of_two().min(needed.next_multiple_of(1 << 20)));
            let used = (GROUP_HEADER_BYTES + self.records_bytes).min(self.memory.len());
            larger[..used].copy_from_slice(&self.memory[..used]);
            self.memory = larger;
        }
    }

    /// Copies an entry in and checksums it while it is in the processor's cache: the only pass over it.
    pub(crate) fn push(
        &mut self,
        ledger: LedgerId,
        id: EntryId,
        committed: Option<EntryId>,
        entry: &EntryData,
    ) {
        let bytes = RECORD_HEADER_BYTES + entry.len();
        self.reserve(bytes);
        let record = &mut self.memory[GROUP_HEADER_BYTES + self.records_bytes..][..bytes];
        let (mut header, data) = record.split_at_mut(RECORD_HEADER_BYTES);
        data[..entry.head.len()].copy_from_slice(&entry.head);
        data[entry.head.len()..].copy_from_slice(&entry.body);
        header.put_u64_le(ledger.0);
        header.put_u64_le(id);
        header.put_u64_le(committed.map_or(0, |id| id.saturating_add(1)));
        header.put_u32_le(entry.head.len() as u32);
        header.put_u32_le(entry.body.len() as u32);
        header.put_u32_le(crc_fast::crc32_iscsi(data));
        self.records_bytes += bytes;
    }

    /// Each record's place in the group, and its header.
    pub(crate) fn records(&self) -> impl Iterator<Item = (usize, RecordHeader)> {
        let mut next = GROUP_HEADER_BYTES;
        std::iter::from_fn(move || {
            let at = Some(next).filter(|at| *at < GROUP_HEADER_BYTES + self.records_bytes)?;
            let header = RecordHeader::parse(&self.memory[at..]);
            next += header.record_bytes();
            Some((at, header))
        })
    }

    /// Ties the group to its place, which everything before is synced up to, and returns what to write.
    pub(crate) fn finish(&mut self, salt: Salt, offset: u32, marks: &[u8]) -> &[u8] {
        self.reserve(marks.len());
        let (records_end, end) = (GROUP_HEADER_BYTES + self.records_bytes, self.padded_bytes(marks.len()));
        let mut at = GROUP_HEADER_BYTES;
        while at < records_end {
            let header = &mut self.memory[at..at + RECORD_HEADER_BYTES];
            stamp(header, salt, offset + at as u32);
            at += RecordHeader::parse(header).record_bytes();
        }
        self.memory[at..at + marks.len()].copy_from_slice(marks);
        self.memory[at + marks.len()..end].fill(0);

        let mut header = &mut self.memory[..GROUP_HEADER_BYTES];
        header.put_slice(&MAGIC);
        header.put_u16_le(VERSION);
        header.put_u16_le(0);
        header.put_u32_le(self.records_bytes as u32);
        header.put_u32_le(marks.len() as u32);
        header.put_u32_le(offset);
        stamp(&mut self.memory[..GROUP_HEADER_BYTES], salt, offset);
        &self.memory[..end]
    }
}
