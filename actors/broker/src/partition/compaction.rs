//! Compaction: a new ledger that holds the latest message of each key, under the offsets that they had.
//!
//! A round reads the log past the present view to learn the latest offsets, then copies what survives from
//! the view and that stretch of log. Only the stretch's keys are held in memory, and they bound its length.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::Topic;
use geminga_entry::Entry;
use geminga_ledger::{LedgerEvent, LedgerId, OpenLedger};
use geminga_protocol::{Error, Offset, Result};
use geminga_runtime::{Reply, watch};

use super::store::Store;
use super::{Cx, Partition, PartitionMsg, retention};
use crate::PartitionHandle;
use crate::cluster::records::Link;
use crate::log::{Read, Segment};

/// How much memory one round's keys may take.
const KEYS_BYTES_MAX: usize = 32 << 20;
/// What a key costs apart from its bytes.
const KEY_OVERHEAD_BYTES: usize = 96;
const READ_BYTES: usize = 1 << 20;

pub(crate) type Progress = watch::Sender<Result<u64>>;

#[derive(Default)]
pub(super) struct Compaction {
    running: bool,
    /// The ledger that the running round writes.
    ledger: Option<LedgerId>,
    /// Each caller, and the offset that it wants compacted to.
    waiters: Vec<(Offset, Reply<Result<()>>)>,
}

impl Compaction {
    pub fn is_running(&self) -> bool {
        self.running
    }
}

impl Partition {
    pub(super) fn compact(&mut self, reply: Reply<Result<()>>, cx: &mut Cx) {
        if !self.persistent {
            return drop(reply.send(Err(Error::invalid("a non-persistent topic has nothing to compact"))));
        }
        self.compaction.waiters.push((self.log.range().end, reply));
        self.compact_if_due(cx);
    }

    pub(super) fn compact_if_due(&mut self, cx: &mut Cx) {
        let (unread_from, time) = (self.unread_from(), self.shared.env.clock.time());
        let index = self.log.index.read();
        let stretch = index.compacted.as_ref().map_or(0, |view| view.end)..index.marks.end;
        let done =
            self.compaction.waiters.extract_if(.., |(end, reply)| *end <= stretch.start || reply.is_closed());
        done.for_each(|(_, reply)| drop(reply.send(Ok(()))));
        let policies = &self.topic.policies;
        let is_old = |oldest: &Segment| {
            oldest.sealed && time.age(oldest.first_append) >= Duration::from_millis(policies.ledger_age_ms)
        };
        let over = policies.compaction_bytes.get().is_some_and(|max| {
            index.bytes_from(stretch.start) > max || index.segment_at(stretch.start).is_some_and(is_old)
        });
        // A view whose updates had expired would bring old values and deleted keys back.
        let expiring = index.compacted.is_some()
            && !policies.compacted_expires
            && retention::start(&index, policies, unread_from, &time) > stretch.start;
        if (over || expiring || !self.compaction.waiters.is_empty())
            && !std::mem::replace(&mut self.compaction.running, true)
        {
            let round = round(self.handle.clone(), self.store.clone(), self.topic.clone(), stretch);
            cx.run(async { PartitionMsg::Compacted(round.await) });
        }
    }

    pub(super) fn write_compacted(
        &mut self,
        open: OpenLedger,
        progress: Progress,
        cx: &mut Cx,
    ) -> geminga_ledger::LedgerHandle {
        self.compaction.ledger = Some(open.id());
        let on_event = move |event| match event {
            LedgerEvent::Committed(entries) => drop(progress.send_replace(Ok(entries))),
            LedgerEvent::Failed(error) => drop(progress.send_replace(Err(error.into()))),
        };
        self.ledgers.writer(open, on_event, cx)
    }

    pub(super) fn compacted(&mut self, result: Result<Segment>, cx: &mut Cx) {
        self.compaction.running = false;
        let written = self.compaction.ledger.take();
        match result {
            Ok(view) => {
                self.ledgers.closed(view.ledger);
                let older = self.log.index.write().compacted.replace(view);
                self.delete_ledgers(older.map(|older| older.ledger).into_iter().collect(), cx);
                self.compact_if_due(cx);
            }
            Err(error) => {
                tracing::warn!("{:?} could not be compacted: {error}", cx.address());
                self.delete_ledgers(written.into_iter().collect(), cx);
                self.compaction.waiters.drain(..).for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
            }
        }
    }
}

/// A message's offset, and the id of its chunks if it has any.
type Winner = (Offset, Option<u64>);

/// The rule: which messages survive.
#[derive(Default)]
struct Latest {
    /// For each key, its last message, unless that is a tombstone.
    keys: BTreeMap<Box<[u8]>, Option<Winner>>,
    bytes: usize,
    /// The chunked messages that are whole. The chunks of any other may yet be completed, and stay.
    whole: BTreeSet<u64>,
}

impl Latest {
    /// Takes in an entry. One that is in the view already can supersede nothing.
    fn note(&mut self, entry: &Entry, in_view: bool) {
        let chunk = entry.envelope.chunk;
        self.whole.extend(chunk.filter(|chunk| chunk.is_last()).map(|chunk| chunk.message));
        if in_view || chunk.is_some_and(|chunk| !chunk.is_last()) {
            return;
        }
        for message in entry.keys().unwrap_or_default() {
            let Some(key) = message.key else { continue };
            let latest = (!message.tombstone).then_some((message.offset, chunk.map(|chunk| chunk.message)));
            if self.keys.insert(key[..].into(), latest).is_none() {
                self.bytes += key.len() + KEY_OVERHEAD_BYTES;
            }
        }
    }

    /// What is left of an entry. Messages with no key stay, and so does a batch that cannot be opened.
    fn survivors(&self, entry: &Entry) -> Result<Option<Entry>> {
        let chunked = entry.envelope.chunk.map(|chunk| chunk.message);
        let (Ok(messages), true) = (entry.keys(), chunked.is_none_or(|id| self.whole.contains(&id))) else {
            return Ok(Some(entry.clone()));
        };
        let survives = |message: &&geminga_entry::MessageKey| {
            let is_this = |(offset, id): Winner| offset == message.offset || (id.is_some() && id == chunked);
            message
                .key
                .as_ref()
                .and_then(|key| self.keys.get(&key[..]))
                .is_none_or(|latest| latest.is_some_and(is_this))
        };
        entry.keeping(&messages.iter().filter(survives).map(|message| message.offset).collect::<Vec<_>>())
    }
}

async fn round(
    partition: PartitionHandle,
    store: Store,
    topic: Arc<Topic>,
    stretch: Range<Offset>,
) -> Result<Segment> {
    let read = async |from| {
        let read = Read { from, bytes_max: READ_BYTES, compacted: Some(Offset::MAX) };
        partition.0.log.read(read, &store.shared.budget.reads).await
    };
    let (mut latest, mut end) = (Latest::default(), 0);
    while end < stretch.end && latest.bytes < KEYS_BYTES_MAX {
        let page = read(end).await?;
        page.entries.iter().for_each(|entry| latest.note(entry, entry.envelope.offset < stretch.start));
        end = page.span.end;
    }

    let open = store.create(&topic, Link::Compacted(None)).await?;
    let mut view = Segment::empty(open.id(), 0);
    let (progress, mut committed) = watch::channel(Ok(0));
    let ledger = partition.0.address.ask(|reply| PartitionMsg::WriteCompacted(open, progress, reply));
    let ledger = ledger.await.ok_or_else(crate::moved)?;
    let mut next = 0;
    while next < end {
        let page = read(next).await?;
        let mut survivors = Vec::new();
        for entry in page.entries.iter().filter(|entry| entry.envelope.offset < end) {
            survivors.extend(
                latest.survivors(entry)?.inspect(|entry| view.add(entry)).map(|entry| entry.encode()),
            );
        }
        ledger.append(survivors);
        let settled =
            |progress: &Result<u64>| !progress.as_ref().is_ok_and(|entries| *entries < view.entries);
        committed.wait_for(settled).await.map_err(|_| crate::moved())??;
        next = page.span.end;
    }
    view.end = end;
    store.seal(view.ledger, Some(ledger), Link::Compacted(Some(view.clone()))).await?;
    Ok(view)
}
