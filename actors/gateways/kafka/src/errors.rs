//! Kafka's error codes, and which of them each of our errors is.

use geminga_protocol::{Error, ErrorCode, Remedy};

use crate::wire::{Field, Parsed, Reader, Writer};

macro_rules! codes {
    ($($(#[$attribute:meta])* $name:ident = $number:literal,)*) => {
        /// The names and numbers are the protocol's.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(i16)]
        #[allow(missing_docs)]
        pub enum Code {
            $($(#[$attribute])* $name = $number,)*
        }

        impl Code {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

codes! {
    UnknownServerError = -1,
    #[default]
    None = 0,
    OffsetOutOfRange = 1,
    CorruptMessage = 2,
    UnknownTopicOrPartition = 3,
    LeaderNotAvailable = 5,
    NotLeaderOrFollower = 6,
    RequestTimedOut = 7,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    CoordinatorLoadInProgress = 14,
    CoordinatorNotAvailable = 15,
    NotCoordinator = 16,
    InvalidTopic = 17,
    NotEnoughReplicas = 19,
    InvalidRequiredAcks = 21,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    TopicAuthorizationFailed = 29,
    GroupAuthorizationFailed = 30,
    ClusterAuthorizationFailed = 31,
    InvalidTimestamp = 32,
    UnsupportedSaslMechanism = 33,
    IllegalSaslState = 34,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    InvalidRequest = 42,
    PolicyViolation = 44,
    OutOfOrderSequenceNumber = 45,
    DuplicateSequenceNumber = 46,
    InvalidProducerEpoch = 47,
    InvalidTxnState = 48,
    InvalidProducerIdMapping = 49,
    InvalidTransactionTimeout = 50,
    ConcurrentTransactions = 51,
    TransactionalIdAuthorizationFailed = 53,
    SecurityDisabled = 54,
    OperationNotAttempted = 55,
    KafkaStorageError = 56,
    SaslAuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    FetchSessionIdNotFound = 70,
    FencedLeaderEpoch = 74,
    UnsupportedCompressionType = 76,
    MemberIdRequired = 79,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    ElectionNotNeeded = 84,
    NoReassignmentInProgress = 85,
    GroupSubscribedToTopic = 86,
    InvalidRecord = 87,
    UnstableOffsetCommit = 88,
    ProducerFenced = 90,
    UnknownTopicId = 100,
    TransactionalIdNotFound = 105,
    FencedMemberEpoch = 110,
    UnreleasedInstanceId = 111,
    UnsupportedAssignor = 112,
    StaleMemberEpoch = 113,
    MismatchedEndpointType = 114,
    UnsupportedEndpointType = 115,
    TransactionAbortable = 120,
    InvalidRecordState = 121,
    ShareSessionNotFound = 122,
    InvalidShareSessionEpoch = 123,
    InvalidRegularExpression = 128,
    ShareSessionLimitReached = 133,
}

impl Field for Code {
    fn read(from: &mut Reader) -> Parsed<Self> {
        let number: i16 = from.read()?;
        Ok(Self::ALL.iter().copied().find(|code| *code as i16 == number).unwrap_or(Self::UnknownServerError))
    }

    fn write(&self, out: &mut Writer) {
        (*self as i16).write(out);
    }
}

/// Why a request, or its part for one topic or partition, failed. Not every reply has room for the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// For an error of the catalog, where what breaks a rule is a config, and no other broker would do better.
    pub fn for_admin(error: Error) -> Self {
        match Self::from(error) {
            Self { code: Code::InvalidRequest, message } => Self::new(Code::InvalidConfig, message),
            Self { code: Code::NotLeaderOrFollower, message } => Self::new(Code::RequestTimedOut, message),
            other => other,
        }
    }

    /// For a request about something other than a topic, which has this code for a right that is lacking.
    pub fn denied_as(self, code: Code) -> Self {
        if self.code == Code::TopicAuthorizationFailed { Self { code, ..self } } else { self }
    }

    /// Where a reply is about partitions, clients expect a topic that cannot exist to be called unknown.
    pub fn for_partition(self) -> Self {
        match self.code {
            Code::InvalidTopic => Self { code: Code::UnknownTopicOrPartition, ..self },
            _ => self,
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            ErrorCode::INVALID => Code::InvalidRequest,
            ErrorCode::NOT_FOUND => Code::UnknownTopicOrPartition,
            ErrorCode::ALREADY_EXISTS => Code::TopicAlreadyExists,
            ErrorCode::TOO_LARGE => Code::MessageTooLarge,
            ErrorCode::OUTCOME_UNKNOWN => Code::RequestTimedOut,
            ErrorCode::BUSY | ErrorCode::FENCED => Code::PolicyViolation,
            ErrorCode::STORAGE_FULL | ErrorCode::METADATA_REFUSED | ErrorCode::DAMAGED => {
                Code::KafkaStorageError
            }
            ErrorCode::OUT_OF_SEQUENCE => Code::OutOfOrderSequenceNumber,
            ErrorCode::NOT_OPEN => Code::InvalidTxnState,
            ErrorCode::OLD_EPOCH => Code::InvalidProducerEpoch,
            ErrorCode::FORBIDDEN | ErrorCode::UNAUTHENTICATED => Code::TopicAuthorizationFailed,
            // Every client retries on this code, and knows that nothing was stored. A backlog passes too.
            ErrorCode::TOO_FEW_NODES | ErrorCode::QUOTA_EXCEEDED => Code::NotEnoughReplicas,
            _ if error.remedy() == Remedy::Retry => Code::NotLeaderOrFollower,
            _ => Code::UnknownServerError,
        };
        Self::new(code, error.to_string())
    }
}

/// The code that stands for an outcome.
pub(crate) fn code_of<T>(outcome: &Result<T, Refusal>) -> Code {
    outcome.as_ref().err().map_or(Code::None, |refusal| refusal.code)
}

/// The message that goes with that code.
pub(crate) fn message_of<T>(outcome: &Result<T, Refusal>) -> Option<String> {
    outcome.as_ref().err().map(|refusal| refusal.message.clone())
}
