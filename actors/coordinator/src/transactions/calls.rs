//! What is asked of the coordinator of transactions, and what it answers. Brokers send these to each other as JSON.

use std::collections::BTreeMap;

use geminga_protocol::transaction::{Outcome, Partitions, TransactionId, TransactionInfo};
use geminga_protocol::{ClientName, Error, NamespaceName, TopicId, TopicName};
use serde::{Deserialize, Serialize};

/// A Kafka producer's id and epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub producer: u64,
    pub epoch: u16,
}

/// Whose transaction a call is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caller {
    /// That of a Kafka producer with this transactional id, which does not number its transactions.
    Producer(ClientName, Lease),
    /// One that has no transactional id, and the role that began it.
    Client(TransactionId, String),
    /// Any that has a partition in the namespace. An operator can only abort it.
    Operator(TransactionId, NamespaceName),
}

/// Which topics had their names when they joined a transaction.
pub type TopicIds = BTreeMap<TopicName, TopicId>;

/// What a join may add to a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Adding {
    /// It only checks that the transaction has the partitions.
    Nothing,
    Partitions,
    /// Partitions, and for a Kafka producer that has no open transaction, the transaction itself.
    Anything,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// [`Reply::Leased`]. It fences whoever has the transactional id, and aborts what that has open. A producer that only
    /// wants a new epoch says what it `has`.
    Lease { name: ClientName, timeout_ms: u64, has: Option<Lease> },
    /// [`Reply::Open`]. It begins a transaction that has no transactional id, and that only this role can go on with.
    Begin { timeout_ms: u64, role: String },
    /// [`Reply::HandedOver`]. It gives up a transaction that has no transactional id and no partition yet, for the coordinator
    /// of a namespace that has a home. That one's decision is kept in every region. It may be repeated.
    HandOver { id: TransactionId, role: String, to: NamespaceName },
    /// [`Reply::Open`]. It takes over a transaction that was handed over, unless it has already.
    Adopt { id: TransactionId, role: String, timeout_ms: u64 },
    /// [`Reply::Open`], once the transaction is known to have these partitions.
    Join { caller: Caller, partitions: Partitions, topic_ids: TopicIds, adding: Adding },
    /// [`Reply::Decided`]. With `renews`, a producer gets a new epoch, as in KIP-890's second version.
    End { caller: Caller, outcome: Outcome, renews: bool },
    /// [`Reply::Outcome`]. A transaction that is not known can never commit.
    Outcome(TransactionId),
    /// [`Reply::Listed`]: a page of the transactions that have not ended, in the order of their ids, as a namespace sees them.
    List { namespace: NamespaceName, after: Option<TransactionId> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Leased(Lease),
    Open(TransactionId),
    /// With the transaction, if its partitions are still being told, and the lease to go on with.
    Decided {
        ending: Option<TransactionId>,
        lease: Lease,
    },
    /// It is `None` while the transaction is open.
    Outcome(Option<Outcome>),
    Listed(Vec<TransactionInfo>),
    /// Another namespace's coordinator has the transaction, which has this long left. It also answers a client's join or end.
    HandedOver {
        to: NamespaceName,
        left_ms: u64,
    },
}

/// Why a call has no reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is to be made again once this transaction has ended.
    Ending(TransactionId),
    /// `FENCED` says that the lease is over, `NOT_FOUND` that the caller is not known, and `NOT_OPEN` that its transaction
    /// does not allow the call.
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A transactional id as Kafka's tools see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerInfo {
    pub name: ClientName,
    pub lease: Lease,
    pub timeout_ms: u64,
    /// The latest under this lease or the one before.
    pub transaction: Option<TransactionInfo>,
}
