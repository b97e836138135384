//! Loading: claim the partition, recover its ledgers, read its state, and replay what came after.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_ledger::{EntryData, EntryId, LedgerError, LedgerId};
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::Address;
use tokio::time::timeout;

use super::PartitionMsg;
use super::refresh::Reading;
use super::salvage::{self, Salvage};
use super::store::Store;
use crate::api::Shared;
use crate::cluster::records::{Link, PartitionKey};
use crate::log::{Checkpoint, Index, Marks, Segment};
use crate::state::format::Decoder;
use crate::state::{Change, State};

/// A recovery that takes longer gives up its turn, since it may be waiting for a dead storage node.
const RECOVERY_TURN: Duration = Duration::from_millis(200);
const READ_BYTES: usize = 1 << 20;
/// A non-persistent topic's offsets jump by this much with each load, so that none is used twice.
const OFFSETS_PER_LOAD_BITS: u32 = 40;

pub(crate) struct Loaded {
    pub(super) store: Store,
    pub(super) topic: Topic,
    pub(super) earlier_namesakes: u64,
    pub(super) state: State,
    pub(super) index: Index,
    /// The ledgers that are of no use once a new state ledger has a snapshot: the older ones, and those that hold
    /// nothing but the evidence of a loss.
    pub(super) superseded: Vec<LedgerId>,
    /// Ledgers that hold nothing of use.
    pub(super) garbage: Vec<LedgerId>,
    /// The subscriptions to add, if state was lost.
    pub(super) forgotten: Option<Reading>,
}

pub(super) async fn load(
    shared: Arc<Shared>,
    key: PartitionKey,
    actor: Address<PartitionMsg>,
) -> Result<Loaded> {
    shared.followers.check_known().await?;
    let (store, topic) = Store::claim(shared.clone(), key).await?;
    let turn = shared.loads.acquire().await;
    let mut loader = Loader { store, actor, salvage: Salvage::default() };
    let links = loader.store.links().await?;
    let (mut data, mut state_ledgers, mut garbage, mut compacted) =
        (Vec::new(), Vec::new(), Vec::new(), None);
    for (ledger, link) in links {
        match link {
            Link::Data(sealed) => data.push((ledger, sealed)),
            Link::State => state_ledgers.push(ledger),
            Link::Compacted(Some(view)) => garbage.extend(compacted.replace(view).map(|older| older.ledger)),
            Link::Compacted(None) => garbage.push(ledger),
        }
    }
    // All are fenced before any is read, so that the old owner can confirm nothing more.
    let unsealed = data.iter().filter(|(_, sealed)| sealed.is_none()).map(|(ledger, _)| ledger);
    let mut recovery =
        try_join_all(unsealed.chain(&state_ledgers).map(|ledger| loader.store.recover(*ledger)));
    let _turn = match timeout(RECOVERY_TURN, &mut recovery).await {
        Ok(recovered) => recovered.map(|_| turn)?,
        Err(_) => {
            drop(turn);
            (&mut recovery).await?;
            shared.loads.acquire().await
        }
    };
    drop(recovery);

    let (mut state, mut checkpoint) = loader.read_state(&state_ledgers).await?;
    if !topic.name.is_persistent() {
        let start = (loader.store.ownership.loads % (1 << 22)) << OFFSETS_PER_LOAD_BITS;
        (checkpoint.marks.start, checkpoint.marks.end) = (start, start);
    }
    if let Some((_, Some(oldest))) = data.first() {
        // After `cluster recover`, the chain may begin later than the state says.
        checkpoint.marks.start = checkpoint.marks.start.max(oldest.start);
        checkpoint.marks.end = checkpoint.marks.end.max(oldest.start);
    }
    let mut index = Index { marks: checkpoint.marks, segments: VecDeque::new(), compacted };
    let checkpoint_end = index.marks.end;
    let mut superseded = state_ledgers;
    for (ledger, sealed) in data {
        let partial = checkpoint.unsealed.iter().find(|segment| segment.ledger == ledger);
        if let (None, Some(whole)) = (partial, &sealed) {
            // The chain has a hole if `cluster recover` went on without the only nodes that had a ledger.
            index.marks.end = index.marks.end.max(whole.start);
        }
        let segment = match (partial, &sealed) {
            (None, Some(whole)) if whole.end <= checkpoint_end => whole.clone(),
            _ if loader.has_losses(ledger).await? => {
                let left =
                    loader.replay_remains(ledger, sealed.as_ref().or(partial), &mut index.marks).await?;
                match left {
                    // It is sealed again, with a summary of what is left.
                    Some(segment) => index.segments.push_back(segment),
                    None => superseded.push(ledger),
                }
                continue;
            }
            _ => {
                loader
                    .replay(
                        partial.cloned().unwrap_or(Segment::empty(ledger, index.marks.end)),
                        &mut index.marks,
                    )
                    .await?
            }
        };
        match segment.entries {
            0 => garbage.push(ledger),
            _ => index.segments.push_back(Segment { sealed: sealed.is_some(), ..segment }),
        }
    }
    let Loader { mut store, salvage, .. } = loader;
    if salvage.is_needed() {
        salvage.finish(&mut index, &mut state);
        store.begin_new_log().await?;
    }
    let mut forgotten = None;
    if salvage.state_is_lost {
        let registered = shared.catalog.registrations(key.topic).await?;
        forgotten = Some(salvage::forgotten(&topic, key.index, registered, &state, index.earliest()));
    }
    let earlier_namesakes = shared.catalog.earlier_namesakes(&topic).await?;
    Ok(Loaded { store, topic, earlier_namesakes, state, index, superseded, garbage, forgotten })
}

struct Loader {
    store: Store,
    actor: Address<PartitionMsg>,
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
        Ok(self.store.shared.ledgers.has_losses(ledger).await?)
    }

    /// Reads the newest state ledger that has a whole snapshot.
    async fn read_state(&mut self, ledgers: &[LedgerId]) -> Result<(State, Checkpoint)> {
        for ledger in ledgers.iter().rev() {
            self.salvage.state_is_lost |= self.has_losses(*ledger).await?;
            let (mut decoder, mut found) = (Decoder::default(), None::<(State, Checkpoint)>);
            let apply = |data: EntryData| {
                for change in decoder.push(&data)? {
                    let (state, checkpoint) = found.get_or_insert_default();
                    state.apply(&change);
                    match change {
                        Change::Checkpoint(newer) => *checkpoint = *newer,
                        Change::ProducerRetired(name) => drop(checkpoint.marks.producers.remove(&name)),
                        Change::Start(start) => checkpoint.marks.start = start,
                        _ => {}
                    }
                }
                Ok(())
            };
            // A change means nothing without those before it.
            self.scan(*ledger, 0, AtHole::Stop, apply).await?;
            if let Some(found) = found {
                return Ok(found);
            }
        }
        Ok(Default::default())
    }

    /// Completes a segment's summary, and the marks, from the entries that it does not cover yet.
    async fn replay(&self, mut segment: Segment, marks: &mut Marks) -> Result<Segment> {
        let (ledger, first) = (segment.ledger, segment.entries);
        let add = |data| {
            let entry = Entry::decode(data)?;
            let (found, due) = (entry.envelope.offset, marks.end);
            if found < due || (found > due && !self.salvage.is_needed()) {
                let message = format!("ledger {} has offset {found} where {due} is due", ledger.0);
                return Err(Error::new(ErrorCode::DAMAGED, message));
            }
            self.add(&entry, &mut segment, marks);
            Ok(())
        };
        self.scan(ledger, first, AtHole::Stop, add).await?;
        Ok(segment)
    }

    /// Sums up what is left of a ledger with losses, if anything is. `known` is the summary that it had.
    async fn replay_remains(
        &mut self,
        ledger: LedgerId,
        known: Option<&Segment>,
        marks: &mut Marks,
    ) -> Result<Option<Segment>> {
        self.salvage.note_data_loss(known);
        let mut segment = Segment::empty(ledger, marks.end);
        let add = |data| Entry::decode(data).map(|entry| self.add(&entry, &mut segment, marks));
        let entries = self.scan(ledger, 0, AtHole::GoOn, add).await?;
        marks.end = marks.end.max(known.map_or(0, |known| known.end));
        // Lost entries keep their ids, so they count.
        Ok((segment.entries > 0).then_some(Segment { entries, ..segment }))
    }

    /// After a loss, an entry may follow a hole, and the marks may cover it already.
    fn add(&self, entry: &Entry, segment: &mut Segment, marks: &mut Marks) {
        if segment.entries == 0 {
            segment.start = entry.envelope.offset;
        }
        segment.add(entry);
        if entry.envelope.offset >= marks.end {
            marks.add(&entry.envelope, self.store.shared.catalog.region());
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
        let entries = self.store.recover(ledger).await?;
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
