//! The janitor: it wakes idle partitions whose time has come, does the catalog's chores, and keeps the trash.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_cluster::records::{PartitionKey, WAKE};
use geminga_cluster::{Post, do_chores, trash};
use geminga_protocol::{Result, Timestamp};
use geminga_runtime::{Actor, Address, Cx, Failure};

use crate::actor::BrokerMsg;
use crate::api::Shared;

/// Hints bring a round sooner.
const ROUND_EVERY: Duration = Duration::from_secs(5);
const WAKES_AT_ONCE: usize = 16;

pub(crate) enum JanitorMsg {
    /// Something has changed that may give it work.
    Hint,
    RoundEnded,
}

pub(crate) struct Janitor {
    shared: Arc<Shared>,
    broker: Address<BrokerMsg>,
    /// While a round runs, whether another is due after it.
    again: Option<bool>,
}

impl Janitor {
    pub fn start(shared: Arc<Shared>, broker: Address<BrokerMsg>, cx: &mut Cx<Self>) -> Self {
        let address = cx.address().clone();
        cx.spawn(async move {
            loop {
                address.send(JanitorMsg::Hint);
                tokio::time::sleep(ROUND_EVERY).await;
            }
        });
        let for_trash = shared.clone();
        cx.spawn(async move { trash::keep(&for_trash.services).await });
        Self { shared, broker, again: None }
    }
}

impl Actor for Janitor {
    type Msg = JanitorMsg;
    const KIND: &'static str = "janitor";

    fn handle(&mut self, message: JanitorMsg, cx: &mut Cx<Self>) -> Result<(), Failure> {
        self.again = match (message, self.again) {
            (JanitorMsg::Hint, Some(_)) => Some(true),
            (JanitorMsg::RoundEnded, Some(false) | None) => None,
            (JanitorMsg::Hint, None) | (JanitorMsg::RoundEnded, Some(true)) => {
                let (shared, broker) = (self.shared.clone(), self.broker.clone());
                cx.run(async move {
                    for result in [do_chores(&shared.services).await, wake_due(&shared, &broker).await] {
                        result.unwrap_or_else(|error| tracing::debug!("the janitor will try again: {error}"));
                    }
                    JanitorMsg::RoundEnded
                });
                Some(false)
            }
        };
        Ok(())
    }
}

async fn wake_due(shared: &Shared, broker: &Address<BrokerMsg>) -> Result<()> {
    let mut pages = shared.services.metadata.key_pages(WAKE, None, 128);
    while let Some(page) = pages.try_next().await? {
        let now = shared.services.env.clock.time().earliest();
        let parse = |(key, _): &(String, _)| {
            let (time, partition) = key.split_once('/')?;
            PartitionKey::parse(partition).filter(|_| time.parse().is_ok_and(|time| Timestamp(time) <= now))
        };
        let due: Vec<_> = page.items.iter().map_while(parse).collect();
        let is_all_due = due.len() == page.items.len();
        let wakes = stream::iter(due).map(|key| wake(shared, broker, key));
        wakes.buffer_unordered(WAKES_AT_ONCE).try_collect::<()>().await?;
        if !is_all_due {
            break;
        }
    }
    Ok(())
}

async fn wake(shared: &Shared, broker: &Address<BrokerMsg>, key: PartitionKey) -> Result<()> {
    if shared.serving.lock().contains_key(&key) {
        return Ok(());
    }
    if let Some(topic) = shared.services.catalog.topic_by_id(key.topic).await?
        && shared.services.cluster.is_mine(&topic, key.index)
        && shared.services.cluster.homes.post(&topic.name.namespace()) != Post::Suspended
    {
        // Waiting paces the round. A partition that fails to load keeps trying by itself.
        drop(crate::api::load(broker, topic, key).await);
    }
    Ok(())
}
