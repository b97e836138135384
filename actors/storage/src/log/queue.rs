//! The way into the log: writes are admitted in order, and packed into the next group while one syncs.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use futures::FutureExt;
use futures::future::ready;
use tokio::sync::oneshot;

use super::Log;
use super::files::Name;
use super::space::Space;
use crate::format::Mark;
use crate::format::group::{GroupBuffer, RECORD_HEADER_BYTES};
use crate::{Answer, Append, AppendClass, EntryId, Health, LEDGERS_MAX, LedgerId, StorageError};

/// A group takes no more once it would pass this. One append may be larger, and is then alone.
pub(super) const GROUP_BYTES_MAX: usize = 4 << 20;
/// Callers hold credit for what they queue, so this bound is only for one that does not.
const WAITING_MAX: usize = 1 << 20;

/// [`AppendClass`], and the reclaimer's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Data,
    State,
    Recovery,
    Repair,
    Relocation,
}

impl From<AppendClass> for Class {
    fn from(class: AppendClass) -> Self {
        match class {
            AppendClass::Data => Self::Data,
            AppendClass::State => Self::State,
            AppendClass::Recovery => Self::Recovery,
            AppendClass::Repair => Self::Repair,
        }
    }
}

/// What the commit loop does when it has nothing to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Chore {
    /// Record that the last group is synced.
    Seal,
    /// Also give back memory, and a large segment's unused space.
    Rest,
    /// Close the segment, so that it can be reclaimed.
    Close,
}

enum Write {
    /// With the bytes of its records.
    Append(Append, Class, usize),
    Fence(LedgerId),
    Delete(Vec<LedgerId>),
    Erase(Vec<LedgerId>),
}

pub(super) type Reply = oneshot::Sender<Result<(), StorageError>>;

/// Writes that are synced together.
#[derive(Default)]
pub(super) struct Group {
    pub(super) buffer: GroupBuffer,
    pub(super) marks: BTreeSet<Mark>,
    /// Each with the ledger whose deletion would void it.
    pub(super) replies: Vec<(Reply, Option<LedgerId>)>,
}

impl Group {
    /// Takes over the erasures of the group before it, for the ledgers that it writes to. Those writes were admitted
    /// while that group was syncing, and their bytes must not outlast the erasure.
    pub(super) fn repeat_erasures(&mut self, before: &Self) {
        let erasures = self.replies.iter().filter_map(|(_, ledger)| ledger.map(Mark::Erased));
        self.marks.extend(erasures.filter(|mark| before.marks.contains(mark)));
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) open: Group,
    waiting: VecDeque<(Write, Reply)>,
    /// Ledgers whose fence is admitted, and not yet in the table.
    pub(super) fencing: BTreeSet<LedgerId>,
    space: Space,
    /// What is allocated and not yet written, in the active segment and in the spare.
    pub(super) active_room: u64,
    pub(super) spare_room: u64,
    /// The size of the group that is being written.
    pub(super) writing_bytes: u64,
    /// The size of the segment that the log writer should prepare.
    pub(super) spare_wanted: Option<u64>,
    pub(super) chore: Option<Chore>,
    pub(super) groups: u64,
    /// How many supervisors keep the node's actors running.
    drivers: usize,
    pub(super) closed: bool,
}

impl Queue {
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

pub(super) fn stopped() -> StorageError {
    StorageError::Unreachable("it has stopped".into())
}

impl Log {
    pub(crate) fn append(&self, append: Append, class: Class) -> Answer<()> {
        if let Err(error) = append.check() {
            return ready(Err(error)).boxed();
        }
        let bytes = append.bytes() + append.entries.len() * RECORD_HEADER_BYTES;
        self.submit(Write::Append(append, class, bytes))
    }

    pub(crate) fn fence(&self, id: LedgerId) -> Answer<()> {
        if self.table.lock().ledgers.get(&id).is_some_and(|ledger| ledger.fenced) {
            return ready(Ok(())).boxed();
        }
        self.submit(Write::Fence(id))
    }

    pub(crate) fn committed(&self, ledger: LedgerId) -> Result<Option<EntryId>, StorageError> {
        self.table
            .lock()
            .ledgers
            .get(&ledger)
            .map(|ledger| ledger.committed)
            .ok_or(StorageError::Deleted(ledger))
    }

    pub(crate) fn delete(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        self.submit(Write::Delete(ledgers))
    }

    pub(crate) fn erase(&self, ledgers: Vec<LedgerId>) -> Answer<()> {
        self.submit(Write::Erase(ledgers))
    }

    fn submit(&self, write: Write) -> Answer<()> {
        let (reply, answer) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.waiting.len() >= WAITING_MAX {
            drop(reply.send(Err(StorageError::Unreachable("too many writes wait for its disk".into()))));
        } else if queue.drivers > 0 && !queue.closed {
            queue.waiting.push_back((write, reply));
            self.pack(&mut queue);
        }
        drop(queue);
        self.wake.commit.notify_one();
        answer.map(|answer| answer.unwrap_or_else(|_| Err(stopped()))).boxed()
    }

    /// Moves waiting writes into the open group, as far as they fit.
    pub(super) fn pack(&self, queue: &mut Queue) {
        loop {
            let (used, marks) = (queue.open.buffer.records_bytes(), queue.open.marks.len());
            let fits = |(write, _): &mut (Write, Reply)| match write {
                Write::Append(_, _, bytes) if used > 0 && used + *bytes > GROUP_BYTES_MAX => false,
                _ => marks < LEDGERS_MAX,
            };
            let Some((write, reply)) = queue.waiting.pop_front_if(fits) else { return };
            match self.admit(queue, write) {
                Ok(Admitted::Queued(ledger)) => queue.open.replies.push((reply, ledger)),
                Ok(Admitted::Done) => drop(reply.send(Ok(()))),
                Err(error) => drop(reply.send(Err(error))),
            }
        }
    }

    fn admit(&self, queue: &mut Queue, write: Write) -> Result<Admitted, StorageError> {
        let table = self.table.lock();
        let failure = self.files.failure();
        match write {
            Write::Delete(mut ledgers) => {
                ledgers.retain(|ledger| !table.is_deleted(*ledger));
                if ledgers.is_empty() {
                    return Ok(Admitted::Done);
                }
                failure.map_or(Ok(()), Err)?;
                queue.open.marks.extend(ledgers.into_iter().map(Mark::Deleted));
                Ok(Admitted::Queued(None))
            }
            Write::Erase(ledgers) if ledgers.is_empty() => Ok(Admitted::Done),
            Write::Erase(ledgers) => {
                failure.map_or(Ok(()), Err)?;
                queue.open.marks.extend(ledgers.into_iter().map(Mark::Erased));
                Ok(Admitted::Queued(None))
            }
            Write::Fence(id) | Write::Append(Append { ledger: id, .. }, ..) if table.is_deleted(id) => {
                Err(StorageError::Deleted(id))
            }
            Write::Fence(id) => {
                failure.map_or(Ok(()), Err)?;
                queue.fencing.insert(id);
                queue.open.marks.insert(Mark::Fenced(id));
                Ok(Admitted::Queued(Some(id)))
            }
            Write::Append(append, class, bytes) => {
                let id = append.ledger;
                let fenced = table.ledgers.get(&id).map(|ledger| ledger.fenced);
                drop(table);
                if matches!(class, Class::Data | Class::State)
                    && (fenced == Some(true) || queue.fencing.contains(&id))
                {
                    return Err(StorageError::Fenced(id));
                }
                failure.map_or(Ok(()), Err)?;
                self.assess(queue);
                if !queue.space.admits(&self.sizes, class, bytes as u64) {
                    return Err(StorageError::Full);
                }
                if fenced.is_none() {
                    queue.open.marks.insert(Mark::Opened(id));
                }
                queue.open.buffer.reserve(bytes);
                for (entry, data) in (append.first..).zip(&append.entries) {
                    queue.open.buffer.push(id, entry, append.committed, data);
                }
                Ok(Admitted::Queued(Some(id)))
            }
        }
    }

    /// Brings the node's health up to date, and returns how much more it could write.
    pub(super) fn assess(&self, queue: &mut Queue) -> u64 {
        let ballast = self.files.length(Name::Ballast).unwrap_or(0);
        let unwritten = queue.active_room + queue.spare_room;
        let queued = queue.writing_bytes + queue.open.buffer.records_bytes() as u64;
        let room = (self.files.room(unwritten) + ballast).saturating_sub(queued);
        let written = (self.files.used_bytes() + queued).saturating_sub(unwritten + ballast);
        queue.space.update(&self.sizes, written, room);

        let failure = self.files.failure();
        let full = if queue.space.is_full() { Health::Full } else { Health::Up };
        let health = if failure.is_some() { Health::Failed } else { full };
        if self.health.send_if_modified(|known| mem::replace(known, health) != health) {
            match (failure, health) {
                (Some(failure), _) => tracing::error!("{:?}: {failure}", self.disk()),
                (None, Health::Full) => tracing::warn!("{:?}: {}", self.disk(), StorageError::Full),
                (None, _) => tracing::info!("{:?} has room again", self.disk()),
            }
            self.wake.reclaimer.notify_one();
        }
        room
    }

    /// Packs what the last group had no room for, so that the commit loop finds the next one ready.
    pub(crate) fn pack_waiting(&self) {
        self.pack(&mut self.queue.lock());
    }

    /// How many groups have been written.
    pub(crate) fn groups(&self) -> u64 {
        self.queue.lock().groups
    }

    pub(crate) fn request(&self, chore: Chore) {
        let mut queue = self.queue.lock();
        queue.chore = queue.chore.max(Some(chore));
        self.wake.commit.notify_one();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.queue.lock().closed
    }

    /// Whether calls are answered: the actors are running, or about to be restarted.
    pub(crate) fn check_running(&self) -> Result<(), StorageError> {
        let queue = self.queue.lock();
        if queue.drivers > 0 && !queue.closed { Ok(()) } else { Err(stopped()) }
    }

    pub(crate) fn add_driver(&self) {
        self.queue.lock().drivers += 1;
    }

    /// With the last driver gone nobody will write what is queued, so its callers are told.
    pub(crate) fn remove_driver(&self) {
        let mut queue = self.queue.lock();
        queue.drivers -= 1;
        if queue.drivers == 0 && !queue.closed {
            queue.waiting.clear();
            queue.open = Group::default();
        }
    }
}

enum Admitted {
    Queued(Option<LedgerId>),
    Done,
}
