//! Loading: acquire the partition, recover its ledgers, read its state, and replay what came after.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_cluster::records::{ChainEntry, PartitionKey};
use geminga_cluster::{OwnedPartition, Post};
use geminga_entry::Entry;
use geminga_ledger::{EntryData, EntryId, LedgerError, LedgerId};
use geminga_log::{DataLedger, Index, Segment, SegmentKind, arrange};
use geminga_messaging::partition::Loaded;
use geminga_messaging::partition::home::Duty;
use geminga_messaging::state::{Cut, Durable, Replay};
use geminga_protocol::{Error, ErrorCode, Offset, Result};
use geminga_runtime::Address;
use tokio::time::timeout;

use super::PartitionMsg;
use super::old_view::OldView;
use super::post::{self, LogNames, Posting};
use super::salvage::{self, Salvage};
use crate::api::Shared;

/// A recovery that takes longer gives up its turn, since it may be waiting for a dead storage node.
const RECOVERY_TURN: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 1 << 20;
/// A non-persistent topic's offsets jump by this much with each load, so that none is used twice.
const OFFSETS_PER_LOAD_BITS: u32 = 40;

pub(crate) struct Found {
    pub(super) owned: OwnedPartition,
    pub(super) loaded: Loaded,
    pub(super) post: Post,
    pub(super) names: LogNames,
    /// The ledgers that hold nothing of use.
    pub(super) garbage: Vec<LedgerId>,
}

pub(super) async fn load(shared: &Shared, key: PartitionKey, actor: Address<PartitionMsg>) -> Result<Found> {
    shared.remotes.check_known().await?;
    let (owned, topic) = OwnedPartition::acquire(shared.services.clone(), key).await?;
    let posting = Posting::read(&shared.services.cluster.homes, &topic).await?;
    let turn = shared.loads.acquire().await;
    let mut ledgers = SortedLedgers::sort(owned.links().await?);

    // All are fenced before any is read, so that the old owner can confirm nothing more.
    let mut recovery = try_join_all(ledgers.unsealed().map(|ledger| owned.recover(ledger)));
    let _turn = match timeout(RECOVERY_TURN, &mut recovery).await {
        Ok(recovered) => recovered.map(|_| turn)?,
        Err(_) => {
            drop(turn);
            (&mut recovery).await?;
            shared.loads.acquire().await
        }
    };
    drop(recovery);

    let mut loader = Loader { owned, actor, duty: posting.duty, salvage: Salvage::default() };
    let mut durable = loader.read_state(&ledgers.state).await?;
    let has_left_a_home = posting.leave_former_home(&topic, &mut durable)?;
    if !topic.name.is_persistent() {
        skip_to((loader.owned.ownership.loads % (1 << 22)) << OFFSETS_PER_LOAD_BITS, &mut durable.index);
    }
    let mut emptied = loader.read_data(&mut ledgers, &mut durable.index).await?;
    if let Some(view) = ledgers.old_view.take() {
        emptied.extend(loader.migrate_view(view, &mut durable.index).await?);
    }
    note_rewrites(&mut durable.index);

    // A home serves what is left of an older ledger, and a standby is given all of it again.
    let has_holes = posting.duty == Duty::Standby && loader.has_holes(&durable.index).await?;
    let Loader { mut owned, salvage, .. } = loader;
    let restarts = durable.state.repair.as_ref().is_some_and(|it| matches!(it.cut, Some(Cut::Restart(_))));
    let has_losses = (salvage.is_needed() || has_holes) && !restarts;
    post::cut(&owned, &topic, &mut durable).await?;
    // A copy that is promoted before it is whole has a state that is of another end than its log's.
    if has_losses || has_left_a_home || (durable.state.repair.is_some() && posting.duty != Duty::Standby) {
        salvage.finish(&mut durable);
        owned.begin_new_log().await?;
    }
    owned.note_end(durable.index.log().end()).await?;
    let catalog = &shared.services.catalog;
    let mut forgotten = None;
    if salvage.state_is_lost && posting.duty != Duty::Standby {
        let registered = catalog.registrations(key.topic).await?;
        let mut reading = salvage::forgotten(&topic, key.index, registered, &durable);
        reading.remotes = shared.remotes.names(&topic);
        forgotten = Some(reading);
    }
    let own = LogNames::own(&owned, catalog.earlier_namesakes(&topic).await?);
    let names = posting.take_up(&owned, &topic, own, has_losses, &mut durable);
    let loaded = Loaded {
        topic: Arc::new(topic),
        origin: owned.origin(&durable.index.log().origins),
        durable,
        producer_scope: names.producer_scope.clone(),
        may_be_restored: owned.ownership.unchecked,
        // An emptied ledger is the evidence of a loss or a compaction, until a new snapshot has taken that in.
        superseded: [ledgers.state, emptied].concat(),
        forgotten,
        duty: posting.duty,
        awaited: posting.awaited(),
    };
    Ok(Found { owned, loaded, post: posting.post, names, garbage: ledgers.garbage })
}

/// Makes a log hold nothing below an offset.
fn skip_to(offset: Offset, index: &mut Index) {
    let watermarks = &mut index.edit().watermarks;
    watermarks.start = watermarks.start.max(offset);
    watermarks.committed = watermarks.committed.max(offset);
}

/// A state that was lost, or is older than the chain, does not know that the log is a table, nor which tombstones
/// have expired.
fn note_rewrites(index: &mut Index) {
    let log = index.log().clone();
    let Some(last) = log.segments.iter().rfind(|segment| segment.kind != SegmentKind::Appended) else {
        return;
    };
    if log.compacted.to < last.end {
        let compacted = index.edit_compacted();
        compacted.keeps_from.get_or_insert(log.chain_start());
        compacted.expired_to = compacted.expired_to.max(last.end);
    }
}

/// A partition's ledgers by their use, each kind oldest first.
#[derive(Default)]
struct SortedLedgers {
    data: Vec<DataLedger>,
    state: Vec<LedgerId>,
    old_view: Option<Segment>,
    garbage: Vec<LedgerId>,
}

impl SortedLedgers {
    fn sort(chain: Vec<(LedgerId, ChainEntry)>) -> Self {
        let mut ledgers = Self::default();
        for (ledger, entry) in chain {
            match entry {
                ChainEntry::Data(sealed) => ledgers.data.push((ledger, sealed)),
                ChainEntry::State => ledgers.state.push(ledger),
                ChainEntry::Compacted(Some(view)) => {
                    ledgers.garbage.extend(ledgers.old_view.replace(view).map(|older| older.ledger));
                }
                ChainEntry::Rewriting(_) | ChainEntry::Compacted(None) => ledgers.garbage.push(ledger),
            }
        }
        let (data, replaced) = arrange(ledgers.data);
        Self { data, garbage: [ledgers.garbage, replaced].concat(), ..ledgers }
    }

    /// Those that the last owner may still be writing.
    fn unsealed(&self) -> impl Iterator<Item = LedgerId> + use<> {
        let data = self.data.iter().filter(|(_, sealed)| sealed.is_none()).map(|(ledger, _)| ledger);
        Vec::from_iter(data.chain(&self.state).copied()).into_iter()
    }
}

struct Loader {
    owned: OwnedPartition,
    actor: Address<PartitionMsg>,
    duty: Duty,
    salvage: Salvage,
}

/// What a scan does at entries that are lost.
#[derive(Clone, Copy)]
enum AtHole {
    Stop,
    GoOn,
}

impl Loader {
    async fn has_losses(&self, ledger: LedgerId) -> Result<bool> {
        Ok(self.owned.services.ledgers.has_losses(ledger).await?)
    }

    /// Whether any ledger of the log has lost entries.
    async fn has_holes(&self, index: &Index) -> Result<bool> {
        let holed = self.owned.services.ledgers.with_losses().await?;
        Ok(index.log().segments.iter().any(|segment| holed.contains(&segment.ledger)))
    }

    /// Reads the newest state ledger that has a whole snapshot.
    async fn read_state(&mut self, ledgers: &[LedgerId]) -> Result<Durable> {
        for ledger in ledgers.iter().rev() {
            self.salvage.state_is_lost |= self.has_losses(*ledger).await?;
            let mut replay = Replay::default();
            // A change means nothing without those before it.
            self.scan(*ledger, 0, AtHole::Stop, |entry| replay.push(&entry)).await?;
            if let Some(durable) = replay.finish() {
                return Ok(durable);
            }
        }
        Ok(Durable::default())
    }

    /// Gives the index of the last checkpoint its whole chain, and the entries that came after the checkpoint. It
    /// returns the ledgers that have lost all their entries.
    async fn read_data(&mut self, ledgers: &mut SortedLedgers, index: &mut Index) -> Result<Vec<LedgerId>> {
        if let Some((_, Some(oldest))) = ledgers.data.first() {
            // After `cluster recover`, the chain may begin later than the state says.
            skip_to(oldest.start, index);
        }
        let in_checkpoint = std::mem::take(&mut index.edit().segments);
        let checkpoint_end = index.log().end();
        let mut emptied = Vec::new();
        for (ledger, sealed) in std::mem::take(&mut ledgers.data) {
            let partial = in_checkpoint.iter().find(|segment| segment.ledger == ledger);
            if let (None, Some(whole)) = (partial, &sealed) {
                // The chain has a hole if `cluster recover` went on without the only nodes that had a ledger.
                index.edit().watermarks.committed = index.log().end().max(whole.start);
            }
            let segment = match (partial, &sealed) {
                (None, Some(whole)) if whole.end <= checkpoint_end => whole.clone(),
                (_, Some(whole)) if whole.kind != SegmentKind::Appended => {
                    self.replay_rewritten(whole, index).await?;
                    whole.clone()
                }
                _ if self.has_losses(ledger).await? => {
                    match self.replay_remains(ledger, sealed.as_ref().or(partial), index).await? {
                        // It is sealed again, with a summary of what is left.
                        Some(segment) => index.edit().segments.push_back(segment),
                        None => emptied.push(ledger),
                    }
                    continue;
                }
                _ => {
                    let known = partial.cloned().unwrap_or(Segment::empty(ledger, index.log().end()));
                    self.replay(known, index).await?
                }
            };
            match segment.entries {
                0 => ledgers.garbage.push(ledger),
                _ => index.edit().segments.push_back(Segment { sealed: sealed.is_some(), ..segment }),
            }
        }
        Ok(emptied)
    }

    /// Completes a segment's summary, and the index, from the entries that it does not cover yet.
    async fn replay(&self, mut segment: Segment, index: &mut Index) -> Result<Segment> {
        let (ledger, first) = (segment.ledger, segment.entries);
        let add = |data| {
            let entry = Entry::decode(data)?;
            let (found, due) = (entry.envelope.offset, index.log().end());
            if found < due || (found > due && !self.salvage.is_needed()) {
                let message = format!("ledger {} has offset {found} where {due} is due", ledger.0);
                return Err(Error::new(ErrorCode::DAMAGED, message));
            }
            self.add(&entry, &mut segment, index);
            Ok(())
        };
        self.scan(ledger, first, AtHole::Stop, add).await?;
        Ok(segment)
    }

    /// Completes the index from a ledger that compaction wrote, whose summary says more than its entries do.
    async fn replay_rewritten(&self, segment: &Segment, index: &mut Index) -> Result<()> {
        // It may have had the markers of earlier messages. Had those been aborted, they would have been rewritten first.
        index.edit_transactions().forget_open();
        let mut again = Segment::empty(segment.ledger, segment.start);
        let add = |data| {
            let entry = Entry::decode(data)?;
            // The ledger of an old view goes on past its segment.
            if entry.envelope.offset < segment.end {
                self.add(&entry, &mut again, index);
            }
            Ok(())
        };
        self.scan(segment.ledger, 0, AtHole::GoOn, add).await?;
        index.edit().watermarks.committed = index.log().end().max(segment.end);
        Ok(())
    }

    /// Returns the view's ledger if that is of no more use.
    async fn migrate_view(&self, view: Segment, index: &mut Index) -> Result<Option<LedgerId>> {
        let mut old = OldView::new(&view, index);
        self.scan(view.ledger, 0, AtHole::GoOn, |data| Entry::decode(data).map(|entry| old.add(&entry)))
            .await?;
        let Some(segment) = old.finish(index, self.owned.services.env.clock.now()) else {
            return Ok(Some(view.ledger));
        };
        self.owned.seal(view.ledger, None, ChainEntry::Data(Some(segment))).await?;
        Ok(None)
    }

    /// Sums up what is left of a ledger with losses, if anything is. `known` is the summary that it had.
    async fn replay_remains(
        &mut self,
        ledger: LedgerId,
        known: Option<&Segment>,
        index: &mut Index,
    ) -> Result<Option<Segment>> {
        self.salvage.note_data_loss(known);
        let mut segment = Segment::empty(ledger, index.log().end());
        let add = |data| Entry::decode(data).map(|entry| self.add(&entry, &mut segment, index));
        let entries = self.scan(ledger, 0, AtHole::GoOn, add).await?;
        index.edit().watermarks.committed = index.log().end().max(known.map_or(0, |known| known.end));
        // Lost entries keep their ids, so they count.
        Ok((segment.entries > 0).then_some(Segment { entries, ..segment }))
    }

    /// After a loss, an entry may follow a hole, and the checkpoint may cover it already.
    fn add(&self, entry: &Entry, segment: &mut Segment, index: &mut Index) {
        if segment.entries == 0 {
            segment.start = entry.envelope.offset;
        }
        segment.add(entry);
        if entry.envelope.offset >= index.log().end() {
            let region = self.duty.region_of_producers(self.owned.services.catalog.region(), &entry.envelope);
            index.add_outside_chain(&entry.envelope, region);
        }
    }

    /// Returns how many entries the ledger has.
    async fn scan(
        &self,
        ledger: LedgerId,
        mut next: EntryId,
        at_hole: AtHole,
        mut each: impl FnMut(EntryData) -> Result<()>,
    ) -> Result<u64> {
        let entries = self.owned.recover(ledger).await?;
        if entries < next {
            let message = format!("ledger {} has {entries} entries, but {next} were committed", ledger.0);
            return Err(Error::new(ErrorCode::DAMAGED, message));
        }
        while next < entries {
            let reader = self
                .actor
                .ask(|reply| PartitionMsg::Ledger(ledger, entries, reply))
                .await
                .ok_or_else(crate::moved)?;
            match (reader.read(next, READ_BYTES).await, at_hole) {
                (Err(LedgerError::Lost { .. }), AtHole::Stop) => break,
                (Err(LedgerError::Lost { until }), AtHole::GoOn) => next = until,
                (read, _) => {
                    let read = read?;
                    next += read.len() as u64;
                    read.into_iter().try_for_each(&mut each)?;
                }
            }
        }
        Ok(entries)
    }
}
