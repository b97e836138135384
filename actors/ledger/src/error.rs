//! Why a ledger operation failed.

use geminga_protocol::{Error, ErrorCode};
use geminga_storage::EntryId;

/// Why a ledger operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    /// Another broker has taken the ledger over, or the guard no longer holds.
    #[error("another broker has taken the partition over: look it up again")]
    Fenced,
    /// Too few storage nodes have space.
    #[error("the storage nodes are out of space: delete data, shorten retention or add a storage node")]
    Full,
    /// Fewer storage nodes have registered than the region is meant to have, and than the ledger has replicas.
    ///
    /// Policies hold in every region, so the advice names only what is this region's own.
    #[error(
        "{replicas} replicas need {replicas} storage nodes and this region has {registered}: start more \
         storage nodes, or if the region is meant to stay this small, give its brokers `--default-replicas {}`",
        registered.max(&1)
    )]
    TooFewNodes {
        /// The nodes there are.
        registered: usize,
        /// The nodes that are needed.
        replicas: u8,
    },
    /// Storage nodes or the metadata store did not answer. Trying again may succeed.
    #[error("{0}")]
    Unavailable(String),
    /// No node has a good copy of committed data.
    #[error("{0}")]
    Damaged(String),
    /// The entry was written off with a storage node that an operator gave up.
    #[error("the entry was lost with a storage node: see `geminga cluster losses`")]
    Lost {
        /// The entry after those that were lost with it. It may be past the ledger's end.
        until: EntryId,
    },
    /// The ledger has been deleted.
    #[error("the ledger has been deleted")]
    Deleted,
    /// The request breaks a rule, and had no effect.
    #[error("{0}")]
    Invalid(String),
    /// A record in metadata is one that this version cannot read.
    #[error("{0}")]
    Unsupported(String),
}

impl LedgerError {
    pub(crate) fn no_such_node(name: &str) -> Self {
        Self::Invalid(format!("there is no storage node {name}: see `geminga cluster status`"))
    }
}

impl From<LedgerError> for Error {
    fn from(error: LedgerError) -> Self {
        let code = match error {
            LedgerError::Fenced => ErrorCode::NOT_OWNER,
            LedgerError::Full => ErrorCode::STORAGE_FULL,
            LedgerError::TooFewNodes { .. } => ErrorCode::TOO_FEW_NODES,
            // A read that loses a race with trimming succeeds when it is repeated, from the new start.
            LedgerError::Unavailable(_) | LedgerError::Deleted => ErrorCode::UNAVAILABLE,
            LedgerError::Damaged(_) | LedgerError::Lost { .. } => ErrorCode::DAMAGED,
            LedgerError::Invalid(_) => ErrorCode::INVALID,
            LedgerError::Unsupported(_) => ErrorCode::UNSUPPORTED,
        };
        Self::new(code, error.to_string())
    }
}

impl From<geminga_metadata::Error> for LedgerError {
    fn from(error: geminga_metadata::Error) -> Self {
        use geminga_metadata::Error;
        match error {
            Error::Unavailable(_) | Error::Unknown(_) | Error::Refused(_) | Error::LeaseExpired => {
                Self::Unavailable(error.to_string())
            }
            Error::TooLarge(message) => Self::Invalid(message),
            Error::Unsupported(message) => Self::Unsupported(message),
            Error::Damaged(message) => Self::Damaged(message),
        }
    }
}
