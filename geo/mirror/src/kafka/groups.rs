//! A cluster's consumer groups, and their commits.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_broker::classic::{CONSUMER, assigned_partitions};
use geminga_gateway_kafka::Code;
use geminga_gateway_kafka::messages::groups::{DescribeGroupsRequest, ListGroupsRequest, OffsetFetchRequest};
use geminga_protocol::admin::Commit;
use geminga_protocol::{Error, Result};

use super::{Kafka, check};

const SHARE: &str = "share";
const STREAMS: &str = "streams";
const CALLS_AT_ONCE: usize = 4;
/// The most memory for all groups and their commits.
const BYTES_MAX: usize = 128 << 20;
/// What a group or a commit takes apart from its text.
const ITEM_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) struct SourceGroup {
    pub name: String,
    coordinator: String,
    /// Others are Connect's workers, registries' elections and the like.
    is_of_consumers: bool,
    /// Whether it has members.
    pub is_running: bool,
    /// By topic and partition.
    pub commits: BTreeMap<(String, u32), Commit>,
    /// Whether an open transaction may yet change one. If so, that one is left out.
    pub is_undecided: bool,
}

/// Every group, with its commits in the partitions that are `wanted`. Unless they `must_be_decided`, each is the last
/// that has taken effect.
pub(crate) async fn read(
    kafka: &Kafka,
    brokers: &[String],
    wanted: &(dyn Fn(&str, u32) -> bool + Sync),
    must_be_decided: bool,
) -> Result<Vec<SourceGroup>> {
    let mut groups = Vec::new();
    let mut room = BYTES_MAX;
    for broker in brokers {
        let listed = kafka.call(broker, &ListGroupsRequest::default()).await?;
        check(listed.error_code, "the list of groups")?;
        let with_offsets = listed.groups.into_iter().filter(|group| group.protocol_type != SHARE);
        let listed = Vec::from_iter(with_offsets.map(|group| SourceGroup {
            is_of_consumers: ["", CONSUMER, STREAMS].contains(&&*group.protocol_type),
            name: group.group_id,
            coordinator: broker.clone(),
            is_running: !["Empty", "Dead"].contains(&&*group.group_state),
            commits: BTreeMap::new(),
            is_undecided: false,
        }));
        let mut filled = stream::iter(listed)
            .map(|group| with_commits(kafka, group, wanted, must_be_decided))
            .buffered(CALLS_AT_ONCE);
        while let Some(group) = filled.try_next().await? {
            let commits =
                group.commits.iter().map(|((topic, _), commit)| topic.len() + commit.metadata.len());
            let bytes: usize = commits.chain([group.name.len()]).map(|text| text + ITEM_BYTES).sum();
            room = room.checked_sub(bytes).ok_or_else(|| {
                Error::invalid(format!(
                    "Kafka's groups have over {BYTES_MAX} bytes of commits: mirror fewer topics"
                ))
            })?;
            groups.push(group);
        }
    }
    Ok(groups)
}

async fn with_commits(
    kafka: &Kafka,
    mut group: SourceGroup,
    wanted: &(dyn Fn(&str, u32) -> bool + Sync),
    require_stable: bool,
) -> Result<SourceGroup> {
    let request = OffsetFetchRequest {
        group_id: group.name.clone(),
        topics: None,
        require_stable,
        ..Default::default()
    };
    let reply = kafka.call(&group.coordinator, &request).await?;
    let what = format!("the commits of group {}", group.name);
    check(reply.error_code, &what)?;
    for topic in reply.topics {
        for partition in topic.partitions {
            let index =
                u32::try_from(partition.partition_index).ok().filter(|index| wanted(&topic.name, *index));
            let Some(index) = index else { continue };
            if partition.error_code == Code::UnstableOffsetCommit {
                group.is_undecided = true;
                continue;
            }
            check(partition.error_code, &what)?;
            if partition.committed_offset >= 0 {
                let metadata = partition.metadata.unwrap_or_default();
                group.commits.insert(
                    (topic.name.clone(), index),
                    Commit { offset: partition.committed_offset, metadata },
                );
            }
        }
    }
    Ok(group)
}

/// Whether a running group may be reading a partition that is `wanted`. In doubt, as during a rebalance, it may.
pub(crate) async fn may_read(
    kafka: &Kafka,
    group: &SourceGroup,
    wanted: &(dyn Fn(&str, u32) -> bool + Sync),
) -> Result<bool> {
    if !group.is_of_consumers {
        return Ok(false);
    }
    let request = DescribeGroupsRequest { groups: vec![group.name.clone()], ..Default::default() };
    let described = kafka.call(&group.coordinator, &request).await?.groups;
    let Some(stable) = described.iter().find(|it| it.error_code == Code::None && it.group_state == "Stable")
    else {
        return Ok(true);
    };
    Ok(stable.members.iter().any(|member| {
        assigned_partitions(&member.member_assignment).is_none_or(|assigned| {
            assigned.iter().any(|(topic, indexes)| indexes.iter().any(|index| wanted(topic, *index)))
        })
    }))
}
