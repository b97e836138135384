//! Reads what the metadata store says of a partition: its owner, its topic and its subscriptions.

use std::collections::BTreeMap;

use geminga_catalog::{Catalog, Registration};
use geminga_cluster::OwnedPartition;
use geminga_log::LogReader;
use geminga_messaging::partition::{NewSubscription, Reading, Stale};
use geminga_messaging::state::SubscriptionId;
use geminga_protocol::{Result, SubscriptionName, TopicId};

pub(crate) enum Refreshed {
    Deleted,
    /// Another broker owns it.
    Taken,
    /// It names no remote regions yet.
    Current(Box<Reading>),
}

/// `known` has the partition's cursors that are `stale`, each with its name and whether it is replicated.
pub(super) async fn read(
    owned: &OwnedPartition,
    log: &LogReader,
    stale: Stale,
    known: &BTreeMap<SubscriptionId, (SubscriptionName, bool)>,
) -> Result<Refreshed> {
    let (catalog, key) = (&owned.services.catalog, owned.key);
    if !owned.is_owner().await? {
        return Ok(catalog
            .topic_by_id_fresh(key.topic)
            .await?
            .map_or(Refreshed::Deleted, |_| Refreshed::Taken));
    }
    let registrations = read_registrations(catalog, key.topic, stale).await?;
    let Some(topic) = catalog.topic_by_id(key.topic).await? else { return Ok(Refreshed::Deleted) };
    let mut reading = Box::new(Reading::of(topic, Vec::new()));
    if !reading.topic.name.is_persistent() {
        return Ok(Refreshed::Current(reading));
    }

    reading.registered = registrations.values().map(|it| (SubscriptionId(it.id), it.deletions)).collect();
    for (id, (name, _)) in known {
        if !reading.registered.contains_key(id) {
            reading.gone.push((*id, catalog.subscription_deletions(key.topic, name).await?));
        }
    }
    for (name, registration) in registrations {
        let id = SubscriptionId(registration.id);
        match (known.get(&id), registration.covers(key.index)) {
            (Some(_), false) => reading.left.push(id),
            (Some((_, false)), true) if registration.replicated => {
                reading.newly_replicated.push((name, registration))
            }
            (None, true) => {
                let start = log.locate(registration.start_in(key.index)).await?;
                reading.new.push(NewSubscription { name, registration, start });
            }
            _ => {}
        }
    }
    Ok(Refreshed::Current(reading))
}

async fn read_registrations(
    catalog: &Catalog,
    topic: TopicId,
    stale: Stale,
) -> Result<BTreeMap<SubscriptionName, Registration>> {
    let Stale::Named(names) = stale else { return catalog.registrations(topic).await };
    let mut registrations = BTreeMap::new();
    for name in names {
        registrations.extend(catalog.registration(topic, &name).await?.map(|found| (name, found)));
    }
    Ok(registrations)
}
