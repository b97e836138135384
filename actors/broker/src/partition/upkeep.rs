//! What a partition does every second: expiry, trimming, roll-over, and unloading when idle.

use std::sync::Arc;
use std::time::Duration;

use geminga_catalog::{Settings, Topic};
use geminga_protocol::policy::BacklogAction;
use geminga_protocol::{Offset, Timestamp};
use geminga_runtime::Time;
use tokio::time::Instant;

use super::ledgers::{Appending, Successor};
use super::store::Parting;
use super::{Cx, Partition, PartitionMsg, Role, origins, retention};
use crate::cluster::records::{AWAKE, Resume};
use crate::ids;
use crate::log::Segment;
use crate::state::Change;
use crate::subscription::SubscriptionMsg;
use crate::timekeeper::WAKE_AGAIN;

pub(super) const EVERY: Duration = Duration::from_secs(1);
const CHECKPOINT_EVERY_UPKEEPS: u64 = 30;
/// How many upkeeps a partition that no client has used stays loaded for.
const WOKEN_UPKEEPS: u64 = 3;
/// How long a hand-over may take. After that the next owner recovers the ledgers.
const CLOSE_WAIT: Duration = Duration::from_secs(4);

impl Partition {
    pub(super) fn upkeep(&mut self, cx: &mut Cx) {
        cx.after(EVERY, PartitionMsg::Upkeep);
        self.upkeeps += 1;
        let time = self.shared.env.clock.time();
        self.access.tick(time.steady());
        self.settle_access(cx);
        self.subscriptions.tell_all(|| SubscriptionMsg::Upkeep);
        self.ledgers.upkeep();
        self.log.ahead.upkeep();
        self.open_delays(cx);
        if self.upkeeps.is_multiple_of(CHECKPOINT_EVERY_UPKEEPS) && self.journal.is_worth_a_checkpoint() {
            self.checkpoint(None, cx);
        }
        if self.persistent {
            let restamped = retention::restamp(&mut self.log.index.write(), &time);
            for segment in restamped {
                let (start, end) = (segment.start, segment.end);
                tracing::warn!(
                    "{:?} has offsets {start}..{end} stamped by a clock that was ahead: their age counts from now",
                    cx.address()
                );
                self.seal(segment, None, cx);
            }
            self.expire(&time, cx);
            self.trim(&time, cx);
            self.check_followers(&time);
            self.tend_claims(time.now(), cx);
            let served = &self.handle.0;
            let forgotten =
                origins::forget(&self.log, &self.state, &served.contacts, &served.followers.borrow());
            self.record(forgotten, None, cx);
            self.roll_over_if_due(&time, cx);
            self.compact_if_due(cx);
        } else {
            self.remove_unused_subscriptions(cx);
            self.log.forget_uncached();
        }
        if !self.shared.cluster.is_in_touch() {
            // It cannot tell an outage of the store from being replaced, but its storage nodes can.
            self.probe(None, cx);
        } else if self.is_idle(&time) {
            let unread_from = self.unread_from();
            let wake = retention::wake_time(&self.log.index.read(), &self.topic.policies, unread_from, &time);
            // What is due and still here cannot be removed yet. And a time that was worked out from a clock in
            // doubt may be far too late. In both cases the partition takes another look after a while.
            let again = time.earliest() + WAKE_AGAIN;
            let wake = wake.map(|wake| match wake > time.now() {
                true if time.is_in_doubt() => wake.min(again),
                true => wake,
                false => again,
            });
            self.close(wake, cx);
        }
    }

    pub(super) fn open_delays(&mut self, cx: &mut Cx) {
        let time = self.shared.env.clock.time();
        let mut index = self.log.index.write();
        let (opened, next) = (Arc::new(index.marks.delays.open_at(&time)), index.marks.delays.next_opening());
        // A checkpoint may have taken them out, if they had no subscription then.
        index.marks.out_of_order |= &*opened;
        drop(index);
        if !opened.is_empty() {
            self.subscriptions.tell_all(|| SubscriptionMsg::Due(opened.clone()));
        }
        self.set_delay_alarm(next, cx);
    }

    /// Has the delays opened when their next page is due. Upkeep does so too, in case the time steps meanwhile.
    pub(super) fn set_delay_alarm(&mut self, next: Option<Timestamp>, cx: &mut Cx) {
        if let Some(next) = next {
            let time = self.shared.env.clock.time();
            let deadline = time.steady() + next.since(time.earliest());
            self.delay_alarm.set(Some(deadline), time.steady(), PartitionMsg::DelaysDue, cx);
        }
    }

    /// Moves subscriptions past what a deletion, the TTL or the backlog quota has taken from them.
    fn expire(&mut self, time: &Time, cx: &mut Cx) {
        let (policies, index) = (&self.topic.policies, self.log.index.read());
        let Some(floor) = self.state.lowest_floor().filter(|floor| *floor < index.marks.end) else { return };
        let quota =
            policies.backlog_bytes.get().filter(|_| policies.backlog_action == BacklogAction::DropOldest);
        let quota = quota.filter(|quota| self.over_quota(&index, *quota).is_some());
        let offset = quota.map_or(0, |quota| index.offset_leaving(quota)).max(index.marks.deleted_to);
        if offset > floor {
            self.subscriptions.tell_all(|| SubscriptionMsg::SkipTo(offset));
        }
        let cutoff = policies.ttl_ms.get().and_then(|ttl_ms| time.cutoff(Duration::from_millis(ttl_ms)));
        if let Some(search) = cutoff.and_then(|cutoff| self.ttl.start_search(&index, &self.state, cutoff)) {
            let (log, reads) = (self.log.clone(), self.shared.budget.reads.clone());
            cx.run(async move { PartitionMsg::Expired(Box::new(search.run(&log, &reads).await)) });
        }
    }

    /// The lowest offset that a subscription, a follower or compaction still needs.
    fn needed_from(&self) -> Offset {
        let view_end = self.log.index.read().compacted.as_ref().map(|view| view.end);
        let view_end = view_end.filter(|_| !self.topic.policies.compacted_expires);
        self.unread_from().min(view_end.unwrap_or(Offset::MAX))
    }

    /// The same, but for a view that would be compacted again to let retention pass.
    pub(super) fn unread_from(&self) -> Offset {
        let follower = self.kept_for_followers();
        let index = self.log.index.read();
        let compacting = self.topic.policies.compaction_bytes.get().is_some() || self.compaction.is_running();
        let uncompacted = (compacting && !self.topic.policies.compacted_expires)
            .then(|| index.compacted.as_ref().map_or(0, |view| view.end));
        [self.state.lowest_floor(), follower, uncompacted]
            .into_iter()
            .flatten()
            .fold(index.marks.end, Offset::min)
    }

    /// Moves the start of the log, and has the ledgers below it deleted once that is in a checkpoint.
    fn trim(&mut self, time: &Time, cx: &mut Cx) {
        let needed_from = self.needed_from();
        // The progress that frees messages is durable first, or a crash would make them look like a gap.
        self.record_followers(cx);
        let wanted = retention::start(&self.log.index.read(), &self.topic.policies, needed_from, time);
        let start = self.allow_expiry(wanted, time);
        let mut index = self.log.index.write();
        let start = start.max(index.marks.deleted_to);
        if self.topic.policies.compacted_expires {
            index.marks.deleted_to = index.marks.deleted_to.max(start);
        }
        let moved = std::mem::replace(&mut index.marks.start, start) != start;
        let removable = index.segments.front().is_some_and(|oldest| oldest.sealed && oldest.end <= start);
        drop(index);
        self.record(moved.then_some(Change::Start(start)), None, cx);
        if moved {
            self.pass_uncovered_deletions(cx);
        }
        if removable && !std::mem::replace(&mut self.trimming, true) {
            self.checkpoint(
                self.tell_self(move |durable| PartitionMsg::Trim(durable.ok().map(|()| start))),
                cx,
            );
        }
    }

    /// Deletes the ledgers below a start that is durable. They go oldest first, so the chain has no holes.
    pub(super) fn delete_below(&mut self, start: Offset, cx: &mut Cx) {
        let mut index = self.log.index.write();
        let below =
            std::iter::from_fn(|| index.segments.pop_front_if(|oldest| oldest.sealed && oldest.end <= start));
        let below: Vec<_> = below.collect();
        let mut ledgers: Vec<_> = below.iter().map(|segment| segment.ledger).collect();
        // A queue erases only what every subscription is done with, and does so all the time.
        if let Some((first, last)) = below.first().zip(below.last())
            && first.start < last.end
            && self.topic.policies.retention_ms.get() != Some(0)
        {
            let why =
                if last.end <= index.marks.deleted_to { "a deletion or retention" } else { "retention" };
            let bytes: u64 = below.iter().map(|segment| segment.bytes).sum();
            let (from, to) = (first.start, last.end);
            tracing::info!("{:?} erases offsets {from}..{to}, {bytes} bytes, by {why}", cx.address());
        }
        let deleted_to = index.marks.deleted_to.min(start);
        let is_deleted = |view: &mut Segment| view.end <= deleted_to && !self.compaction.is_running();
        ledgers.extend(index.compacted.take_if(is_deleted).map(|view| view.ledger));
        ledgers.iter().for_each(|ledger| self.ledgers.stop(*ledger));
        let store = self.store.clone();
        cx.run(async move { PartitionMsg::Trimmed(store.delete(ledgers).await) });
    }

    fn roll_over_if_due(&mut self, time: &Time, cx: &mut Cx) {
        self.writer.successor.retry();
        self.journal.successor.retry();
        let (policies, index) = (&self.topic.policies, self.log.index.read());
        let outdated = |ledger: &Appending| {
            ledger.quorum != (policies.replicas, policies.ack_quorum)
                || self.shared.ledgers.is_damaged(ledger.id)
                || self.shared.ledgers.is_outdated(ledger.placement)
        };
        let spent = index
            .segments
            .back()
            .is_some_and(|open| retention::is_spent(open, index.marks.start, policies, time));
        drop(index);
        let roll_data = self.writer.ledger.as_ref().is_none_or(|ledger| spent || outdated(ledger));
        let roll_state =
            self.journal.ledger.as_ref().is_none_or(outdated) || self.is_described_as_keeping_less();
        if roll_data && matches!(self.writer.successor, Successor::None) {
            self.create(Role::Data, cx);
        }
        if roll_state && matches!(self.journal.successor, Successor::None) {
            self.create(Role::State, cx);
        }
    }

    /// Whether a recovery, which takes a lost topic's policies from its latest ledger, would have it keep less.
    fn is_described_as_keeping_less(&self) -> bool {
        let keeps_less = |described: &Arc<Topic>| {
            described.policies != self.topic.policies
                && !Settings::shortfall(&(&self.topic.policies).into(), &(&described.policies).into())
                    .is_empty()
        };
        self.described.as_ref().is_none_or(keeps_less)
    }

    fn is_idle(&self, time: &Time) -> bool {
        let awaited = Arc::strong_count(&self.handle.0.waiting) > 1;
        let last_used = *self.handle.0.last_used.lock();
        let unused = match last_used {
            Some(used) => Instant::now() >= used + self.shared.idle_timeout(),
            None => self.upkeeps >= WOKEN_UPKEEPS,
        };
        let index = self.log.index.read();
        let shipped =
            self.handle.0.followers.borrow().values().all(|progress| progress.offset >= index.marks.end);
        let tidy =
            index.segments.front().is_none_or(|oldest| oldest.entries == 0 || oldest.end > index.marks.start);
        let is_restamped = !index.segments.iter().any(|segment| time.is_ahead(segment.last_append));
        let attached = awaited || !self.access.is_empty() || self.subscriptions.any_in_use();
        let working = matches!(self.journal.successor, Successor::Creating)
            || self.trimming
            || self.ttl.is_searching()
            || self.compaction.is_running();
        unused
            && shipped
            && !self.is_unchecked()
            && !self.awaits_subscriptions
            && self.claims.is_quiet()
            && tidy
            && is_restamped
            && !attached
            && !working
            && self.writer.is_quiet()
            && self.journal.is_quiet()
    }

    pub(super) fn hand_over_if_due(&mut self, cx: &mut Cx) {
        if !self.shared.cluster.is_mine(&self.topic, self.handle.index()) || self.store.is_outdated() {
            self.close(Some(AWAKE), cx);
        }
    }

    /// It may have work left, so it stays marked as awake, and is loaded again unasked.
    pub(super) fn unload(&mut self, cx: &mut Cx) {
        self.close(Some(AWAKE), cx);
    }

    /// Finishes what is in flight, closes the ledgers and gives the partition up until `wake`.
    fn close(&mut self, wake: Option<Timestamp>, cx: &mut Cx) {
        if std::mem::replace(&mut self.closing, true) {
            return;
        }
        self.withdraw();
        self.subscriptions.stop_all();
        cx.after(CLOSE_WAIT, PartitionMsg::Closed);
        self.refuse_waiting(None, &crate::moved(), cx);
        self.after_writes(cx, move |partition, cx| {
            partition.record_followers(cx);
            partition.checkpoint(partition.tell_self(move |_| PartitionMsg::Release(wake)), cx);
        });
    }

    pub(super) fn release(&mut self, wake: Option<Timestamp>, cx: &mut Cx) {
        let open = [&self.writer.ledger, &self.journal.ledger].into_iter().flatten();
        let closes = futures::future::join_all(open.map(|ledger| ledger.handle.close()));
        let (store, handle) = (self.store.clone(), self.handle.clone());
        // One that stays awake is about to be loaded again, and speaks for itself then.
        let standings = if wake == Some(AWAKE) { Vec::new() } else { self.standings() };
        let unchecked = self.is_unchecked();
        let resume = self.writer.is_resumable().then(|| Resume {
            life: self.shared.cluster.me.life,
            origin: self.log.origin.clone(),
            next_sequence: ids::at(&self.log.index.read().marks.origins, &self.log.origin),
        });
        cx.run(async move {
            // Whatever fails here, the next owner's recovery makes good.
            closes.await;
            let backlogs = handle.backlogs(standings, Instant::now()).await.for_record();
            drop(store.release(Parting { wake, backlogs, resume, unchecked }).await);
            PartitionMsg::Closed
        });
    }
}
