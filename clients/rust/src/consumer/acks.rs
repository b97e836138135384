//! One partition's acks and nacks, from the application's word until the broker's.

use std::collections::BTreeMap;
use std::ops::Range;

use geminga_protocol::RangeSet;
use geminga_protocol::limits::ACK_RANGES_MAX;
use geminga_protocol::messaging::Ack;

use crate::Offset;

/// Acks go out in rounds, one round at a time, so that all that is acked during one shares the next.
#[derive(Debug, Default)]
pub(super) struct AckBook {
    unsent: Round,
    /// What is on its way. It is kept until it is durable, to be sent again after a reconnection.
    sent: Option<Round>,
    /// How many rounds are durable, or were made void by a seek.
    rounds_done: u64,
    /// What this attachment may deliver although the application has acked it.
    shadowed: Round,
    /// By their delay. They are not sent again, since a reconnection brings the messages back anyway.
    nacks: BTreeMap<Option<u64>, RangeSet>,
}

#[derive(Debug, Default)]
struct Round {
    individual: RangeSet,
    cumulative: Option<Offset>,
}

impl Round {
    fn is_empty(&self) -> bool {
        self.individual.is_empty() && self.cumulative.is_none()
    }

    #[inline]
    fn add(&mut self, offset: Offset, cumulative: bool) {
        if cumulative {
            self.cumulative = self.cumulative.max(Some(offset));
        } else {
            self.individual.insert(offset..offset + 1);
        }
    }
}

impl AckBook {
    /// Notes an ack. `outdated` says that an earlier attachment delivered the message. Returns whether
    /// a round can start that could not before.
    #[inline]
    pub fn ack(&mut self, offset: Offset, cumulative: bool, outdated: bool) -> bool {
        let was_idle = self.is_settled();
        self.unsent.add(offset, cumulative);
        // A cumulative ack may cover a nacked message that is on its way again.
        if outdated || cumulative {
            self.shadowed.add(offset, cumulative);
        }
        was_idle
    }

    pub fn nack(&mut self, offset: Offset, delay_ms: Option<u64>) {
        self.nacks.entry(delay_ms).or_default().insert(offset..offset + 1);
    }

    /// Whether every ack is durable.
    pub fn is_settled(&self) -> bool {
        self.sent.is_none() && self.unsent.is_empty()
    }

    /// What [`Self::rounds_done`] reaches once the acks so far are durable.
    pub fn rounds_begun(&self) -> u64 {
        self.rounds_done + u64::from(self.sent.is_some()) + u64::from(!self.unsent.is_empty())
    }

    pub fn rounds_done(&self) -> u64 {
        self.rounds_done
    }

    /// The calls of the next round. There are none while a round is on its way.
    pub fn start_round(&mut self) -> Vec<Ack> {
        if self.sent.is_some() || self.unsent.is_empty() {
            return Vec::new();
        }
        self.sent = Some(std::mem::take(&mut self.unsent));
        self.resend()
    }

    /// The calls of the round that is on its way.
    pub fn resend(&self) -> Vec<Ack> {
        let Some(round) = &self.sent else { return Vec::new() };
        let ranges: Vec<_> = round.individual.iter().collect();
        let individual = ranges.chunks(ACK_RANGES_MAX).map(|ranges| Ack::Individual(ranges.to_vec()));
        round.cumulative.map(Ack::Cumulative).into_iter().chain(individual).collect()
    }

    /// Notes that every call of the round was answered.
    pub fn finish_round(&mut self) {
        self.rounds_done += u64::from(self.sent.take().is_some());
    }

    pub fn next_nack(&mut self) -> Option<(Vec<Range<Offset>>, Option<u64>)> {
        let mut first = self.nacks.first_entry()?;
        let (ranges, delay_ms) = (first.get_mut().take(ACK_RANGES_MAX), *first.key());
        if first.get().is_empty() {
            first.remove();
        }
        Some((ranges, delay_ms))
    }

    /// Notes that the broker will deliver again all that it does not know to be acked.
    pub fn rewind(&mut self) {
        self.nacks.clear();
        self.shadowed = Round::default();
        for round in self.sent.iter().chain([&self.unsent]) {
            self.shadowed.cumulative = self.shadowed.cumulative.max(round.cumulative);
            round.individual.iter().for_each(|range| self.shadowed.individual.insert(range));
        }
    }

    /// Whether a delivered message is to be kept from the application, which has acked it.
    pub fn is_shadowed(&self, offset: Offset, out_of_order: bool) -> bool {
        self.shadowed.individual.contains(offset)
            || (!out_of_order && Some(offset) <= self.shadowed.cumulative)
    }

    /// No offset from this one on is shadowed.
    pub fn shadow_end(&self) -> Offset {
        self.shadowed.individual.end().max(self.shadowed.cumulative.map_or(0, |last| last + 1))
    }

    /// Drops everything, since sending it after a seek would undo the seek.
    pub fn void(&mut self) {
        *self = Self { rounds_done: self.rounds_begun(), ..Self::default() };
    }
}
