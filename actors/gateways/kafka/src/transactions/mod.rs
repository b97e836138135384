//! The APIs of transactions. A transactional id is its own in each namespace.
//!
//! Two schemes run side by side, and a request's version says which its producer follows. In the classic one it adds each
//! partition before it writes there, and keeps its epoch. In KIP-890's second, a write adds its partition, and each end
//! raises the epoch.

pub(crate) mod admin;
mod connections;
pub(crate) mod producers;

use geminga_broker::transactions::{Adding, Caller, Lease};
use geminga_protocol::transaction::{Partitions, TransactionId};
use geminga_protocol::{ClientName, Error, ErrorCode, Remedy, TopicName};
use geminga_security::Action;

pub(crate) use self::connections::{Connections, Purpose, Seniority};
use crate::errors::{Code, Refusal};
use crate::session::{Node, Session};

/// From this version on, TxnOffsetCommit begins a transaction by itself.
const BEGINNING_COMMIT_VERSION_MIN: i16 = 5;

pub(crate) async fn find_coordinator(session: &Session, name: &str) -> Result<Node, Refusal> {
    let name = transactional_id(session, name, Action::Describe).await?;
    let broker = session.broker.transactions(&session.namespace).coordinator(&name).ok();
    let missing =
        || Refusal::new(Code::CoordinatorNotAvailable, "the transactional id's broker is not available");
    broker.and_then(|broker| session.node(&broker)).ok_or_else(missing)
}

async fn transactional_id(session: &Session, name: &str, action: Action) -> Result<ClientName, Refusal> {
    session.may(action).await.map_err(|refusal| match refusal.code {
        Code::TopicAuthorizationFailed => refusal.denied_as(Code::TransactionalIdAuthorizationFailed),
        _ => Refusal { code: Code::CoordinatorNotAvailable, ..refusal },
    })?;
    name.parse().map_err(|_| {
        Refusal::new(Code::InvalidRequest, "a transactional id is 1 to 255 bytes of printable text")
    })
}

/// A client that may produce, and what it says that it is.
pub(crate) struct Producer<'a> {
    session: &'a Session,
    name: ClientName,
    lease: Lease,
}

impl<'a> Producer<'a> {
    pub async fn open(session: &'a Session, name: &str, producer: i64, epoch: i16) -> Result<Self, Refusal> {
        let name = transactional_id(session, name, Action::Produce).await?;
        // Negative ones match no lease.
        Ok(Self { session, name, lease: Lease { producer: producer as u64, epoch: epoch as u16 } })
    }

    fn caller(&self) -> Caller {
        Caller::Producer(self.name.clone(), self.lease)
    }

    /// Any broker answers.
    pub async fn join(&self, places: &[(TopicName, u32)], adding: Adding) -> Result<TransactionId, Refusal> {
        let transactions = self.session.broker.transactions(&self.session.namespace);
        transactions.join(self.caller(), by_topic(places), adding).await.map_err(refusal)
    }

    /// Adds the partitions in which it is about to commit a group's offsets. It is their owners that keep those.
    pub async fn join_for_commits(
        &self,
        places: &[(TopicName, u32)],
        version: i16,
    ) -> Result<TransactionId, Code> {
        let adding =
            if version >= BEGINNING_COMMIT_VERSION_MIN { Adding::Anything } else { Adding::Partitions };
        self.join(places, adding).await.map_err(|refusal| match refusal.code {
            Code::ProducerFenced => Code::InvalidProducerEpoch,
            // To the client these would be about the group's coordinator.
            Code::NotCoordinator | Code::CoordinatorNotAvailable | Code::ConcurrentTransactions => {
                Code::CoordinatorLoadInProgress
            }
            code => code,
        })
    }
}

fn by_topic(places: &[(TopicName, u32)]) -> Partitions {
    let mut partitions = Partitions::new();
    for (topic, index) in places {
        partitions.entry(topic.clone()).or_default().insert(*index);
    }
    partitions
}

/// What a coordinator's error is to a client.
fn refusal(error: Error) -> Refusal {
    let code = match error.code() {
        ErrorCode::FENCED => Code::ProducerFenced,
        ErrorCode::NOT_FOUND => Code::InvalidProducerIdMapping,
        ErrorCode::NOT_OPEN => Code::InvalidTxnState,
        ErrorCode::NOT_OWNER => Code::NotCoordinator,
        ErrorCode::TOO_LARGE | ErrorCode::QUOTA_EXCEEDED => Code::PolicyViolation,
        ErrorCode::UNAVAILABLE => Code::ConcurrentTransactions,
        // A write that has failed may have taken effect, so the client has to ask again.
        ErrorCode::STORAGE_FULL | ErrorCode::TOO_FEW_NODES | ErrorCode::METADATA_REFUSED => {
            Code::CoordinatorNotAvailable
        }
        _ if error.remedy() == Remedy::Retry => Code::CoordinatorNotAvailable,
        _ => Code::UnknownServerError,
    };
    Refusal::new(code, error.to_string())
}
