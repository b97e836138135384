//! Index files and checkpoints, which spare a restart from scanning the log and let segments go.

use super::Log;
use super::files::{Files, Name};
use super::table::Table;
use crate::format::{Flaw, SegmentId, VERSION, checkpoint, frame};
use crate::{NodeId, StorageError};

/// What the two copies of the checkpoint yield.
pub(super) enum Loaded {
    Table(NodeId, Box<Table>),
    UnknownVersion(Name, u16),
    Nothing,
}

/// Reads the newer of the copies that are intact.
pub(super) fn load(files: &Files) -> Result<Loaded, StorageError> {
    let mut loaded = Loaded::Nothing;
    for name in Name::CHECKPOINTS {
        let bytes = files.read_all(name)?;
        let decoded = checkpoint::decode(&bytes).and_then(|(stored, reaches)| {
            Ok((stored.node, Box::new(Table::from_checkpoint(stored, reaches)?)))
        });
        match (decoded, &loaded) {
            (Ok((_, table)), Loaded::Table(_, other)) if other.generation >= table.generation => {}
            (Ok((node, table)), _) => loaded = Loaded::Table(node, table),
            (Err(Flaw::Version(found)), _) => return Ok(Loaded::UnknownVersion(name, found)),
            // Another version may have another checksum. That is believed only if no copy says otherwise.
            (Err(Flaw::Damaged), Loaded::Nothing) => {
                if let Some(found) = frame::version(&bytes).filter(|found| *found != VERSION) {
                    loaded = Loaded::UnknownVersion(name, found);
                }
            }
            (Err(Flaw::Damaged), _) => {}
        }
    }
    Ok(loaded)
}

impl Log {
    /// Moves the indexes of closed segments from memory to disk. The caller holds `chores`.
    pub(super) async fn save_indexes(&self) -> Result<(), StorageError> {
        loop {
            let (id, index) = {
                let table = self.table.lock();
                // A rebuilt index omits what was lost, and must not replace the evidence until that is recorded.
                let settled =
                    |id| id >= table.replay_from || !(table.doubted.contains(&id) || table.wants_checkpoint);
                match table.indexes.iter().find(|(id, _)| Some(**id) != table.active && settled(**id)) {
                    Some((id, index)) => (*id, index.clone()),
                    None => return Ok(()),
                }
            };
            self.files.replace(Name::Index(id), &index.encode(self.salt(id))).await?;
            self.pages.lock().remove((id, 0)..=(id, u32::MAX));
            let mut table = self.table.lock();
            table.indexes.remove(&id);
            table.replay_from = table.replay_from.max(id + 1);
            table.wants_checkpoint = true;
        }
    }

    /// Writes both copies of the table, then removes what neither needs. The caller holds `chores`.
    pub(super) async fn checkpoint(&self) -> Result<(), StorageError> {
        let (_, dead) = self.checkpoint_leaving_logs().await?;
        dead.into_iter().try_for_each(|id| self.files.remove(Name::Log(id)))
    }

    /// The same, but the segments that are not needed keep their logs. Returns the size of a copy, and those.
    pub(super) async fn checkpoint_leaving_logs(&self) -> Result<(usize, Vec<SegmentId>), StorageError> {
        let (stored, segments, replay_from) = {
            let mut table = self.table.lock();
            table.generation += 1;
            table.wants_checkpoint = false;
            (table.to_checkpoint(self.node), table.segments.clone(), table.replay_from)
        };
        let bytes = frame::encode(&stored, None);
        let write = async {
            for name in Name::CHECKPOINTS {
                self.files.replace(name, &bytes).await?;
            }
            self.files.sync_directory(Name::Checkpoint(0)).await
        };
        write.await.inspect_err(|_| self.table.lock().wants_checkpoint = true)?;
        self.table.lock().checkpointed_to = replay_from;

        let mut dead = Vec::new();
        for (name, length) in self.files.list() {
            let Some(id) = name.segment().filter(|id| *id < replay_from) else { continue };
            match (name, segments.get(&id)) {
                (Name::Log(_), None) => dead.push(id),
                (Name::Marks(_), _) | (_, None) => self.files.remove(name)?,
                (Name::Log(_), Some(kept)) if length > kept.length.into() => {
                    // What is cut off may be a torn group, whose ledgers no erasure would look for there.
                    if self.files.trim(name, kept.length.into())
                        && let Ok(file) = self.files.open(name)
                    {
                        self.files.sync(name, &*file).await?;
                    }
                }
                _ => {}
            }
        }
        Ok((bytes.len(), dead))
    }

    /// Asks for a new checkpoint if either copy has been damaged or lost since it was written.
    pub(super) fn check_checkpoints(&self) -> Result<(), StorageError> {
        for name in Name::CHECKPOINTS {
            self.files.close(name);
            if frame::decode::<NodeId>(&mut &self.files.read_all(name)?[..], None) != Ok(self.node) {
                self.table.lock().wants_checkpoint = true;
                self.wake.reclaimer.notify_one();
            }
        }
        Ok(())
    }
}
