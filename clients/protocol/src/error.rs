//! The error that crosses the wire, and what a caller does about each code.

use serde::{Deserialize, Serialize};

/// A result whose error can cross the wire.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed request: a stable code, and a line that says what happened and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    /// Makes an error.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The request is wrong as it stands.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::INVALID, message)
    }

    /// The request had no effect and may succeed later.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::UNAVAILABLE, message)
    }

    /// The stable code.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// What the caller does next.
    pub fn remedy(&self) -> Remedy {
        self.code.remedy()
    }
}

/// What the caller does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Wait, look the partition up again, and repeat the request.
    Retry,
    /// Change the request.
    FixRequest,
    /// Report it. Repeating the request helps only after something else has changed.
    GiveUp,
}

/// Why a request failed. Numbers are never reused, and a client treats one it does not know as final.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ErrorCode(u16);

macro_rules! codes {
    ($($(#[$doc:meta])* $name:ident = $number:literal, $remedy:ident;)*) => {
        impl ErrorCode {
            $($(#[$doc])* pub const $name: Self = Self($number);)*

            /// What the caller does next.
            pub fn remedy(self) -> Remedy {
                match self.0 {
                    $($number => Remedy::$remedy,)*
                    _ => Remedy::GiveUp,
                }
            }
        }

        impl std::fmt::Debug for ErrorCode {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.0 {
                    $($number => f.write_str(stringify!($name)),)*
                    other => write!(f, "ErrorCode({other})"),
                }
            }
        }
    };
}

codes! {
    /// A name, value or batch is malformed, or the request breaks a rule.
    INVALID = 1, FixRequest;
    /// The tenant, namespace, topic, partition or subscription does not exist.
    NOT_FOUND = 2, FixRequest;
    /// It exists already.
    ALREADY_EXISTS = 3, FixRequest;
    /// A message is over the size limit.
    TOO_LARGE = 4, FixRequest;
    /// The request had no effect, because something it needs is down or still loading.
    UNAVAILABLE = 5, Retry;
    /// Another broker owns the partition.
    NOT_OWNER = 6, Retry;
    /// The producer or consumer is no longer attached, and the request had no effect. Attach again.
    DETACHED = 7, Retry;
    /// The request may or may not have taken effect.
    OUTCOME_UNKNOWN = 8, Retry;
    /// The publish was over a rate limit and was not stored.
    THROTTLED = 9, Retry;
    /// Another producer or consumer is in the way, or what was to be deleted is in use.
    BUSY = 10, GiveUp;
    /// Another producer took the topic over.
    FENCED = 11, GiveUp;
    /// The backlog is over its quota, so the publish was not stored.
    QUOTA_EXCEEDED = 12, GiveUp;
    /// The storage nodes are out of space, so the publish was not stored.
    STORAGE_FULL = 13, GiveUp;
    /// Fewer storage nodes are registered than the topic has replicas.
    TOO_FEW_NODES = 14, GiveUp;
    /// Stored data is damaged, and no good copy answered.
    DAMAGED = 15, GiveUp;
    /// The two sides share no version of a protocol or format.
    UNSUPPORTED = 16, GiveUp;
    /// The topic does not take this schema.
    INCOMPATIBLE_SCHEMA = 17, FixRequest;
    /// The credentials are missing, wrong or expired.
    UNAUTHENTICATED = 18, GiveUp;
    /// The role lacks the right.
    FORBIDDEN = 19, GiveUp;
    /// An idempotent Kafka producer's batch does not follow its last one, and was not stored.
    OUT_OF_SEQUENCE = 20, GiveUp;
    /// An idempotent Kafka producer has started a later epoch than its batch's, or a commit is of an earlier log.
    OLD_EPOCH = 21, GiveUp;
    /// The metadata store is out of space or denies the server's role, so the request had no effect.
    METADATA_REFUSED = 22, GiveUp;
    /// The transaction is not open: it has ended, or has timed out.
    NOT_OPEN = 23, GiveUp;
    /// The answer depends on a transaction that is still open.
    UNDECIDED = 24, GiveUp;
    /// The transaction has acked a message that is acked already, or that another has. It has to abort.
    CONFLICT = 25, GiveUp;
    /// Only the namespace's home can do that, and this region is a standby.
    NOT_HOME = 26, GiveUp;
}
