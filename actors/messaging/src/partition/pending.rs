//! The step that comes next in a request, while that waits for one of the partition's parts.

use std::collections::BTreeMap;

use geminga_catalog::Ended;
use geminga_protocol::{ClientName, Offset, Result, SubscriptionName};

use super::home::{Head, Offer};
use super::{Answer, Closing, Token};
use crate::state::Change;

/// A part keeps it until the wait is over, and then hands it back with the outcome of the wait.
///
/// A consumer that attaches, for example, waits three times: as `AwaitAcks` for a refresh, as `FindSubscription` for a
/// round of acks, and as `Answer` for the journal.
#[derive(Debug)]
pub(super) enum Pending {
    /// Give this answer, or else the error of the wait.
    Answer(Token, Answer),
    /// Give this answer however the wait ended.
    AnswerAnyway(Token, Answer),
    /// Wait for the journal too, and then answer.
    Confirm(Token, Answer),
    /// Likewise, and have it write even if nothing has changed, which shows that no other broker has the partition.
    ConfirmOwner(Token, Answer),
    /// `Confirm` and `Answer` for a seek, which may still take effect after an error.
    ConfirmSeek(Token),
    AnswerSeek(Token),

    Describe(Token),
    AwaitAcks(Token, SubscriptionName),
    FindSubscription(Token, SubscriptionName),
    Position(Token, SubscriptionName),
    StartMember(Token, SubscriptionName, Option<bool>),
    GrantProducer {
        token: Token,
        name: ClientName,
        epoch: Option<u64>,
    },
    RetireProducer(ClientName),

    /// Go on with the round of acks, given what the catalog said.
    MergeAcks(Result<BTreeMap<SubscriptionName, Ended>>),
    /// Delete the ledgers below a start that is now in a checkpoint.
    DeleteBelow(Offset),
    /// Go on with a compaction whose marks are now in a checkpoint.
    Compact,

    /// A standby's steps, once the entries that came before them are committed.
    Compare {
        token: Token,
        session: u64,
        offer: Box<Offer>,
    },
    Apply {
        token: Token,
        head: Head,
        changes: Vec<Change>,
    },

    /// Starting: make the subscriptions durable, and then serve.
    RecordSubscriptions,
    Serve,
    /// Closing: take the last checkpoint, and then give the partition up.
    LastCheckpoint(Closing),
    Release(Closing),
}
