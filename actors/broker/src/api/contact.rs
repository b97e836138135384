//! What a replicator learns, and tells the partition, when it compares this copy with a remote region's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use geminga_log::origins;
use geminga_messaging::partition::Request;
use geminga_protocol::{Offset, Origin, Result, SubscriptionName};

use super::PartitionHandle;
use crate::partition::Asker;
use crate::{Generation, LoadStamp, LogId};

impl PartitionHandle {
    /// What its offsets belong to.
    pub fn log_id(&self) -> &LogId {
        &self.0.log_id
    }

    /// When it was loaded.
    pub fn load_stamp(&self) -> LoadStamp {
        self.0.stamp
    }

    /// Whether it may have lost acks that a remote region had sent it, and that region has not been told yet.
    pub fn may_lack_acks_of(&self, remote: &str) -> bool {
        self.0.may_be_restored && self.0.remotes.with_contact(remote, |contact| contact.forgettable.is_none())
    }

    /// The origins that it no longer needs to remember.
    pub fn forgettable_origins(&self) -> BTreeSet<Origin> {
        origins::forgettable(&self.0.log.snapshot(), self.origin())
    }

    /// Says that a remote region's copy has been compared with this one, and which origins both could forget.
    pub fn report_meeting(&self, remote: &str, forgettable: BTreeSet<Origin>) {
        self.0.remotes.with_contact(remote, |contact| contact.forgettable = Some(Arc::new(forgettable)));
    }

    /// Says that a remote region's copy is another log than the one that it was last sent messages for.
    pub fn report_new_log(&self, remote: &str) {
        self.0.remotes.with_contact(remote, |contact| contact.has_new_log = true);
    }

    /// Whether that has been said since the last call.
    pub fn take_new_log(&self, remote: &str) -> bool {
        self.0.remotes.with_contact(remote, |contact| std::mem::take(&mut contact.has_new_log))
    }

    /// Waits until retention would like to remove a message at or after `offset`.
    pub async fn expiry_passes(&self, offset: Offset) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.0.remotes.expiry_wanted.subscribe().wait_for(|wanted| *wanted > offset).await);
    }

    /// Says that every subscription that a remote region had when it had all below `offset` is known here.
    pub fn report_subscriptions_known(&self, remote: &str, offset: Offset) {
        self.0.remotes.with_contact(remote, |contact| contact.subscriptions_known_to = offset);
    }

    /// The generation of each replicated subscription and group that it knows of, deleted ones included.
    pub async fn generations(&self) -> Result<BTreeMap<SubscriptionName, Generation>> {
        self.request(Request::Generations, Asker::Generations).await
    }

    /// Owes a remote region every ack again, and ends once that is durable.
    pub async fn resend_acks(&self, remote: &str) -> Result<()> {
        self.request(Request::ResendAcks(remote.into()), Asker::done).await
    }
}
