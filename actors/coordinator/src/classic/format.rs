//! A classic group as it is stored.

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, Timestamp};

use super::member::Member;
use super::{Join, Membership, Phase};
use crate::Identity;
use crate::format::{decode, encode, unknown};
use crate::member::Presence;

/// Each is stored as its place here.
const PHASES: [Phase; 4] =
    [Phase::Empty, Phase::PreparingRebalance, Phase::CompletingRebalance, Phase::Stable];

#[derive(prost::Message)]
struct StoredGeneration {
    #[prost(uint32, tag = "1")]
    phase: u32,
    #[prost(int32, tag = "2")]
    generation: i32,
    #[prost(string, tag = "3")]
    protocol: String,
    #[prost(string, tag = "4")]
    leader: String,
}

#[derive(prost::Message)]
struct StoredMember {
    #[prost(string, optional, tag = "1")]
    instance: Option<String>,
    #[prost(string, tag = "2")]
    client_id: String,
    #[prost(string, tag = "3")]
    host: String,
    #[prost(uint64, tag = "4")]
    session_timeout_ms: u64,
    #[prost(uint64, tag = "5")]
    rebalance_timeout_ms: u64,
    #[prost(string, tag = "6")]
    protocol_type: String,
    #[prost(message, repeated, tag = "7")]
    protocols: Vec<StoredProtocol>,
    #[prost(bytes = "vec", tag = "8")]
    share: Vec<u8>,
}

#[derive(prost::Message)]
struct StoredProtocol {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "vec", tag = "2")]
    metadata: Vec<u8>,
}

pub(super) fn encode_generation(group: &Membership) -> Bytes {
    let phase = PHASES.iter().position(|phase| *phase == group.phase).expect("every phase is listed");
    encode(StoredGeneration {
        phase: phase as u32,
        generation: group.generation,
        protocol: group.protocol.clone(),
        leader: group.leader.clone(),
    })
}

/// A group with no members yet.
pub(super) fn decode_generation(value: &[u8]) -> Result<Membership> {
    let StoredGeneration { phase, generation, protocol, leader } = decode(value)?;
    let phase = *PHASES.get(phase as usize).ok_or_else(|| unknown(format_args!("the phase {phase}")))?;
    Ok(Membership { phase, generation, protocol, leader, ..Membership::default() })
}

pub(super) fn encode_member(Member { join, share, .. }: &Member) -> Bytes {
    let protocol = |(name, metadata): &(String, Bytes)| StoredProtocol {
        name: name.clone(),
        metadata: metadata.to_vec(),
    };
    encode(StoredMember {
        instance: join.who.instance.clone(),
        client_id: join.client_id.clone(),
        host: join.host.clone(),
        session_timeout_ms: join.session_timeout.as_millis() as u64,
        rebalance_timeout_ms: join.rebalance_timeout.as_millis() as u64,
        protocol_type: join.protocol_type.clone(),
        protocols: join.protocols.iter().map(protocol).collect(),
        share: share.to_vec(),
    })
}

pub(super) fn decode_member(id: String, value: &[u8], now: Timestamp) -> Result<Member> {
    let stored: StoredMember = decode(value)?;
    let join = Join {
        who: Identity { member: id, instance: stored.instance },
        client_id: stored.client_id,
        host: stored.host,
        session_timeout: Duration::from_millis(stored.session_timeout_ms),
        rebalance_timeout: Duration::from_millis(stored.rebalance_timeout_ms),
        protocol_type: stored.protocol_type,
        protocols: stored.protocols.into_iter().map(|it| (it.name, it.metadata.into())).collect(),
        takes_id_first: false,
    };
    Ok(Member { share: stored.share.into(), presence: Presence::restored(now), ..Member::new(join, now) })
}
