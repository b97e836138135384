//! Why a call on the store failed, and whether it may have had an effect.

use geminga_protocol::ErrorCode;

/// The result of a call on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Only after [`Error::Unknown`] can it have had an effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The store could not be reached or could not serve. The call may succeed later.
    #[error("the metadata store is unavailable ({0}): try again once it is back")]
    Unavailable(String),
    /// The write may have been applied, or may yet be.
    #[error("a metadata write may or may not have happened ({0}): check before repeating it")]
    Unknown(String),
    /// The store answers and refuses, since it is full or denies this node's role. An operator must act.
    #[error("{0}")]
    Refused(String),
    /// The lease has expired or was revoked.
    #[error("a metadata lease has expired: try again under a new one")]
    LeaseExpired,
    /// The request is over one of the store's limits.
    #[error("{0}")]
    TooLarge(String),
    /// Stored data has a version that this build does not know.
    #[error("{0}")]
    Unsupported(String),
    /// Stored data cannot be decoded.
    #[error("{0}")]
    Damaged(String),
}

/// A store that cannot be opened, as one line that says why and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(pub(crate) String);

impl Error {
    /// Whether the call is certain to have changed nothing.
    #[cfg(test)]
    pub(crate) fn had_no_effect(&self) -> bool {
        !matches!(self, Self::Unknown(_))
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Unknown(_) | Self::Refused(_))
    }
}

impl From<Error> for geminga_protocol::Error {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Unavailable(_) | Error::LeaseExpired => ErrorCode::UNAVAILABLE,
            Error::Unknown(_) => ErrorCode::OUTCOME_UNKNOWN,
            Error::Refused(_) => ErrorCode::METADATA_REFUSED,
            Error::TooLarge(_) => ErrorCode::TOO_LARGE,
            Error::Unsupported(_) => ErrorCode::UNSUPPORTED,
            Error::Damaged(_) => ErrorCode::DAMAGED,
        };
        Self::new(code, error.to_string())
    }
}
