//! The groups' commits that wait for their transactions to end.

use std::ops::Deref;

use geminga_protocol::admin::Commit;
use geminga_protocol::transaction::{Outcome, TransactionId};

use super::SubscriptionId;

#[derive(Clone, Debug, PartialEq)]
pub struct StagedCommit {
    pub transaction: TransactionId,
    pub group: SubscriptionId,
    pub commit: Commit,
    /// Whether no member of the group made it.
    pub is_from_outside: bool,
}

/// It reads as a list, in the order in which they were made. A transaction has one at most for each group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Staged(pub(super) Vec<StagedCommit>);

impl Staged {
    pub(super) fn add(&mut self, commit: StagedCommit) {
        self.remove(commit.transaction, commit.group, Outcome::Abort);
        self.0.push(commit);
    }

    /// As in Kafka, the commit that was made later wins, whichever is decided later. So one that takes effect takes the
    /// group's earlier ones with it.
    pub(super) fn remove(&mut self, transaction: TransactionId, group: SubscriptionId, outcome: Outcome) {
        let Some(place) = self.0.iter().position(|it| (it.transaction, it.group) == (transaction, group))
        else {
            return;
        };
        self.0.remove(place);
        if outcome == Outcome::Commit {
            self.0.extract_if(..place, |earlier| earlier.group == group).for_each(drop);
        }
    }

    pub(super) fn remove_group(&mut self, group: SubscriptionId) {
        self.0.retain(|staged| staged.group != group);
    }
}

impl Deref for Staged {
    type Target = [StagedCommit];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
