//! How changes are laid out in a state ledger.
//!
//! A record is a list of [`Change`]s, cut into entries of at most 1 MiB. An entry's head is the version and a
//! byte that is 1 on the record's last entry, so a record counts only once it is complete.
//!
//! Version 2 is a Protocol Buffers message. Its types are apart from the working ones, so that what is stored
//! changes only by a change here. A reader passes over a field that it does not know, and refuses a kind of change
//! that it does not know. A message field that is `required` reads as its default if it is absent.

mod changes;
mod shared_log;
mod snapshot;
pub mod tagged;
#[cfg(test)]
mod tests;
mod v1;

use bytes::Bytes;
use geminga_ledger::EntryData;
use geminga_protocol::{Error, ErrorCode, Result};
use prost::Message;

use self::changes::Record;
use self::tagged::malformed;
use super::Change;

const VERSION: u8 = 2;
const PART_BYTES: usize = 1 << 20;

/// The entries of one record, of which there is one even if it has no changes.
pub fn encode(changes: &[Change]) -> Vec<EntryData> {
    let record = Record { changes: changes.iter().map(Into::into).collect() };
    let mut rest = Bytes::from(record.encode_to_vec());
    let mut entries = Vec::new();
    while rest.len() > PART_BYTES {
        entries.push(EntryData { head: Bytes::from_static(&[VERSION, 0]), body: rest.split_to(PART_BYTES) });
    }
    entries.push(EntryData { head: Bytes::from_static(&[VERSION, 1]), body: rest });
    entries
}

fn decode(record: &[u8]) -> Result<Vec<Change>> {
    Record::decode(record).map_err(malformed)?.changes.into_iter().map(TryInto::try_into).collect()
}

/// The refusal of what a later version wrote.
fn unknown(what: impl std::fmt::Display) -> Error {
    let message =
        format!("a partition's state has {what} that this build does not know: upgrade this broker");
    Error::new(ErrorCode::UNSUPPORTED, message)
}

/// Joins a ledger's entries into records.
#[derive(Default)]
pub struct Decoder {
    partial: Vec<u8>,
}

impl Decoder {
    /// Takes the next entry, and returns the changes of the record that it completes, if any.
    pub fn push(&mut self, entry: &EntryData) -> Result<Vec<Change>> {
        let (version, is_last) = match *entry.head {
            [version @ (1 | VERSION), last] => (version, last == 1),
            [1 | VERSION, ..] | [] => return Err(malformed("its head has the wrong length")),
            [version, ..] => return Err(unknown(format_args!("a record of version {version}"))),
        };
        self.partial.extend_from_slice(&entry.body);
        if !is_last {
            return Ok(Vec::new());
        }
        let record = std::mem::take(&mut self.partial);
        if version == 1 { v1::decode(&record) } else { decode(&record) }
    }
}
