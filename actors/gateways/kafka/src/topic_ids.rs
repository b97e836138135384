//! The ids by which Kafka's clients know topics, which are [`Topic::uuid`].

use std::collections::{BTreeMap, BTreeSet};

use geminga_catalog::Topic;
use geminga_protocol::{ErrorCode, Result};

use crate::session::Session;
use crate::wire::Uuid;

pub(crate) fn topic_id(topic: &Topic) -> Uuid {
    Uuid(topic.uuid())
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
        if !hashes.contains(&Topic::name_hash(&name)) {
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
