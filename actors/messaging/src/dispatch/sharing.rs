//! How a share group differs from a Shared subscription.
//!
//! Its members pull. Each has credit only during an **acquisition**, so a message is locked when it is handed over and
//! never waits in an outbox. A lock is an ack time-out that only its renewal extends. A message that has come back
//! as often as the group allows is **archived**: done, in every region, though no member has accepted it.
//! So its last delivery is an acquisition by itself. Otherwise a message that makes its member hang would take along all
//! that were fetched with it.

use std::ops::Range;
use std::time::Duration;

use geminga_catalog::GroupConfigs;
use geminga_log::{OffsetSet, SharedOffsets};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Error, ErrorCode, Offset, Result, Timestamp};

use super::{ConsumerId, Dispatched, Dispatcher, detached};
use crate::state::{Cursor, CursorChange};

/// A group's configs, which each acquisition brings up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareRules {
    pub lock_time: Duration,
    pub deliveries_max: u32,
    /// How many messages all members may hold together.
    pub locks_max: u32,
}

impl ShareRules {
    /// Whether a message that has come back this often goes out alone.
    pub fn is_last_delivery(&self, redeliveries: u32) -> bool {
        redeliveries > 0 && redeliveries.saturating_add(1) >= self.deliveries_max
    }
}

impl From<&GroupConfigs> for ShareRules {
    fn from(configs: &GroupConfigs) -> Self {
        Self {
            lock_time: configs.lock_time(),
            deliveries_max: configs.deliveries_max(),
            locks_max: configs.locks_max(),
        }
    }
}

/// What a member asks for. It gets the entry that passes `messages` or `bytes` too.
#[derive(Clone, Copy, Debug)]
pub struct Acquire {
    pub rules: ShareRules,
    pub messages: u32,
    pub bytes: u32,
    /// Of that entry it gets only as much as makes up this many, in all.
    pub messages_max: u32,
}

/// What a member says of a message that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is accepted, rejected, or was never there.
    Done,
    Release,
    Renew,
}

pub(super) struct Sharing {
    rules: ShareRules,
    /// What has been archived since [`Dispatcher::take_archived`].
    archived: OffsetSet,
}

impl Dispatcher {
    pub fn for_share_group(partition: u32, cursor: Cursor, policies: &EffectivePolicies) -> Self {
        let sharing = Sharing { rules: (&GroupConfigs::default()).into(), archived: OffsetSet::default() };
        Self { sharing: Some(sharing), ..Self::new(partition, cursor, policies) }
    }

    pub fn is_share_group(&self) -> bool {
        self.sharing.is_some()
    }

    fn free_locks(&self) -> u64 {
        let held: u64 = self.consumers.all.values().map(|member| member.held.len()).sum();
        self.sharing.as_ref().map_or(0, |sharing| u64::from(sharing.rules.locks_max).saturating_sub(held))
    }

    /// Whether an acquisition would get on: with messages, or past offsets that turn out to have none.
    pub fn has_available(&mut self, end: Offset, delayed: &SharedOffsets, now: Timestamp) -> bool {
        let is_waiting = self.next_unplaced(end, delayed) < end || !self.replay.is_empty();
        is_waiting && self.rate.closed_until(now).is_none() && self.free_locks() > 0
    }

    /// Whether a member holds all that the topic's policy lets one consumer.
    pub fn is_full(&self, id: ConsumerId) -> bool {
        let member = self.consumers.all.get(&id);
        member.zip(self.unacked_max).is_some_and(|(member, max)| member.held.len() >= max)
    }

    /// Gives a member credit. No other may have any, or both would count on the same free locks.
    pub fn begin_acquisition(&mut self, id: ConsumerId, acquire: Acquire) {
        let Some(sharing) = &mut self.sharing else { return };
        sharing.rules = acquire.rules;
        let messages = self.free_locks().min(acquire.messages.into());
        if let Some(member) = self.consumers.all.get_mut(&id) {
            member.options.ack_timeout_ms = Some(acquire.rules.lock_time.as_millis() as u64);
            // An entry may pass the free locks by as much as it may pass what was asked for.
            let beyond = acquire.messages_max.saturating_sub(acquire.messages);
            member.options.unacked_max = Some(member.held.len() + messages + u64::from(beyond));
            member.message_credit = messages as i64;
            member.byte_credit = acquire.bytes.into();
        }
    }

    /// Cuts what a member is about to acquire at the first last delivery, and then ends its credit.
    pub(super) fn set_last_delivery_apart(&mut self, id: ConsumerId, offsets: &mut OffsetSet) {
        let Some((sharing, member)) = self.sharing.as_ref().zip(self.consumers.all.get_mut(&id)) else {
            return;
        };
        let parts = self.cursor.by_redeliveries(offsets.clone()).into_iter();
        let last_deliveries = parts.filter(|(returns, _)| sharing.rules.is_last_delivery(*returns));
        let Some(at) = last_deliveries.filter_map(|(_, part)| part.first()).min() else { return };
        let is_alone = offsets.first() == Some(at) && !member.has_deliveries();
        offsets.remove_range(at + u64::from(is_alone)..Offset::MAX);
        member.message_credit = 0;
    }

    /// Takes its credit back, and returns what it has acquired.
    pub fn end_acquisition(&mut self, id: ConsumerId) -> Result<Vec<Dispatched>> {
        let member = self.consumers.all.get_mut(&id).ok_or_else(detached)?;
        member.message_credit = 0;
        Ok(member.take(usize::MAX))
    }

    /// Unlocks what never reached its member, which is then no delivery.
    pub fn undo_acquisition(&mut self, id: ConsumerId, offsets: Vec<Range<Offset>>) {
        self.take_back(id, offsets.into_iter().collect(), false, None);
    }

    /// Applies all of a member's verdicts, or with `FENCED` none, if one is on a message that it does not hold.
    ///
    /// One that is done is passed over: retention or another region may have finished it while the member worked.
    pub fn judge(
        &mut self,
        id: ConsumerId,
        verdicts: &[(Range<Offset>, Verdict)],
        now: Timestamp,
    ) -> Result<()> {
        let member = self.consumers.all.get_mut(&id).ok_or_else(detached)?;
        let [mut done, mut released, mut renewed] = <[OffsetSet; 3]>::default();
        for (range, verdict) in verdicts {
            if member.held.count_in(range.clone()) != self.cursor.backlog(range.clone()) {
                return Err(not_held(range));
            }
            let offsets = match verdict {
                Verdict::Done => &mut done,
                Verdict::Release => &mut released,
                Verdict::Renew => &mut renewed,
            };
            member.held.ranges_in(range.clone()).for_each(|held| offsets.insert_range(held));
        }
        if !renewed.is_empty() {
            member.renew(&renewed, now);
        }
        self.finish(done, Some(id), CursorChange::Acked);
        self.take_back(id, released, true, None);
        Ok(())
    }

    /// Archives those of some messages that have just come back for the last time.
    pub(super) fn archive_exhausted(&mut self, offsets: OffsetSet) {
        let Some(sharing) = &mut self.sharing else { return };
        let mut exhausted = OffsetSet::default();
        for (returns, part) in self.cursor.by_redeliveries(offsets) {
            if returns >= sharing.rules.deliveries_max {
                exhausted |= &part;
            }
        }
        sharing.archived |= &exhausted;
        self.finish(exhausted, None, CursorChange::Acked);
    }

    pub fn take_archived(&mut self) -> OffsetSet {
        self.sharing.as_mut().map(|sharing| std::mem::take(&mut sharing.archived)).unwrap_or_default()
    }
}

fn not_held(range: &Range<Offset>) -> Error {
    let (first, last) = (range.start, range.end - 1);
    let message = format!("the member does not hold offsets {first} to {last}: their lock may have run out");
    Error::new(ErrorCode::FENCED, message)
}
