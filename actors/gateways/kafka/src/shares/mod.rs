//! The APIs of share groups, whose members take messages one by one from partitions that they read together.
//!
//! A member sends heartbeats to its group's coordinator, and has a **share session** with each broker that it fetches from.
//! The session attaches it to the group's subscription in each partition, which has all the rules of delivery.

mod acknowledge;
mod attachments;
mod fetch;
pub(crate) mod members;
pub(crate) mod offsets;
mod sessions;
mod share_session;

use std::collections::BTreeMap;

use geminga_protocol::{Error, ErrorCode};

pub(crate) use self::acknowledge::acknowledge;
pub(crate) use self::fetch::fetch;
pub(crate) use self::sessions::{OpenedSessions, ShareSessions};
use crate::errors::{Code, Refusal};
use crate::wire::Uuid;

/// A partition, by its topic's id.
type Place = (Uuid, i32);

/// Gathers what a reply has for each partition under its topic.
fn by_topic<Topic: Ord, T>(partitions: impl IntoIterator<Item = (Topic, T)>) -> BTreeMap<Topic, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition) in partitions {
        topics.entry(topic).or_default().push(partition);
    }
    topics
}

/// A partition's error as a member's request gets it. Clients hand a code that they do not expect to the application.
fn for_member(error: Error) -> Refusal {
    let cause = error.code();
    let refusal = Refusal::from(error);
    let code = match (cause, refusal.code) {
        (ErrorCode::FENCED, _) => Code::InvalidRecordState,
        (ErrorCode::BUSY, _) => Code::InvalidGroupId,
        (ErrorCode::DAMAGED, _) => Code::CorruptMessage,
        (_, Code::RequestTimedOut | Code::NotEnoughReplicas) => Code::NotLeaderOrFollower,
        (_, code) => code,
    };
    Refusal { code, ..refusal }
}
