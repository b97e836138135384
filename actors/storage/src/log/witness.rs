//! The log's part in noticing an old directory: the witness file, and distrusting what such a directory says.

use super::Log;
use super::files::Name;
use super::queue::stopped;
use crate::format::witness::{FILE_BYTES, decode, encode};
use crate::witness::Memory;
use crate::{LedgerId, StorageError};

impl Log {
    /// What the witness file has. If it is lost, the directory passes for an old one, which is safe.
    pub(crate) fn read_witness(&self) -> Result<Memory, StorageError> {
        Ok(decode(&self.files.read_all(Name::Witness)?).map(|(_, memory)| memory).unwrap_or_default())
    }

    /// Makes the witness file say this, durably. Callers take turns.
    pub(crate) async fn write_witness(&self, memory: &Memory) -> Result<(), StorageError> {
        if self.is_closed() {
            return Err(stopped());
        }
        let file = self.files.read_all(Name::Witness)?;
        let (at, slot) = encode(decode(&file).map_or(0, |(sequence, _)| sequence + 1), memory);
        if file.len() == FILE_BYTES {
            let unopened =
                |error| StorageError::Unreachable(format!("cannot open {}: {error}", Name::Witness));
            let file = self.files.open(Name::Witness).map_err(unopened)?;
            return self.files.overwrite(Name::Witness, &*file, at as u64, &slot).await;
        }
        let mut whole = vec![0; FILE_BYTES];
        whole[at..at + slot.len()].copy_from_slice(&slot);
        // It is written through the scratch file, like an index.
        let _chores = self.chores.lock().await;
        self.files.replace(Name::Witness, &whole).await?;
        self.files.sync_directory(Name::Witness).await
    }

    /// Notes, durably, that the directory may have forgotten any entry or fence of these ledgers.
    pub(crate) async fn distrust(&self, assigned: &[LedgerId]) -> Result<(), StorageError> {
        let _chores = self.chores.lock().await;
        self.check_running()?;
        self.table.lock().distrust(assigned);
        self.checkpoint().await
    }
}
