//! Which settings are valid, and which are in force.

use geminga_protocol::limits::PARTITIONS_MAX;
use geminga_protocol::policy::{EffectivePolicies, Policies};
use geminga_protocol::{Error, Region, Result};

use crate::{Definition, Scope, quorum};

/// With the longest names, this many still fit in one record.
const ROLES_MAX: usize = 1000;
/// Every commit looks through them, and every ledger's description has them.
const LOCAL_GROUPS_MAX: usize = 64;

/// The policies in force below a line of definitions, tenant first.
///
/// A level above can change after the levels below were checked, and defaults differ between regions, so the
/// quorum is worked out and forbidden regions are left out here.
pub(crate) fn effective<'a>(
    defaults: &EffectivePolicies,
    lineage: impl IntoIterator<Item = &'a Definition> + Clone,
) -> EffectivePolicies {
    let mut policies =
        lineage.clone().into_iter().fold(defaults.clone(), |above, level| above.with(&level.policies));
    policies.ack_quorum = quorum::in_force(&policies, lineage.clone());
    for allowed in lineage.into_iter().filter_map(|level| level.allowed_regions.as_ref()) {
        policies.regions.retain(|region| allowed.contains(region));
    }
    policies
}

/// Puts lists of regions in order, without repeats.
pub(crate) fn normalize(definition: &mut Definition) {
    for regions in [&mut definition.policies.regions, &mut definition.allowed_regions].into_iter().flatten() {
        regions.sort();
        regions.dedup();
    }
}

/// The regions that `new` names in a list that has changed.
pub(crate) fn named_regions<'a>(old: Option<&Definition>, new: &'a Definition) -> Vec<&'a Region> {
    let changed = |list: fn(&Definition) -> &Option<Vec<Region>>| {
        list(new).iter().filter(move |_| old.map(list) != Some(list(new))).flatten()
    };
    let held =
        changed(|level| &level.policies.regions).chain(changed(|level| &level.policies.source_regions));
    held.chain(changed(|level| &level.allowed_regions)).collect()
}

/// Checks a change from `old` to `new` under the definitions `above` it.
pub(crate) fn check(
    scope: &Scope,
    defaults: &EffectivePolicies,
    above: &[Definition],
    old: Option<&Definition>,
    new: &Definition,
) -> Result<()> {
    let refuse = |reason: String| Err(Error::invalid(format!("cannot set this on {scope}: {reason}")));
    if let Some(name) = zero_policy(&new.policies) {
        return refuse(format!("{name} must be at least 1"));
    }
    let partitions = new.topic.map(|topic| topic.partitions);
    let mut counts = [partitions, new.policies.auto_create_partitions].into_iter().flatten();
    if let Some(count) = counts.find(|count| !(1..=PARTITIONS_MAX).contains(count)) {
        return refuse(format!("a topic has 1 to {PARTITIONS_MAX} partitions, not {count}"));
    }
    if let Some(before) = old.and_then(|old| old.topic).filter(|old| Some(old.partitions) > partitions) {
        return refuse(format!("it has {} partitions, and the count can only grow", before.partitions));
    }
    if let Scope::Topic(name) = scope
        && partitions > Some(1)
        && old
            .is_some_and(|old| old.has_unpartitioned_consumers && old.topic.is_some_and(|it| !it.partitioned))
    {
        return refuse(format!(
            "Pulsar consumers know it as a topic without partitions, and would miss the new ones: run \
             `geminga topic update {name} --partitions 1`, start them again, and then add partitions"
        ));
    }
    if new.grants.len() > ROLES_MAX {
        return refuse(format!("at most {ROLES_MAX} roles have rights on it: revoke some, or share a role"));
    }
    if new.policies.local_groups.as_ref().is_some_and(|names| names.len() > LOCAL_GROUPS_MAX) {
        return refuse(format!(
            "local_groups has at most {LOCAL_GROUPS_MAX} names: use a prefix, such as cache-*"
        ));
    }
    let earlier_config = |name| old?.policies.kafka_configs.as_ref()?.get(name);
    for (name, value) in new.policies.kafka_configs.iter().flatten() {
        if earlier_config(name) != Some(value)
            && let Err(why) = crate::kafka::check(name, value)
        {
            return refuse(format!("the Kafka config {name} {why}"));
        }
    }
    if new.allowed_regions.as_ref().is_some_and(Vec::is_empty) {
        return refuse("allow at least one region".into());
    }

    // What was valid when it was set does not stand in the way of other changes.
    let (was, now) = (old.map(|old| &old.policies), &new.policies);
    let in_force = effective(defaults, above.iter().chain([new]));
    if let (Scope::Topic(name), None, None) = (scope, old, &new.mirrored_from) {
        crate::mirrors::refuse(&name.namespace(), &in_force.mirror_of, "gets its topics only from there")?;
    }
    let replicas = in_force.replicas;
    let quorum_changed =
        was.is_none_or(|was| (was.ack_quorum, was.replicas) != (now.ack_quorum, now.replicas));
    if let Some(quorum) = now.ack_quorum.filter(|quorum| quorum_changed && *quorum > replicas) {
        return refuse(format!(
            "ack_quorum {quorum} is above replicas {replicas}: lower one or raise the other"
        ));
    }
    let floor_changed = was.is_none_or(|was| was.min_ack_quorum != now.min_ack_quorum);
    if let Some(floor) = now.min_ack_quorum.filter(|floor| floor_changed && *floor > replicas) {
        return refuse(format!(
            "min_ack_quorum {floor} is above replicas {replicas}: lower one or raise the other"
        ));
    }
    if let Some(percent) = now.compaction_dirty_percent.filter(|percent| *percent > 100) {
        return refuse(format!("compaction_dirty_percent is at most 100, not {percent}"));
    }
    let lags = |set: &Policies| (set.compaction_lag_min_ms, set.compaction_lag_max_ms);
    let lag_min = in_force.compaction_lag_min_ms;
    if let Some(lag_max) = in_force.compaction_lag_max_ms.get().filter(|lag_max| *lag_max < lag_min)
        && lags(now) != was.map(lags).unwrap_or_default()
    {
        return refuse(format!(
            "compaction_lag_min_ms {lag_min} is above compaction_lag_max_ms {lag_max}: lower one or raise the other"
        ));
    }
    if let Some(allowed) = &above.first().unwrap_or(new).allowed_regions
        && let Some(region) = named_regions(old, new).into_iter().find(|region| !allowed.contains(region))
    {
        return refuse(format!("the tenant is not allowed in region {region}, only in {}", join(allowed)));
    }
    Ok(())
}

pub(crate) fn join(regions: &[Region]) -> String {
    regions.iter().map(Region::as_str).collect::<Vec<_>>().join(", ")
}

/// A policy that is set to 0 where that would stop the topic from working.
fn zero_policy(policies: &Policies) -> Option<&'static str> {
    let max = |limit: Option<geminga_protocol::policy::Limit>| limit.and_then(|limit| limit.get());
    [
        ("replicas", policies.replicas.map(u64::from)),
        ("ack_quorum", policies.ack_quorum.map(u64::from)),
        ("ledger_bytes", policies.ledger_bytes),
        ("ledger_age_ms", policies.ledger_age_ms),
        ("chunk_expiry_ms", policies.chunk_expiry_ms),
        ("ttl_ms", max(policies.ttl_ms)),
        ("group_retention_ms", max(policies.group_retention_ms)),
        ("publish_messages_per_s", max(policies.publish_messages_per_s)),
        ("publish_bytes_per_s", max(policies.publish_bytes_per_s)),
        ("dispatch_messages_per_s", max(policies.dispatch_messages_per_s)),
        ("dispatch_bytes_per_s", max(policies.dispatch_bytes_per_s)),
        ("unacked_messages", max(policies.unacked_messages)),
        ("compaction_bytes", max(policies.compaction_bytes)),
        ("compaction_lag_max_ms", max(policies.compaction_lag_max_ms)),
    ]
    .into_iter()
    .find_map(|(name, value)| (value == Some(0)).then_some(name))
}
