//! A group of the consumer protocol as it is stored.

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, Timestamp};

use super::member::{Member, Profile, SESSION};
use crate::assignment::{Assignor, StoredPartitions, Subscription};
use crate::format::{decode, encode, unknown};
use crate::member::Presence;

#[derive(prost::Message)]
struct StoredEpochs {
    #[prost(int32, tag = "1")]
    epoch: i32,
    #[prost(int32, tag = "2")]
    target_epoch: i32,
}

#[derive(prost::Message)]
struct StoredMember {
    #[prost(string, optional, tag = "1")]
    instance: Option<String>,
    #[prost(string, tag = "2")]
    client_id: String,
    #[prost(string, tag = "3")]
    host: String,
    #[prost(string, optional, tag = "4")]
    rack: Option<String>,
    #[prost(uint64, tag = "5")]
    rebalance_timeout_ms: u64,
    #[prost(string, repeated, tag = "6")]
    names: Vec<String>,
    #[prost(string, optional, tag = "7")]
    pattern: Option<String>,
    #[prost(string, optional, tag = "8")]
    assignor: Option<String>,
    #[prost(sint32, tag = "9")]
    epoch: i32,
    #[prost(sint32, tag = "10")]
    known_epoch: i32,
    #[prost(message, repeated, tag = "11")]
    assigned: Vec<StoredPartitions>,
    #[prost(message, repeated, tag = "12")]
    revoking: Vec<StoredPartitions>,
    #[prost(message, repeated, tag = "13")]
    target: Vec<StoredPartitions>,
    #[prost(bool, tag = "14")]
    is_sharing: bool,
    /// It is absent if it is the default.
    #[prost(uint64, optional, tag = "15")]
    session_ms: Option<u64>,
}

pub(super) fn encode_epochs(epoch: i32, target_epoch: i32) -> Bytes {
    encode(StoredEpochs { epoch, target_epoch })
}

pub(super) fn decode_epochs(value: &[u8]) -> Result<(i32, i32)> {
    decode(value).map(|StoredEpochs { epoch, target_epoch }| (epoch, target_epoch))
}

pub(super) fn encode_member(member: &Member) -> Bytes {
    let Profile { instance, client_id, host, rack, rebalance_timeout, subscription, assignor, is_sharing } =
        member.profile.clone();
    encode(StoredMember {
        instance,
        client_id,
        host,
        rack,
        rebalance_timeout_ms: rebalance_timeout.as_millis() as u64,
        names: subscription.names.into_iter().collect(),
        pattern: subscription.pattern,
        assignor: assignor.map(|assignor| assignor.name().into()),
        epoch: member.epoch,
        known_epoch: member.known_epoch,
        assigned: StoredPartitions::of(&member.assigned),
        revoking: StoredPartitions::of(&member.revoking),
        target: StoredPartitions::of(&member.target),
        is_sharing,
        session_ms: (member.session != SESSION).then_some(member.session.as_millis() as u64),
    })
}

pub(super) fn decode_member(value: &[u8], now: Timestamp) -> Result<Member> {
    let stored: StoredMember = decode(value)?;
    let assignor =
        |name: String| Assignor::named(&name).ok_or_else(|| unknown(format_args!("the assignor {name}")));
    let profile = Profile {
        instance: stored.instance,
        client_id: stored.client_id,
        host: stored.host,
        rack: stored.rack,
        rebalance_timeout: Duration::from_millis(stored.rebalance_timeout_ms),
        subscription: Subscription { names: stored.names.into_iter().collect(), pattern: stored.pattern },
        assignor: stored.assignor.map(assignor).transpose()?,
        is_sharing: stored.is_sharing,
    };
    Ok(Member {
        epoch: stored.epoch,
        known_epoch: stored.known_epoch,
        revoke_by: (!stored.revoking.is_empty()).then(|| now + profile.rebalance_timeout),
        assigned: StoredPartitions::join(stored.assigned),
        revoking: StoredPartitions::join(stored.revoking),
        target: StoredPartitions::join(stored.target),
        presence: Presence::restored(now),
        session: stored.session_ms.map_or(SESSION, Duration::from_millis),
        profile,
    })
}
