//! One member: what it has said of itself, and its way to its target.

use std::time::Duration;

use geminga_protocol::Timestamp;

use super::{Heartbeat, JOIN, STEP_OUT};
use crate::assignment::{Assignment, Assignor, OVERLAP_BYTES, Subscription};
use crate::member::{MEMBER_BYTES, Presence};

/// How long a member may be silent, as in Kafka, until a heartbeat brings its group's own time.
pub(super) const SESSION: Duration = Duration::from_secs(45);

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Profile {
    pub instance: Option<String>,
    pub client_id: String,
    pub host: String,
    pub rack: Option<String>,
    pub rebalance_timeout: Duration,
    pub subscription: Subscription,
    pub assignor: Option<Assignor>,
    pub is_sharing: bool,
}

impl Profile {
    /// As it is after a heartbeat.
    pub fn with(&self, heartbeat: &Heartbeat) -> Self {
        let pattern = heartbeat.pattern.as_ref().or(self.subscription.pattern.as_ref());
        Self {
            instance: self.instance.as_ref().or(heartbeat.who.instance.as_ref()).cloned(),
            client_id: heartbeat.client_id.clone(),
            host: heartbeat.host.clone(),
            rack: heartbeat.rack.as_ref().or(self.rack.as_ref()).cloned(),
            rebalance_timeout: heartbeat.rebalance_timeout.unwrap_or(self.rebalance_timeout),
            subscription: Subscription {
                names: heartbeat.names.as_ref().unwrap_or(&self.subscription.names).clone(),
                pattern: pattern.filter(|pattern| !pattern.is_empty()).cloned(),
            },
            assignor: heartbeat.assignor.as_deref().and_then(Assignor::named).or(self.assignor),
            is_sharing: heartbeat.is_sharing,
        }
    }

    /// What a member with this id costs, apart from its partitions.
    pub fn bytes(&self, id: &str) -> usize {
        let names = [&self.client_id, &self.host].into_iter().chain(&self.instance).chain(&self.rack);
        let overlap = if self.is_sharing { OVERLAP_BYTES * self.subscription.names.len() } else { 0 };
        MEMBER_BYTES + id.len() + names.map(String::len).sum::<usize>() + self.subscription.bytes() + overlap
    }
}

pub(super) struct Member {
    pub profile: Profile,
    pub epoch: i32,
    /// The epoch that it last gave. It differs from `epoch` only while an answer may not have reached it.
    pub known_epoch: i32,
    /// What it has been told that it may hold.
    pub assigned: Assignment,
    /// What it has been told to give up, and has not said that it has.
    pub revoking: Assignment,
    pub target: Assignment,
    pub presence: Presence,
    pub session: Duration,
    /// When it is removed unless it has given that up.
    pub revoke_by: Option<Timestamp>,
}

impl Member {
    pub fn new(now: Timestamp) -> Self {
        Self {
            profile: Profile::default(),
            epoch: JOIN,
            known_epoch: JOIN,
            assigned: Assignment::default(),
            revoking: Assignment::default(),
            target: Assignment::default(),
            presence: Presence::heard(now),
            session: SESSION,
            revoke_by: None,
        }
    }

    pub fn has_stepped_out(&self) -> bool {
        self.epoch == STEP_OUT
    }

    pub fn expires(&self) -> Timestamp {
        let session_ends = self.presence.renewed + self.session;
        self.revoke_by.map_or(session_ends, |by| by.min(session_ends))
    }

    /// Whether a request with this epoch is of the member as it is now, which may have missed its last answer.
    pub fn is_at(&self, epoch: i32) -> bool {
        epoch > JOIN && !self.has_stepped_out() && (epoch == self.epoch || epoch == self.known_epoch)
    }

    pub fn is_reconciled(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.revoking.is_empty() && self.assigned == self.target
    }

    /// Frees what it was to give up. `held` has all that any member is assigned or has yet to give up.
    pub fn finish_revoking(&mut self, held: &mut Assignment) {
        for partition in std::mem::take(&mut self.revoking).iter() {
            held.remove(partition);
        }
        self.revoke_by = None;
    }

    /// Takes the next step to its target, and says whether that has changed anything.
    pub fn reconcile(
        &mut self,
        owned: Option<&Assignment>,
        target_epoch: i32,
        held: &mut Assignment,
        now: Timestamp,
    ) -> bool {
        if self.profile.is_sharing {
            let has_changed = !self.is_reconciled(target_epoch);
            if has_changed {
                (self.epoch, self.assigned) = (target_epoch, self.target.clone());
            }
            return has_changed;
        }
        let was_revoking = !self.revoking.is_empty();
        if was_revoking && owned.is_none_or(|owned| owned.overlaps(&self.revoking)) {
            return false;
        }
        self.finish_revoking(held);
        let surplus = self.assigned.without(&self.target);
        if !surplus.is_empty() {
            self.assigned = self.assigned.without(&surplus);
            self.revoking = surplus;
            self.revoke_by = Some(now + self.profile.rebalance_timeout);
            return true;
        }
        let mut has_changed = was_revoking || self.epoch != target_epoch;
        self.epoch = target_epoch;
        for partition in self.target.iter() {
            if held.insert(partition) {
                self.assigned.insert(partition);
                has_changed = true;
            }
        }
        has_changed
    }
}
