//! What a loaded partition has learned by asking its followers. None of it is stored, so each load asks again.

use std::collections::{BTreeMap, BTreeSet};

use geminga_protocol::{Offset, Origin, Result, SubscriptionName};
use geminga_runtime::watch;
use parking_lot::Mutex;

use super::PartitionHandle;
use crate::log::origins;
use crate::partition::{ClaimsMsg, PartitionMsg};
use crate::{Generation, LoadStamp, LogId};

pub(crate) struct Contacts {
    stamp: LoadStamp,
    /// Whether the partition is new or was not given up in good order, and has not met every follower since. What a crash
    /// leaves looks just like a snapshot of a running region, and only a follower can tell which this was.
    may_be_restored: bool,
    followers: Mutex<BTreeMap<String, Contact>>,
    /// The offset up to which retention would like to remove messages.
    expired_to: watch::Sender<Offset>,
}

#[derive(Default)]
struct Contact {
    /// Once the two have met, the origins that both could forget.
    forgettable: Option<BTreeSet<Origin>>,
    /// Below this offset, each subscription of the follower that wants a message is known here.
    subscriptions_known_to: Offset,
    /// Whether its copy has begun a new log, and has yet to be asked what it has.
    has_new_log: bool,
}

impl Contacts {
    pub fn new(stamp: LoadStamp, may_be_restored: bool) -> Self {
        Self { stamp, may_be_restored, followers: Mutex::default(), expired_to: watch::Sender::new(0) }
    }

    /// Whether some follower has yet to say if the partition has lost anything.
    pub fn awaits_a_check<'a>(&self, mut followers: impl Iterator<Item = &'a String>) -> bool {
        let contacts = self.followers.lock();
        self.may_be_restored
            && followers.any(|name| contacts.get(name).is_none_or(|it| it.forgettable.is_none()))
    }

    /// How far retention may go towards `expired_to`. Followers are asked about the rest.
    pub fn allow_expiry<'a>(
        &self,
        expired_to: Offset,
        followers: impl Iterator<Item = &'a String>,
    ) -> Offset {
        self.expired_to.send_if_modified(|before| std::mem::replace(before, expired_to) < expired_to);
        let contacts = self.followers.lock();
        let known_to = followers.map(|name| contacts.get(name).map_or(0, |it| it.subscriptions_known_to));
        known_to.fold(expired_to, Offset::min)
    }

    /// Leaves in `origins` those that every follower could forget too.
    pub fn retain_agreed<'a>(
        &self,
        origins: &mut BTreeSet<Origin>,
        followers: impl Iterator<Item = &'a String>,
    ) {
        let contacts = self.followers.lock();
        for name in followers {
            let agreed = contacts.get(name).and_then(|contact| contact.forgettable.as_ref());
            origins.retain(|origin| agreed.is_some_and(|agreed| agreed.contains(origin)));
        }
    }
}

impl PartitionHandle {
    /// What its offsets belong to.
    pub fn log_id(&self) -> &LogId {
        &self.0.log_id
    }

    /// When it was loaded.
    pub fn load_stamp(&self) -> LoadStamp {
        self.0.contacts.stamp
    }

    /// Whether it may have lost acks that a follower had sent it, and that follower has not been told yet.
    pub fn may_lack_claims_of(&self, follower: &String) -> bool {
        self.0.contacts.awaits_a_check([follower].into_iter())
    }

    /// The origins whose marks it no longer needs.
    pub fn forgettable_origins(&self) -> BTreeSet<Origin> {
        origins::forgettable(&self.0.log.index.read(), self.origin())
    }

    /// Says that a follower's copy has been compared with this one, and which origins both could forget.
    pub fn report_meeting(&self, follower: &str, forgettable: BTreeSet<Origin>) {
        self.0.contacts.followers.lock().entry(follower.into()).or_default().forgettable = Some(forgettable);
    }

    /// Says that a follower's copy is another log than the one that it was last sent messages for.
    pub fn report_new_log(&self, follower: &str) {
        self.0.contacts.followers.lock().entry(follower.into()).or_default().has_new_log = true;
    }

    /// Whether that has been said since the last call.
    pub fn take_new_log(&self, follower: &str) -> bool {
        let mut followers = self.0.contacts.followers.lock();
        followers.get_mut(follower).is_some_and(|contact| std::mem::take(&mut contact.has_new_log))
    }

    /// Waits until retention would like to remove a message at or after `offset`.
    pub async fn expiry_passes(&self, offset: Offset) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.0.contacts.expired_to.subscribe().wait_for(|expired_to| *expired_to > offset).await);
    }

    /// Says that every subscription that a follower had when it had all below `offset` is known here.
    pub fn report_subscriptions_known(&self, follower: &str, offset: Offset) {
        self.0.contacts.followers.lock().entry(follower.into()).or_default().subscriptions_known_to = offset;
    }

    /// The generation of each replicated subscription and group that it knows of, deleted ones included.
    pub async fn generations(&self) -> Result<BTreeMap<SubscriptionName, Generation>> {
        self.ask(|reply| PartitionMsg::Claims(ClaimsMsg::Generations(reply))).await
    }

    /// Owes a follower every claim again, and ends once that is durable.
    pub async fn resend_claims(&self, follower: &str) -> Result<()> {
        let follower = follower.to_owned();
        self.ask(|reply| PartitionMsg::Claims(ClaimsMsg::Resend(follower, reply))).await
    }
}
