//! The ids by which Kafka's clients know topics.
//!
//! The upper half is the topic's incarnation, which is the same in every region and new for a topic that is made
//! again. The lower half is a hash of its name, so that a list of names is enough to find the topic of an id.

use std::collections::{BTreeMap, BTreeSet};

use geminga_catalog::Topic;
use geminga_protocol::{ErrorCode, Result, TopicName, keys};

use crate::session::Session;
use crate::wire::Uuid;

pub(crate) fn topic_id(topic: &Topic) -> Uuid {
    let incarnation = topic.incarnation.unwrap_or(topic.id);
    Uuid(u128::from(incarnation.0) << 64 | u128::from(name_hash(&topic.name)))
}

/// The topics of the session's namespace that have these ids. The caller has checked its right to know of them.
pub(crate) async fn topics_with_ids(
    session: &Session,
    ids: impl IntoIterator<Item = Uuid>,
) -> Result<BTreeMap<Uuid, Topic>> {
    let ids = BTreeSet::from_iter(ids);
    let hashes: BTreeSet<_> = ids.iter().map(|id| id.0 as u64).collect();
    let mut found = BTreeMap::new();
    if ids.is_empty() {
        return Ok(found);
    }
    for name in session.topic_names().await? {
        if !hashes.contains(&name_hash(&name)) {
            continue;
        }
        match session.broker.catalog().topic_fresh(&name).await {
            Ok(topic) if ids.contains(&topic_id(&topic)) => drop(found.insert(topic_id(&topic), topic)),
            Err(error) if error.code() != ErrorCode::NOT_FOUND => return Err(error),
            _ => {}
        }
    }
    Ok(found)
}

fn name_hash(name: &TopicName) -> u64 {
    keys::partition_for(name.local_name().as_bytes(), u32::MAX).into()
}
