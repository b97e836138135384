//! Finding the topics that groups subscribe to, for those whose partitions the coordinator assigns.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_catalog::Catalog;
use geminga_coordinator::assignment::{Pattern, TopicShape, TopicUuid, Topics, Wanted};
use geminga_protocol::{ErrorCode, NamespaceName, Result, SubscriptionName};

use super::{GroupCoordinator, Store};

/// A name that is no topic's costs a read of the store, so more than this many are first checked against a listing.
const UNLISTED_NAMES_MAX: usize = 64;
const READS_AT_ONCE: usize = 16;
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// Tells each group what is found for it. No group has room for more than `bytes_max`.
pub(super) async fn look_up(
    store: Store,
    coordinator: GroupCoordinator,
    groups: Vec<(SubscriptionName, Wanted)>,
    bytes_max: usize,
) -> Result<()> {
    let catalog = &store.shared().services.catalog;
    let mut finder = Finder { catalog, namespace: store.topic().name.namespace(), listed: None, bytes_max };
    let mut outcome = Ok(());
    for (name, wanted) in groups {
        match finder.find(wanted).await {
            Ok(topics) => coordinator.tell(&name, |group, turn| group.consumer.set_topics(topics, turn.room)),
            Err(error) => outcome = Err(error),
        }
    }
    if outcome.is_err() {
        tokio::time::sleep(FAILURE_PAUSE).await;
    }
    outcome
}

struct Finder<'a> {
    catalog: &'a Catalog,
    namespace: NamespaceName,
    /// The names of the namespace's topics, once some group has needed them.
    listed: Option<BTreeSet<String>>,
    bytes_max: usize,
}

impl Finder<'_> {
    async fn find(&mut self, Wanted { mut names, patterns }: Wanted) -> Result<Topics> {
        if self.listed.is_none() && (!patterns.is_empty() || names.len() > UNLISTED_NAMES_MAX) {
            self.listed = Some(self.list().await?);
        }
        let mut found = Topics::default();
        for text in patterns {
            // It was checked when its member gave it.
            let pattern = Pattern::new(&text).ok();
            let all = self.listed.iter().flatten();
            let matched: BTreeSet<_> =
                all.filter(|name| pattern.as_ref().is_some_and(|it| it.matches(name))).cloned().collect();
            names.extend(matched.iter().cloned());
            found.matches.insert(text, matched);
            if found.bytes() > self.bytes_max {
                // That is enough for the group to refuse it.
                return Ok(found);
            }
            tokio::task::yield_now().await;
        }
        let this = &*self;
        let shaped =
            stream::iter(names).map(|name| async move { this.shape(&name).await.map(|it| (name, it)) });
        Ok(Topics { by_name: shaped.buffered(READS_AT_ONCE).try_collect().await?, ..found })
    }

    async fn list(&self) -> Result<BTreeSet<String>> {
        let (mut names, mut after) = (BTreeSet::new(), None);
        loop {
            let mut page = self.catalog.list_topics(&self.namespace, after.as_ref()).await?;
            names
                .extend(page.iter().filter(|name| name.is_persistent()).map(|name| name.local_name().into()));
            after = page.pop();
            if after.is_none() {
                return Ok(names);
            }
        }
    }

    async fn shape(&self, name: &str) -> Result<Option<TopicShape>> {
        let Ok(full_name) = format!("{}/{name}", self.namespace).parse() else { return Ok(None) };
        if self.listed.as_ref().is_some_and(|listed| !listed.contains(name)) {
            return Ok(None);
        }
        match self.catalog.topic(&full_name).await {
            Ok(topic) => Ok(Some(TopicShape { uuid: TopicUuid(topic.uuid()), partitions: topic.partitions })),
            // The second is for a tenant that is not allowed in this region.
            Err(error) if matches!(error.code(), ErrorCode::NOT_FOUND | ErrorCode::INVALID) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
