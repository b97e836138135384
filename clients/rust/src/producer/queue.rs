//! What a producer's partitions share: the memory bound, the turn of round-robin, and failures to report.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use geminga_protocol::messaging::Receipt;
use tokio::sync::Notify;

use super::batcher::{Ambient, Batcher, Parcel, Ticket};
use super::outcome::{Confirmation, Told};
use crate::{Error, ErrorCode, Result, SendError};

/// A task that only sends lets the others run after this many bytes.
const BREATH_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Queue {
    pub lanes: Vec<Lane>,
    /// How many batches have begun and not ended.
    pub batches: usize,
    memory_bytes: usize,
    memory_bytes_max: usize,
    since_breath_bytes: usize,
    /// The partition whose turn it is.
    turn: usize,
    pub confirmed: u64,
    pub duplicates: u64,
    /// The worst failure since the last flush.
    pub failure: Option<SendError>,
    pub closing: bool,
    /// Why the producer can never send again.
    pub ended: Option<Error>,
}

/// One partition.
#[derive(Debug)]
pub(super) struct Lane {
    pub batcher: Batcher,
    /// Wakes the partition's sender.
    pub wake: Arc<Notify>,
    /// How many batches have ended.
    pub settled: u64,
    pub last_sequence: Option<u64>,
    pub epoch: Option<u64>,
    pub running: bool,
    stopped: Option<(Error, Told)>,
}

impl Lane {
    pub fn new(batcher: Batcher, last_sequence: Option<u64>, epoch: Option<u64>) -> Self {
        Self { batcher, wake: Arc::default(), settled: 0, last_sequence, epoch, running: true, stopped: None }
    }

    fn only_lingers(&self) -> bool {
        self.settled + u64::from(self.batcher.has_open_batch()) == self.batcher.begun
    }
}

pub(super) enum Admitted {
    Queued(Confirmation),
    /// Try again after the runtime's other tasks have had a turn.
    Breathe,
    /// Try again once there is room.
    Full,
}

impl Queue {
    pub fn new(memory_bytes_max: usize, turn: usize) -> Self {
        Self {
            lanes: Vec::new(),
            batches: 0,
            memory_bytes: 0,
            memory_bytes_max,
            since_breath_bytes: 0,
            turn,
            confirmed: 0,
            duplicates: 0,
            failure: None,
            closing: false,
            ended: None,
        }
    }

    /// Any room admits any message, so that a large one is neither refused nor starved by small ones.
    #[inline]
    pub fn make_room(&mut self) -> bool {
        let has_room = self.memory_bytes < self.memory_bytes_max;
        // If lingering batches are all that holds the memory, nothing else will free it.
        if !has_room && self.lanes.iter().all(Lane::only_lingers) {
            self.seal_all();
        }
        has_room
    }

    /// Queues a message for a partition that exists, or for the one whose turn it is.
    #[inline]
    pub fn admit(
        &mut self,
        partition: Option<u32>,
        parcel: &Parcel<'_>,
        ambient: &impl Ambient,
    ) -> Result<Admitted> {
        if let Some(error) = &self.ended {
            return Err(error.clone());
        }
        if !self.make_room() {
            return Ok(Admitted::Full);
        }
        if self.since_breath_bytes >= BREATH_BYTES {
            self.since_breath_bytes = 0;
            return Ok(Admitted::Breathe);
        }
        let index = partition.map_or_else(|| self.take_turn(), |partition| partition as usize);
        let lane = &mut self.lanes[index];
        if let Some((error, told)) = lane.stopped.take()
            && !told.load(Ordering::Relaxed)
        {
            return Err(Error::new(
                error.code(),
                format!("an earlier message to partition {index} failed: {error}"),
            ));
        }
        let begun = lane.batcher.begun;
        let pushed = lane.batcher.push(parcel, ambient)?;
        if pushed.news {
            self.batches += (lane.batcher.begun - begun) as usize;
            lane.wake.notify_one();
        }
        self.memory_bytes += pushed.memory_bytes;
        self.since_breath_bytes += parcel.draft.bytes_max();
        Ok(Admitted::Queued(pushed.confirmation))
    }

    #[inline]
    fn take_turn(&mut self) -> usize {
        if !self.lanes[self.turn].batcher.has_open_batch() {
            self.turn = (self.turn + 1) % self.lanes.len();
        }
        self.turn
    }

    /// Makes every open batch go without lingering.
    pub fn seal_all(&mut self) {
        for lane in &mut self.lanes {
            if lane.batcher.seal() {
                lane.wake.notify_one();
            }
        }
    }

    pub fn confirm(&mut self, partition: u32, ticket: Ticket, receipt: Receipt) {
        let lane = &mut self.lanes[partition as usize];
        lane.settled += 1;
        self.batches -= 1;
        self.memory_bytes -= ticket.memory_bytes;
        self.confirmed += u64::from(ticket.messages);
        self.duplicates += u64::from(match receipt {
            Receipt::Duplicate => ticket.messages,
            Receipt::Stored { duplicates, .. } => duplicates.min(ticket.messages),
            _ => 0,
        });
        if let Some(slot) = ticket.slot {
            if receipt != Receipt::Accepted {
                lane.last_sequence = lane.last_sequence.max(Some(ticket.last_sequence));
            }
            slot.fill(Ok(receipt));
        }
    }

    /// Ends the batches that `failed`, and every one queued behind them.
    pub fn fail(&mut self, partition: u32, mut failed: Vec<(Ticket, SendError)>, error: &Error) {
        let lane = &mut self.lanes[partition as usize];
        failed.extend(lane.batcher.drain().map(|ticket| (ticket, SendError::Refused(error.clone()))));
        let told = Told::default();
        for (ticket, outcome) in failed {
            lane.settled += 1;
            self.batches -= 1;
            self.memory_bytes -= ticket.memory_bytes;
            let Some(slot) = ticket.slot else { continue };
            if matches!(
                (&self.failure, &outcome),
                (None, _) | (Some(SendError::Refused(_)), SendError::Unknown(_))
            ) {
                self.failure = Some(outcome.clone());
            }
            lane.stopped = Some((error.clone(), told.clone()));
            slot.fill(Err((outcome, told.clone())));
        }
    }

    /// Ends a batch whose transaction can no longer commit. That is no failure of the producer, which goes on.
    pub fn void(&mut self, partition: u32, ticket: Ticket) {
        self.lanes[partition as usize].settled += 1;
        self.batches -= 1;
        self.memory_bytes -= ticket.memory_bytes;
        if let Some(slot) = ticket.slot {
            let error = Error::new(ErrorCode::NOT_OPEN, "the transaction was aborted, or has timed out");
            slot.fill(Err((SendError::Refused(error), Told::default())));
        }
    }

    /// Hands over the worst failure since the last call. Every partition then takes messages again.
    pub fn report(&mut self) -> Result<(), SendError> {
        let Some(failure) = self.failure.take() else { return Ok(()) };
        self.lanes.iter_mut().for_each(|lane| lane.stopped = None);
        Err(failure)
    }

    pub fn close(&mut self) {
        self.closing = true;
        self.seal_all();
        self.lanes.iter().for_each(|lane| lane.wake.notify_one());
    }

    pub fn end(&mut self, error: Error) {
        self.ended.get_or_insert(error);
        self.close();
    }
}
