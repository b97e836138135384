//! The group actor: it drives one group's [`Membership`], for as long as that holds anyone.
//!
//! Nothing of it is durable. After a failure or a move the members are unknown, and so they join again.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use geminga_coordinator::group::{Answer, GroupId, Join, Joined, Membership, Request};
use geminga_protocol::Timestamp;
use geminga_runtime::{Actor, Address, Clock, Cx, Failure, Reply};

use crate::alarm::Alarm;
use crate::api::Shared;

/// How much of a client's name a member's id starts with.
const ID_PREFIX_CHARS: usize = 128;

pub(crate) enum GroupMsg {
    Join(Box<Join>, Reply<Answer<Joined>>),
    Request(Request),
    BrokersChanged,
    Deadline,
}

pub(crate) struct GroupActor {
    shared: Arc<Shared>,
    id: GroupId,
    address: Address<GroupMsg>,
    membership: Membership,
    /// It never steps, so setting the time of day ends no session.
    clock: Clock,
    alarm: Alarm,
    /// Its part of [`Shared::group_bytes`].
    bytes: usize,
}

impl GroupActor {
    pub fn start(shared: Arc<Shared>, id: GroupId, cx: &mut Cx<Self>) -> Self {
        Self {
            shared,
            id,
            address: cx.address().clone(),
            membership: Membership::default(),
            clock: Clock::starting_at(Timestamp(0)),
            alarm: Alarm::default(),
            bytes: 0,
        }
    }

    /// How much it may grow by. All groups together get as much as the control share, and one gets half.
    fn room(&self) -> usize {
        let all = self.shared.budget.control.size();
        let free = all.saturating_sub(self.shared.group_bytes.load(Ordering::Relaxed));
        free.min((all / 2).saturating_sub(self.bytes))
    }

    fn account(&mut self, bytes: usize) {
        self.shared.group_bytes.fetch_add(bytes, Ordering::Relaxed);
        self.shared.group_bytes.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Ordering::Relaxed);
    }

    fn new_id(&self, join: &Join) -> String {
        let (name, rng) =
            (join.who.instance.as_ref().unwrap_or(&join.client_id), &self.shared.services.env.rng);
        let prefix: String = name.chars().take(ID_PREFIX_CHARS).collect();
        format!("{prefix}-{:016x}{:016x}", rng.u64(), rng.u64())
    }

    /// Stops new requests from finding this actor.
    fn withdraw(&self) {
        let mut groups = self.shared.groups.lock();
        if groups.get(&self.id) == Some(&self.address) {
            groups.remove(&self.id);
        }
    }
}

impl Actor for GroupActor {
    type Msg = GroupMsg;
    const KIND: &'static str = "group";

    fn handle(&mut self, message: GroupMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        let (now, room, mut has_moved) = (self.clock.steady(), self.room(), false);
        match message {
            GroupMsg::Join(join, reply) => {
                let new_id = self.new_id(&join);
                self.membership.join(*join, new_id, reply, room, now);
            }
            GroupMsg::Request(request) => self.membership.handle(request, room, now),
            GroupMsg::BrokersChanged => has_moved = self.shared.check_coordinates(&self.id).is_err(),
            GroupMsg::Deadline => {
                self.alarm.rang();
                self.membership.tick(now);
            }
        }
        self.account(self.membership.bytes());
        self.alarm.set(self.membership.next_deadline(), now, GroupMsg::Deadline, cx);
        if has_moved || self.membership.is_idle() {
            self.withdraw();
            cx.address().stop();
        }
        Ok(())
    }
}

impl Drop for GroupActor {
    fn drop(&mut self) {
        self.withdraw();
        self.account(0);
    }
}
