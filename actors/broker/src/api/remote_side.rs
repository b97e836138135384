//! A partition's dealings with one remote region: what a replicator asks of it, and what it reports.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_messaging::partition::{AckRequest, Feed, Request};
use geminga_messaging::state::AckUpdate;
use geminga_protocol::{Offset, Origin, Result, Timestamp};
use geminga_runtime::Credit;

use super::{AckFeed, PartitionHandle, RemoteBoard};
use crate::Progress;
use crate::partition::Asker;

/// From [`PartitionHandle::remote`].
#[derive(Clone, Copy)]
pub struct RemoteSide<'a> {
    pub(super) partition: &'a PartitionHandle,
    pub(super) name: &'a str,
}

impl<'a> RemoteSide<'a> {
    fn board(self) -> &'a RemoteBoard {
        &self.partition.0.remotes
    }

    /// How far it has got, unless it is not one of the topic's regions.
    pub fn progress(self) -> Option<Progress> {
        self.board().progress.borrow().get(self.name).cloned()
    }

    /// Says that it needs nothing below an offset, which may go back. That is made durable soon after, with the note.
    pub fn report_progress(self, offset: Offset, note: Vec<u8>) {
        self.board().report_progress(self.name, offset, note, self.partition.0.log.stored().start);
    }

    /// Waits until it needs nothing below an offset.
    pub async fn shipped_to(self, offset: Offset) {
        let mut progress = self.board().progress.subscribe();
        let has_them = |progress: &Progress| progress.offset >= offset;
        drop(progress.wait_for(|all| all.get(self.name).is_some_and(has_them)).await);
    }

    /// Says that its copy has been compared with this one, and which origins both could forget.
    pub fn report_meeting(self, forgettable: BTreeSet<Origin>) {
        self.board().with_contact(self.name, |contact| contact.forgettable = Some(Arc::new(forgettable)));
    }

    /// Says that its copy is another log than the one that it was last sent messages for.
    pub fn report_new_log(self) {
        self.board().with_contact(self.name, |contact| contact.has_new_log = true);
    }

    /// Whether that has been said since the last call.
    pub fn take_new_log(self) -> bool {
        self.board().with_contact(self.name, |contact| std::mem::take(&mut contact.has_new_log))
    }

    /// Says that every subscription that it had when it had all below `offset` is known here.
    pub fn report_subscriptions_known(self, offset: Offset) {
        self.board().with_contact(self.name, |contact| contact.subscriptions_known_to = offset);
    }

    /// Says that it has removed all that a message below an offset supersedes.
    pub fn report_cleaned(self, offset: Offset) {
        self.board().with_contact(self.name, |contact| contact.cleaned_to = offset);
    }

    /// Whether the partition may have lost acks that this region had sent, and has not told it so yet.
    pub fn may_lack_its_acks(self) -> bool {
        self.partition.0.may_be_restored
            && self.board().with_contact(self.name, |contact| contact.forgettable.is_none())
    }

    /// Owes it every ack again, and ends once that is durable.
    pub async fn resend_acks(self) -> Result<()> {
        self.partition.request(Request::ResendAcks(self.name.into()), Asker::done).await
    }

    /// Begins with the acks that it has not confirmed, which are all if it is in another incarnation.
    pub fn ack_feed(self, incarnation: Option<u64>) -> AckFeed {
        let feed = Feed { remote: self.name.into(), incarnation, number: self.partition.0.shared.next_id() };
        AckFeed::new(self.partition.clone(), feed)
    }

    /// Waits until it has the acks that were made up to a time.
    pub async fn acks_confirmed(self, made_by: Timestamp) {
        let mut progress = self.board().progress.subscribe();
        let has_them = |progress: &Progress| progress.acks_since.is_none_or(|since| since > made_by);
        drop(progress.wait_for(|all| all.get(self.name).is_none_or(has_them)).await);
    }

    /// Takes in its acks, and ends once they are durable and the subscriptions here have moved. It is queued by the call
    /// itself. `credit` is held until the end.
    pub fn merge_acks(
        self,
        updates: Vec<AckUpdate>,
        credit: Credit,
    ) -> impl Future<Output = Result<()>> + use<> {
        self.partition.touch();
        let request = Request::ChangeAcks(AckRequest::Merge { from: self.name.into(), updates });
        self.partition.request(request, |reply| Asker::Done(reply, credit))
    }
}
