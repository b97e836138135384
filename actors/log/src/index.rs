//! What a partition's committed entries amount to, as its one writer keeps it.

use std::sync::Arc;
use std::time::Duration;

use geminga_entry::{Entry, Envelope};
use geminga_protocol::{Offset, Region, Timestamp};
use geminga_runtime::Time;

use crate::{
    Arrivals, ChunkSpans, Compacted, Delays, Frontier, IdSet, OffsetSet, ProducerStates, Segment, Snapshot,
    Transactions, Watermarks,
};

/// How many origins' deletions are remembered beyond the origins that the log knows. Those others have not arrived
/// yet, or have been forgotten.
const UNKNOWN_ORIGINS_DELETIONS_MAX: usize = 64;
/// How many runs of one origin's deleted ids are remembered, and so can be told to other regions.
pub const DELETED_RUNS_MAX: usize = 4096;

/// An [`Index`] at one moment, less the segments that the metadata store describes. A state ledger holds it, so that
/// loading need not read the entries before it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub watermarks: Watermarks,
    pub last_append: Timestamp,
    /// How far [`Snapshot::latest_write`] lies ahead of that.
    pub lead_ms: u64,
    pub compacted: Compacted,
    pub origins: Frontier,
    pub deleted: IdSet,
    pub producers: ProducerStates,
    pub delays: Delays,
    pub out_of_order: OffsetSet,
    pub chunk_spans: ChunkSpans,
    pub transactions: Transactions,
    pub arrivals: Arrivals,
    pub unsealed: Vec<Segment>,
}

/// The [`Snapshot`] that readers are given, and what only the writer needs.
#[derive(Debug, Default)]
pub struct Index {
    log: Arc<Snapshot>,
    pub producers: ProducerStates,
    pub arrivals: Arrivals,
    /// When to look again at each offset of [`Snapshot::delayed`].
    delays: Delays,
}

impl From<Checkpoint> for Index {
    /// Its chain has only the segments that were unsealed.
    fn from(checkpoint: Checkpoint) -> Self {
        let log = Snapshot {
            watermarks: checkpoint.watermarks,
            last_append: checkpoint.last_append,
            origins: Arc::new(checkpoint.origins),
            deleted: Arc::new(checkpoint.deleted),
            segments: checkpoint.unsealed.into_iter().collect(),
            latest_write: checkpoint.last_append + Duration::from_millis(checkpoint.lead_ms),
            compacted: Arc::new(checkpoint.compacted),
            is_compacted_in_place: false,
            delayed: checkpoint.delays.waiting().into(),
            out_of_order: (&checkpoint.out_of_order).into(),
            chunk_spans: Arc::new(checkpoint.chunk_spans),
            transactions: Arc::new(checkpoint.transactions),
            confirmed_to: None,
        };
        Self {
            log: Arc::new(log),
            producers: checkpoint.producers,
            arrivals: checkpoint.arrivals,
            delays: checkpoint.delays,
        }
    }
}

impl Index {
    /// The log as it is now. While a clone of it is held, any change to the index makes this another `Arc`.
    pub fn log(&self) -> &Arc<Snapshot> {
        &self.log
    }

    /// For changes that do not follow from an entry, such as retention's.
    pub fn edit(&mut self) -> &mut Snapshot {
        Arc::make_mut(&mut self.log)
    }

    pub fn edit_compacted(&mut self) -> &mut Compacted {
        Arc::make_mut(&mut self.edit().compacted)
    }

    pub fn edit_transactions(&mut self) -> &mut Transactions {
        Arc::make_mut(&mut self.edit().transactions)
    }

    pub fn delays(&self) -> &Delays {
        &self.delays
    }

    /// Takes in the next entry that is committed in `region`. It belongs to the last segment, if the topic has any.
    pub fn add(&mut self, entry: &Entry, region: &Region) {
        if let Some(segment) = self.edit().segments.back_mut() {
            segment.add(entry);
        }
        self.add_outside_chain(&entry.envelope, region);
    }

    /// Like [`Self::add`], for a caller that sums the entry's segment up itself.
    pub fn add_outside_chain(&mut self, envelope: &Envelope, region: &Region) {
        self.producers.add(envelope, region);
        if !envelope.is_from_a_producer(region) {
            self.arrivals.add(envelope);
        }
        let log = Arc::make_mut(&mut self.log);
        log.watermarks.committed = envelope.end();
        log.last_append = envelope.append_time;
        log.latest_write = log.latest_write.max(envelope.write_time());
        if !envelope.overruled.is_empty() {
            let overruled = envelope.overruled.iter().map(|index| envelope.offset + u64::from(*index));
            Arc::make_mut(&mut log.compacted)
                .supersede(&overruled.map(|offset| offset..offset + 1).collect());
        }
        Arc::make_mut(&mut log.origins).insert(envelope.origin.clone(), envelope.origin_end());
        if envelope.transaction.is_some() || envelope.is_emptied() {
            Arc::make_mut(&mut log.transactions).add(envelope);
        }
        if log.watermarks.deleted_to >= envelope.offset {
            let first_kept = log.deleted.first_absent(&envelope.origin, envelope.origin_sequence);
            let deleted = (first_kept - envelope.origin_sequence).min(envelope.count.into());
            delete_to(&mut log.watermarks, envelope.offset + deleted);
        }

        let offsets = OffsetSet::from(envelope.offset..envelope.end());
        if envelope.chunk.is_some() || envelope.deliver_at.is_some() {
            log.out_of_order.insert(&offsets);
        }
        if let Some(chunk) = envelope.chunk {
            // A subscription has to see a message's chunks in order, so it keeps delayed ones itself.
            Arc::make_mut(&mut log.chunk_spans).add(chunk, envelope.offset);
        } else if let Some(due) = envelope.deliver_at.filter(|due| *due > envelope.append_time) {
            self.delays.insert(&offsets, Delays::page_for(due, envelope.append_time));
            log.delayed.insert(&offsets);
        }
    }

    /// Takes the delayed messages that may be due, for subscriptions to judge one by one.
    pub fn open_delays(&mut self, time: &Time) -> OffsetSet {
        let opened = self.delays.open_at(time);
        if !opened.is_empty() {
            let log = self.edit();
            log.delayed.remove(&opened);
            // A checkpoint may have taken them out, if they had no subscription then.
            log.out_of_order.insert(&opened);
        }
        opened
    }

    /// The deleted ids that would be forgotten to make room for these.
    pub fn crowded_out_by(&self, ids: &IdSet) -> IdSet {
        let mut all = IdSet::clone(&self.log.deleted);
        all |= ids;
        let mut kept = all.clone();
        kept.keep_latest_runs(DELETED_RUNS_MAX);
        all -= &kept;
        all
    }

    /// Deletes what is below an offset, and the first ledgers as far as `ids` and earlier deletions cover them whole.
    /// It says whether any of the ids is new.
    pub fn delete(&mut self, below: Offset, ids: &IdSet) -> bool {
        let log = self.edit();
        let mut deleted = IdSet::clone(&log.deleted);
        deleted |= ids;
        deleted.keep_latest_runs(DELETED_RUNS_MAX);
        deleted.shrink();
        let has_new_ids = deleted != *log.deleted;
        log.deleted = Arc::new(deleted);
        delete_to(&mut log.watermarks, below);
        let earliest = log.earliest();
        let is_gone = |segment: &&Segment| segment.end <= earliest || segment.is_within(&log.deleted);
        let gone_to = log.segments.iter().take_while(is_gone).last().map_or(0, |segment| segment.end);
        delete_to(&mut log.watermarks, gone_to.max(earliest));
        has_new_ids
    }

    /// Drops the segments from an offset on, which must be where one begins, and returns them. The rest of the index may
    /// still speak of their entries, until [`Self::adopt`].
    pub fn cut(&mut self, end: Offset) -> Vec<Segment> {
        let log = self.edit();
        let (kept, dropped): (Vec<_>, _) = log.segments.iter().cloned().partition(|it| it.start < end);
        log.segments = kept.into_iter().collect();
        let Watermarks { start, deleted_to, committed } = log.watermarks;
        log.watermarks = Watermarks {
            start: start.min(end),
            deleted_to: deleted_to.min(end),
            committed: committed.min(end),
        };
        Arc::make_mut(&mut log.transactions).cut(end);
        dropped
    }

    /// Takes what the entries amount to from a copy of the same log that ends at the same offset. It keeps what depends
    /// on its own ledgers: the chain, what compaction has found, and which of their messages are aborted.
    pub fn adopt(&mut self, checkpoint: Checkpoint) {
        assert_eq!(checkpoint.watermarks.committed, self.log.end(), "a checkpoint is of another end");
        let own = std::mem::replace(self, checkpoint.into()).log;
        let log = self.edit();
        log.watermarks = own.watermarks;
        log.segments = own.segments.clone();
        // The tombstones that have expired there may never have come here.
        let expired_to = log.compacted.expired_to.max(own.compacted.expired_to);
        log.compacted = Arc::new(Compacted { expired_to, ..Compacted::clone(&own.compacted) });
        log.is_compacted_in_place = own.is_compacted_in_place;
        log.transactions = own.transactions.clone();
        log.confirmed_to = own.confirmed_to;
    }

    /// Forgets what is of no more use, and copies the rest. Which messages were chunks or delayed is remembered from
    /// `out_of_order_from` on.
    pub fn checkpoint(&mut self, out_of_order_from: Offset, time: &Time) -> Checkpoint {
        let in_transactions = self.log.transactions.open().values().filter_map(|open| open.kafka_producer);
        self.producers.forget_silent(&in_transactions.collect(), time);
        let log = Arc::make_mut(&mut self.log);
        let start = log.start();
        if log.deleted.iter().count() > log.origins.len() + UNKNOWN_ORIGINS_DELETIONS_MAX {
            log.deleted = Arc::new(log.deleted.of_origins(log.origins.keys()));
        }
        self.delays.trim(start);
        self.delays.shrink();
        log.delayed.remove_below(start);
        let (earliest, chain_start) = (log.earliest(), log.chain_start());
        Arc::make_mut(&mut log.chunk_spans).trim(earliest);
        Arc::make_mut(&mut log.compacted).trim(chain_start);
        Arc::make_mut(&mut log.transactions).trim(chain_start);
        log.out_of_order.remove_below(out_of_order_from);
        let mut out_of_order = log.out_of_order.to_set();
        out_of_order.shrink();
        Checkpoint {
            watermarks: log.watermarks,
            last_append: log.last_append,
            lead_ms: log.latest_write.0.saturating_sub(log.last_append.0),
            compacted: Compacted::clone(&log.compacted),
            origins: Frontier::clone(&log.origins),
            deleted: IdSet::clone(&log.deleted),
            producers: self.producers.clone(),
            delays: self.delays.clone(),
            out_of_order,
            chunk_spans: ChunkSpans::clone(&log.chunk_spans),
            transactions: Transactions::clone(&log.transactions),
            arrivals: self.arrivals.clone(),
            unsealed: log.segments.iter().filter(|segment| !segment.sealed).cloned().collect(),
        }
    }
}

fn delete_to(watermarks: &mut Watermarks, offset: Offset) {
    watermarks.deleted_to = watermarks.deleted_to.max(offset.min(watermarks.committed));
    watermarks.start = watermarks.start.max(watermarks.deleted_to);
}
