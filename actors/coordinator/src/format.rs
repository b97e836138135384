//! How groups are kept in an internal partition. Each value is a Protocol Buffers message.
//!
//! | Key, after `groups/<name>\t` | Value |
//! |---|---|
//! | `usage` | when the group was last used, and how |
//! | `classic` | the generation of a classic group that has members |
//! | `classic/<member id>` | one of those members |
//! | `consumer` | the epochs of a group of the consumer protocol that has members |
//! | `consumer/<member id>` | one of those members |
//! | `topics` | the topics that they subscribe to |
//!
//! A member is a value of its own, so that a change to one does not write them all.

use bytes::Bytes;
use geminga_protocol::{Error, ErrorCode, Result, SubscriptionName};
use prost::Message;

/// What the keys of all groups begin with.
pub const KEY_PREFIX: &str = "groups/";
/// Ends a group's name in a key. A name has no control character.
const NAME_END: char = '\t';

/// A key's new value, or `None` if it is deleted.
pub type Change = (String, Option<Bytes>);

/// One value of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Usage,
    Classic,
    ClassicMember(String),
    Consumer,
    ConsumerMember(String),
    Topics,
}

impl Part {
    pub fn key(&self, group: &SubscriptionName) -> String {
        let (kind, member) = match self {
            Self::Usage => ("usage", ""),
            Self::Classic => ("classic", ""),
            Self::ClassicMember(id) => ("classic/", id.as_str()),
            Self::Consumer => ("consumer", ""),
            Self::ConsumerMember(id) => ("consumer/", id.as_str()),
            Self::Topics => ("topics", ""),
        };
        format!("{KEY_PREFIX}{group}{NAME_END}{kind}{member}")
    }

    pub fn of_key(key: &str) -> Result<(SubscriptionName, Self)> {
        let named = key.strip_prefix(KEY_PREFIX).and_then(|rest| rest.split_once(NAME_END));
        let (group, rest) = named.ok_or_else(|| unknown(format_args!("the key {key:?}")))?;
        let part = match (rest, rest.split_once('/')) {
            ("usage", _) => Self::Usage,
            ("classic", _) => Self::Classic,
            ("consumer", _) => Self::Consumer,
            ("topics", _) => Self::Topics,
            (_, Some(("classic", id))) => Self::ClassicMember(id.into()),
            (_, Some(("consumer", id))) => Self::ConsumerMember(id.into()),
            _ => return Err(unknown(format_args!("the key {key:?}"))),
        };
        Ok((group.parse()?, part))
    }
}

/// What one group has changed.
pub(crate) type Parts = Vec<(Part, Option<Bytes>)>;

pub(crate) fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub(crate) fn decode<M: Message + Default>(value: &[u8]) -> Result<M> {
    M::decode(value).map_err(|error| {
        Error::new(ErrorCode::DAMAGED, format!("a coordinator's stored value is malformed: {error}"))
    })
}

/// The refusal of what a later version wrote.
pub(crate) fn unknown(what: impl std::fmt::Display) -> Error {
    let message = format!(
        "a coordinator's stored state has {what}, which this build does not know: upgrade this broker"
    );
    Error::new(ErrorCode::UNSUPPORTED, message)
}
