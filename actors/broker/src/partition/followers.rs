//! Who follows a partition, and what it keeps for them beyond its retention.

use geminga_protocol::policy::UnshippedAction;
use geminga_protocol::{Error, ErrorCode, Offset};
use geminga_runtime::Time;

use super::{Cx, Partition, retention};
use crate::state::Change;

impl Partition {
    /// Takes in who the topic's followers are now.
    pub(super) fn adopt_followers(&mut self, cx: &mut Cx) {
        let names = if self.persistent { self.shared.followers.names(&self.topic) } else { Vec::new() };
        self.handle.0.followers.send_modify(|followers| {
            followers.retain(|name, _| names.contains(name));
            for name in &names {
                let stored = || self.state.followers.get(name).cloned().unwrap_or_default();
                followers.entry(name.clone()).or_insert_with(stored);
            }
        });
        self.follow_with_claims(&names);
        let former = self.state.followers.keys().filter(|name| !names.contains(name));
        self.record(former.map(|name| Change::Follower(name.clone(), None)).collect::<Vec<_>>(), None, cx);
        self.advance_claims(cx);
        if self.ready {
            self.check_followers(&self.shared.env.clock.time());
            self.shared.followers.attach(&self.handle);
        }
    }

    pub(super) fn record_followers(&mut self, cx: &mut Cx) {
        let followers = self.handle.0.followers.borrow().clone();
        let moved =
            followers.into_iter().filter(|(name, progress)| self.state.followers.get(name) != Some(progress));
        let changes: Vec<_> = moved.map(|(name, progress)| Change::Follower(name, Some(progress))).collect();
        self.record(changes, None, cx);
    }

    /// The lowest offset that the quota lets a follower keep from retention.
    fn within_quota(&self, time: &Time) -> Offset {
        let (policies, index) = (&self.topic.policies, self.log.index.read());
        let Some(quota) = policies.unshipped_bytes.get() else { return 0 };
        let unwanted_to = retention::unwanted_to(&index, policies, time);
        index.offset_leaving(index.bytes_from(unwanted_to).saturating_add(quota)).min(unwanted_to)
    }

    /// The lowest offset that is kept for followers: a message that one lacks, or an ack that is no claim yet.
    pub(super) fn kept_for_followers(&self) -> Option<Offset> {
        let slowest = self.handle.0.followers.borrow().values().map(|progress| progress.offset).min();
        let messages = slowest.map(|slowest| match self.topic.policies.unshipped_action {
            UnshippedAction::Drop => slowest.max(self.within_quota(&self.shared.env.clock.time())),
            _ => slowest,
        });
        let claimed = self.state.claims.values().filter(|_| self.keeps_claims());
        claimed.filter_map(|known| known.unclaimed.first()).chain(messages).min()
    }

    /// How far retention may go towards `wanted`. Within the quota, it waits until every subscription that a follower
    /// has is known here, since one that is not would lose the messages.
    pub(super) fn allow_expiry(&mut self, wanted: Offset, time: &Time) -> Offset {
        let start = self.log.range().start;
        let mut allowed = wanted;
        if wanted > start {
            let known_to =
                self.handle.0.contacts.allow_expiry(wanted, self.handle.0.followers.borrow().keys());
            if known_to < wanted {
                allowed = known_to.max(self.within_quota(time)).clamp(start, wanted);
            }
        }
        self.awaits_subscriptions = allowed < wanted;
        allowed
    }

    /// Whether some follower has yet to say if the partition has lost anything.
    pub(super) fn is_unchecked(&self) -> bool {
        self.handle.0.contacts.awaits_a_check(self.handle.0.followers.borrow().keys())
    }

    /// Works out whether producers are refused until a follower catches up.
    pub(super) fn check_followers(&mut self, time: &Time) {
        let policies = &self.topic.policies;
        let (allowed, start) = (self.within_quota(time), self.log.range().start);
        let holds = policies.unshipped_action == UnshippedAction::Hold;
        self.held_up = None;
        self.handle.0.followers.send_if_modified(|followers| {
            for (name, progress) in followers {
                progress.note_start(start);
                progress.over_quota = holds && progress.offset.max(start) < allowed;
                if progress.over_quota {
                    let (topic, quota) = (&self.topic.name, policies.unshipped_bytes.get().unwrap_or(0));
                    let message = format!(
                        "{topic} holds over {quota} bytes past its retention for region {name}: see `geminga geo \
                         status`, and restore the link, retire the region or raise --unshipped-size"
                    );
                    self.held_up = Some(Error::new(ErrorCode::QUOTA_EXCEEDED, message));
                }
            }
            false
        });
    }
}
