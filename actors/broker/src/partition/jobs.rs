//! Runs the work for which a partition's core needs the log or the metadata store read.

use std::collections::BTreeMap;

use geminga_catalog::Ended;
use geminga_cluster::OwnedPartition;
use geminga_log::{Read, Scope, Translator};
use geminga_messaging::partition::{Event, Job, Search, Translation};
use geminga_messaging::state::Generation;
use geminga_protocol::{Offset, Result, SubscriptionName};
use tokio::sync::oneshot;

use super::{Cx, PartitionMsg, compaction, refresh};
use crate::PartitionHandle;

/// Delayed messages tend to lie apart.
const EXPIRY_READ_BYTES: usize = 64 << 10;

pub(super) struct Jobs {
    partition: PartitionHandle,
    owned: OwnedPartition,
    /// Dropping this lets the running refresh go without a turn.
    unhurried: Option<oneshot::Sender<()>>,
    /// It is kept between rounds of acks, since each is mostly about the same part of the log as the last.
    pub translator: Option<Box<Translator>>,
}

impl Jobs {
    pub fn new(partition: PartitionHandle, owned: OwnedPartition) -> Self {
        Self { partition, owned, unhurried: None, translator: None }
    }

    pub fn start(&mut self, job: Job, cx: &mut Cx) {
        let partition = self.partition.clone();
        match job {
            Job::Refresh(stale, known) => {
                let (unhurried, hurried) = oneshot::channel();
                self.unhurried = Some(unhurried);
                let owned = self.owned.clone();
                cx.run(async move {
                    let _turn = tokio::select! {
                        biased;
                        _ = hurried => None,
                        turn = partition.0.shared.refreshes.acquire() => turn.ok(),
                    };
                    // All of a broker's partitions may wait for a turn at once, and need no room for the reading until then.
                    PartitionMsg::Refreshed(
                        Box::pin(refresh::read(&owned, &partition.0.log, stale, &known)).await,
                    )
                });
            }
            Job::HurryRefresh => self.unhurried = None,
            Job::Register(generations) => {
                cx.run(async move {
                    PartitionMsg::Event(Event::Registered(register(&partition, generations).await))
                });
            }
            Job::Translate(translations) => {
                let mut translator =
                    self.translator.take().unwrap_or_else(|| Box::new(partition.translator()));
                cx.run(async move {
                    let translated = translate(translations, &mut translator).await;
                    PartitionMsg::Translated(translator, translated)
                });
            }
            Job::Expire(mut search) => {
                cx.run(async move {
                    let fresh_from = find_expired(&partition, &mut search).await.ok();
                    PartitionMsg::Event(Event::Expired(Box::new(search.finish(fresh_from))))
                });
            }
            Job::Mark(round_to) => {
                cx.run(async move {
                    PartitionMsg::Event(Event::Marked(compaction::mark(&partition, round_to).await))
                });
            }
            Job::Rewrite(sources, garbage) => {
                let owned = self.owned.clone();
                cx.run(async move {
                    PartitionMsg::Rewritten(compaction::rewrite(&partition, &owned, sources, garbage).await)
                });
            }
            Job::FindRivals(arrivals, known) => {
                cx.run(async move {
                    let rivals = compaction::find_rivals(&partition, arrivals, known).await;
                    PartitionMsg::Event(Event::RivalsFound(rivals))
                });
            }
            Job::CheckTransactions(ids) => {
                cx.spawn(async move { partition.check_transactions(ids).await });
            }
            Job::CheckArrivals => {
                cx.spawn(async move { drop(partition.partly_arrived().await) });
            }
            Job::PassDeleted => {
                cx.spawn(async move {
                    if let Err(error) = partition.pass_deleted().await {
                        tracing::debug!("deleted messages stay until the next deletion or expiry: {error}");
                    }
                });
            }
        }
    }
}

async fn register(
    partition: &PartitionHandle,
    generations: BTreeMap<SubscriptionName, Generation>,
) -> Result<BTreeMap<SubscriptionName, Ended>> {
    let (catalog, topic) = (&partition.0.shared.services.catalog, partition.topic());
    let mut registered = BTreeMap::new();
    for (name, Generation { deletions, alive, deleted, kind, .. }) in generations {
        let deleted = (!alive).then_some(deleted);
        let ended = catalog.follow_subscription(&topic, &name, deletions, deleted, kind).await?;
        registered.insert(name, ended);
    }
    Ok(registered)
}

async fn translate(
    mut translations: Vec<Translation>,
    translator: &mut Translator,
) -> Result<Vec<Translation>> {
    for translation in &mut translations {
        translation.run(translator).await?;
    }
    Ok(translations)
}

/// Reads what a search needs, and returns the first offset that was stored at or after its cutoff.
async fn find_expired(partition: &PartitionHandle, search: &mut Search) -> Result<Offset> {
    let (log, reads) = (&partition.0.log, &partition.0.shared.budget.reads);
    let fresh_from = log.appended_from(search.cutoff()).await?;
    while let Some(from) = search.next_read(fresh_from) {
        let page = log.read(Read { from, bytes_max: EXPIRY_READ_BYTES, scope: Scope::Log }, reads).await?;
        search.judge(&page, &log.origin.region);
    }
    Ok(fresh_from)
}
