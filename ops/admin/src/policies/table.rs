//! Each of Pulsar's policies that Geminga has: its names, and its value both ways.

use geminga_protocol::policy::{BacklogAction, EffectivePolicies, Limit, Policies};
use geminga_protocol::schema::Compatibility;
use serde_json::{Value, json};

use crate::fields::{Fields, typed, unsupported};
use crate::reply::{Answer, Refusal};

const MINUTE_MS: u64 = 60_000;
const MIB: u64 = 1 << 20;

pub(super) struct Policy {
    /// The last part of its route on a namespace.
    pub namespace: &'static str,
    /// The same on a topic.
    pub topic: Option<&'static str>,
    /// Its field in a namespace's document.
    pub field: Option<&'static str>,
    /// The policies that it stands for.
    pub ours: &'static [&'static str],
    pub unset: Unset,
    pub show: fn(&EffectivePolicies) -> Value,
    pub read: fn(Value, &mut Policies) -> Answer<()>,
}

/// What a namespace shows for a policy that it does not set.
#[derive(Clone, Copy)]
pub(super) enum Unset {
    Nothing,
    Inherited,
    Undefined,
}

pub(super) const POLICIES: &[Policy] = &[
    Policy {
        namespace: "replication",
        topic: Some("replication"),
        field: Some("replication_clusters"),
        ours: &["regions"],
        unset: Unset::Inherited,
        show: |all| json!(all.regions),
        read: |json, set| typed("the clusters", json).map(|regions| set.regions = Some(regions)),
    },
    Policy {
        namespace: "retention",
        topic: Some("retention"),
        field: Some("retention_policies"),
        ours: &["retention_ms", "retention_bytes"],
        unset: Unset::Nothing,
        show: |all| {
            json!({
                "retentionTimeInMinutes": in_units(all.retention_ms, MINUTE_MS, -1).min(i32::MAX.into()),
                "retentionSizeInMB": in_units(all.retention_bytes, MIB, -1),
            })
        },
        read: retention,
    },
    Policy {
        namespace: "messageTTL",
        topic: Some("messageTTL"),
        field: Some("message_ttl_in_seconds"),
        ours: &["ttl_ms"],
        unset: Unset::Nothing,
        show: |all| in_units(all.ttl_ms, 1000, 0).into(),
        read: |json, set| off_at_zero("the TTL", json, 1000).map(|limit| set.ttl_ms = Some(limit)),
    },
    Policy {
        namespace: "backlogQuota",
        topic: Some("backlogQuota"),
        field: Some("backlog_quota_map"),
        ours: &["backlog_bytes", "backlog_action"],
        unset: Unset::Nothing,
        show: |all| {
            let evicts = all.backlog_action == BacklogAction::DropOldest;
            let policy = if evicts { "consumer_backlog_eviction" } else { "producer_request_hold" };
            let size = in_units(all.backlog_bytes, 1, -1);
            json!({"limit": size, "limitSize": size, "limitTime": -1, "policy": policy})
        },
        read: backlog_quota,
    },
    Policy {
        namespace: "deduplication",
        topic: Some("deduplicationEnabled"),
        field: Some("deduplicationEnabled"),
        ours: &["deduplication"],
        unset: Unset::Nothing,
        show: |all| all.deduplication.into(),
        read: |json, set| typed("deduplication", json).map(|on| set.deduplication = Some(on)),
    },
    Policy {
        namespace: "schemaCompatibilityStrategy",
        topic: Some("schemaCompatibilityStrategy"),
        field: Some("schema_compatibility_strategy"),
        ours: &["schema_compatibility"],
        unset: Unset::Undefined,
        show: |all| strategy_name(all.schema_compatibility).into(),
        read: strategy,
    },
    Policy {
        namespace: "isAllowAutoUpdateSchema",
        topic: None,
        field: Some("is_allow_auto_update_schema"),
        ours: &["schema_auto_update"],
        unset: Unset::Inherited,
        show: |all| all.schema_auto_update.into(),
        read: |json, set| typed("isAllowAutoUpdateSchema", json).map(|on| set.schema_auto_update = Some(on)),
    },
    Policy {
        namespace: "compactionThreshold",
        topic: Some("compactionThreshold"),
        field: Some("compaction_threshold"),
        ours: &["compaction_bytes"],
        unset: Unset::Nothing,
        show: |all| in_units(all.compaction_bytes, 1, 0).into(),
        read: |json, set| {
            off_at_zero("the threshold", json, 1).map(|limit| set.compaction_bytes = Some(limit))
        },
    },
    Policy {
        namespace: "maxUnackedMessagesPerConsumer",
        topic: Some("maxUnackedMessagesOnConsumer"),
        field: Some("max_unacked_messages_per_consumer"),
        ours: &["unacked_messages"],
        unset: Unset::Nothing,
        show: |all| in_units(all.unacked_messages, 1, 0).into(),
        read: |json, set| off_at_zero("the count", json, 1).map(|limit| set.unacked_messages = Some(limit)),
    },
    Policy {
        namespace: "publishRate",
        topic: Some("publishRate"),
        field: None,
        ours: &["publish_messages_per_s", "publish_bytes_per_s"],
        unset: Unset::Nothing,
        show: |all| {
            json!({
                "publishThrottlingRateInMsg": in_units(all.publish_messages_per_s, 1, -1),
                "publishThrottlingRateInByte": in_units(all.publish_bytes_per_s, 1, -1),
            })
        },
        read: |json, set| {
            let mut fields = Fields::of(json)?;
            set.publish_messages_per_s = Some(rate(&mut fields, "publishThrottlingRateInMsg")?);
            set.publish_bytes_per_s = Some(rate(&mut fields, "publishThrottlingRateInByte")?);
            fields.finish()
        },
    },
    Policy {
        namespace: "subscriptionDispatchRate",
        topic: Some("subscriptionDispatchRate"),
        field: None,
        ours: &["dispatch_messages_per_s", "dispatch_bytes_per_s"],
        unset: Unset::Nothing,
        show: |all| {
            json!({
                "dispatchThrottlingRateInMsg": in_units(all.dispatch_messages_per_s, 1, -1),
                "dispatchThrottlingRateInByte": in_units(all.dispatch_bytes_per_s, 1, -1),
                "ratePeriodInSecond": 1,
            })
        },
        read: |json, set| {
            let mut fields = Fields::of(json)?;
            if fields.take::<i64>("ratePeriodInSecond")?.is_some_and(|period| period > 1) {
                return Err(unsupported("ratePeriodInSecond", "give the rate for 1 second"));
            }
            set.dispatch_messages_per_s = Some(rate(&mut fields, "dispatchThrottlingRateInMsg")?);
            set.dispatch_bytes_per_s = Some(rate(&mut fields, "dispatchThrottlingRateInByte")?);
            fields.finish()
        },
    },
    Policy {
        namespace: "persistence",
        topic: Some("persistence"),
        field: Some("persistence"),
        ours: &["replicas", "ack_quorum"],
        unset: Unset::Nothing,
        show: |all| {
            json!({
                "bookkeeperEnsemble": all.replicas,
                "bookkeeperWriteQuorum": all.replicas,
                "bookkeeperAckQuorum": all.ack_quorum,
            })
        },
        read: |json, set| {
            let mut fields = Fields::of(json)?;
            set.replicas = Some(fields.require("bookkeeperWriteQuorum")?);
            set.ack_quorum = Some(fields.require("bookkeeperAckQuorum")?);
            if fields.take::<u8>("bookkeeperEnsemble")?.is_some_and(|size| Some(size) != set.replicas) {
                return Err(unsupported(
                    "bookkeeperEnsemble",
                    "ledgers are not striped, so make it the write quorum",
                ));
            }
            fields.finish()
        },
    },
    Policy {
        namespace: "autoTopicCreation",
        topic: None,
        field: Some("autoTopicCreationOverride"),
        ours: &["auto_create", "auto_create_partitions"],
        unset: Unset::Nothing,
        show: |all| {
            let count = Some(all.auto_create_partitions).filter(|count| *count > 1);
            let kind = if count.is_some() { "partitioned" } else { "non-partitioned" };
            json!({"allowAutoTopicCreation": all.auto_create, "topicType": kind, "defaultNumPartitions": count})
        },
        read: auto_creation,
    },
];

const STRATEGIES: [(&str, Compatibility); 8] = [
    ("ALWAYS_COMPATIBLE", Compatibility::Always),
    ("ALWAYS_INCOMPATIBLE", Compatibility::Never),
    ("BACKWARD", Compatibility::Backward),
    ("BACKWARD_TRANSITIVE", Compatibility::BackwardTransitive),
    ("FORWARD", Compatibility::Forward),
    ("FORWARD_TRANSITIVE", Compatibility::ForwardTransitive),
    ("FULL", Compatibility::Full),
    ("FULL_TRANSITIVE", Compatibility::FullTransitive),
];

pub(crate) fn strategy_name(rule: Compatibility) -> &'static str {
    STRATEGIES.iter().find(|(_, known)| *known == rule).map_or("UNDEFINED", |(name, _)| name)
}

fn strategy(json: Value, set: &mut Policies) -> Answer<()> {
    let name: String = typed("the strategy", json)?;
    set.schema_compatibility = STRATEGIES.iter().find(|(known, _)| *known == name).map(|(_, rule)| *rule);
    if set.schema_compatibility.is_none() && name != "UNDEFINED" {
        let known = STRATEGIES.map(|(name, _)| name).join(", ");
        return Err(crate::request::malformed(format!("{name} is not a strategy: use one of {known}")));
    }
    Ok(())
}

fn retention(json: Value, set: &mut Policies) -> Answer<()> {
    let mut fields = Fields::of(json)?;
    let mut limit = |name, unit: u64| match fields.require::<i64>(name)? {
        -1 => Ok(Limit::Unlimited),
        count @ 0.. => Ok(Limit::Max(unit.saturating_mul(count as u64))),
        count => Err(Refusal::precondition(format!("{name} is -1 for no limit, or at least 0, not {count}"))),
    };
    let (time, size) = (limit("retentionTimeInMinutes", MINUTE_MS)?, limit("retentionSizeInMB", MIB)?);
    // Whoever gives one 0 means "no limit" by it, and would lose what the other was meant to keep.
    if (time == Limit::Max(0)) != (size == Limit::Max(0)) {
        return Err(Refusal::precondition(
            "retention's time and size are both 0 or neither is: use -1 for no limit",
        ));
    }
    (set.retention_ms, set.retention_bytes) = (Some(time), Some(size));
    fields.finish()
}

fn backlog_quota(json: Value, set: &mut Policies) -> Answer<()> {
    let mut fields = Fields::of(json)?;
    let older = fields.take::<i64>("limit")?;
    let size = match older {
        Some(older) => fields.take("limitSize")?.unwrap_or(older),
        None => fields.require("limitSize")?,
    };
    set.backlog_bytes = Some(u64::try_from(size).map_or(Limit::Unlimited, Limit::Max));
    set.backlog_action = Some(match &*fields.require::<String>("policy")? {
        "producer_request_hold" | "producer_exception" => BacklogAction::Refuse,
        "consumer_backlog_eviction" => BacklogAction::DropOldest,
        other => {
            let advice = format!("use producer_request_hold or consumer_backlog_eviction, not {other}");
            return Err(unsupported("policy", &advice));
        }
    });
    fields.finish()
}

fn auto_creation(json: Value, set: &mut Policies) -> Answer<()> {
    let mut fields = Fields::of(json)?;
    let allowed = fields.require("allowAutoTopicCreation")?;
    let (kind, count) = (fields.take::<String>("topicType")?, fields.take::<u32>("defaultNumPartitions")?);
    set.auto_create = Some(allowed);
    set.auto_create_partitions = match (kind.as_deref(), count) {
        _ if !allowed => None,
        (Some("partitioned"), Some(2..)) => count,
        (None | Some("non-partitioned"), None | Some(0)) => Some(1),
        (None | Some("partitioned" | "non-partitioned"), _) => {
            return Err(unsupported(
                "defaultNumPartitions",
                "give 2 or more if partitioned, and otherwise none",
            ));
        }
        _ => return Err(unsupported("topicType", "use partitioned or non-partitioned")),
    };
    fields.finish()
}

/// Rounded up, so that a small limit does not read as 0. `unlimited` is Pulsar's number for no limit.
fn in_units(limit: Limit, unit: u64, unlimited: i64) -> i64 {
    limit.get().map_or(unlimited, |max| max.div_ceil(unit).try_into().unwrap_or(i64::MAX))
}

fn off_at_zero(what: &str, json: Value, unit: u64) -> Answer<Limit> {
    match typed::<i64>(what, json)? {
        0 => Ok(Limit::Unlimited),
        count @ 1.. => Ok(Limit::Max(unit.saturating_mul(count as u64))),
        count => Err(Refusal::precondition(format!("{what} is 0 to turn it off, or more, not {count}"))),
    }
}

fn rate(fields: &mut Fields, name: &str) -> Answer<Limit> {
    Ok(fields
        .take::<i64>(name)?
        .filter(|rate| *rate > 0)
        .map_or(Limit::Unlimited, |rate| Limit::Max(rate as u64)))
}
