//! Following the store: keeping the cache fresh, and telling the broker what changed.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use geminga_metadata::{Change, Revision};
use geminga_protocol::{Result, SubscriptionName, TopicId};
use geminga_runtime::Backoff;
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use crate::chores::CHORES;
use crate::config::IDS;
use crate::subscriptions::SUBSCRIPTIONS;
use crate::{Catalog, Scope};

/// How often the cache is checked against the store, in case hints were lost without notice.
pub(crate) const RECONCILE_EVERY: Duration = Duration::from_secs(30);
const HINTS_PER_ROUND: usize = 1024;
const READS_AT_ONCE: usize = 16;

/// Something that may have changed. The cache has the new value by the time this is sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CatalogChange {
    /// Anything at all. A receiver that has lagged must assume the same.
    Anything,
    /// The policies of a tenant or a namespace.
    PoliciesAbove,
    /// This topic was created, changed or deleted.
    Topic(TopicId),
    /// This subscription of this topic was made, changed or deleted.
    Subscription(TopicId, SubscriptionName),
    /// The queue of chores.
    Chores,
}

impl Catalog {
    /// The changes from now on, made through any broker of the region.
    pub fn changes(&self) -> broadcast::Receiver<CatalogChange> {
        self.0.feed.subscribe()
    }

    /// Follows the store for as long as it is polled.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        let this = self.clone();
        async move {
            let mut hints = this.0.local.watch().ready_chunks(HINTS_PER_ROUND);
            let (mut version, mut due) = (None, Instant::now() + RECONCILE_EVERY);
            loop {
                let mut round = timeout_at(due, hints.next()).await.ok().flatten().unwrap_or_default();
                if Instant::now() >= due {
                    due = Instant::now() + RECONCILE_EVERY;
                    if this.0.local.version().await.is_ok_and(|stored| stored != version) {
                        round.push(Change::Missed);
                    }
                }
                let mut backoff = Backoff::default();
                while let Err(error) = this.take_in(&round, &mut version).await {
                    tracing::debug!("cannot follow the catalog: {error}");
                    backoff.wait().await;
                }
            }
        }
    }

    /// `version` is the store's as of the last time that the whole cache was read again.
    async fn take_in(&self, hints: &[Change], version: &mut Option<Revision>) -> Result<()> {
        self.ready().await?;
        let mut changes = BTreeSet::new();
        if hints.contains(&Change::Missed) {
            let before = self.0.local.version().await?;
            self.reload(self.0.cache.scopes()).await?;
            *version = before;
            changes.insert(CatalogChange::Anything);
        }
        let mut stale = BTreeSet::new();
        for hint in hints {
            let Change::Key(key) = hint else { continue };
            let (scope, change) = self.interpret(key);
            stale.extend(scope.filter(|scope| self.0.cache.holds(scope)));
            changes.extend(change);
        }
        self.reload(stale.into_iter().collect()).await?;
        if changes.contains(&CatalogChange::Anything) || changes.contains(&CatalogChange::PoliciesAbove) {
            self.note_rights_change();
        }
        for change in changes {
            // Having no receiver is not a fault.
            self.0.feed.send(change).ok();
        }
        Ok(())
    }

    /// What to read again, and what to announce, when a key has changed.
    fn interpret(&self, key: &str) -> (Option<Scope>, Option<CatalogChange>) {
        let id_after = |prefix| {
            let digits = key.strip_prefix(prefix)?.split('/').next()?;
            u64::from_str_radix(digits, 16).ok().map(TopicId)
        };
        if let Some(scope) = Scope::from_key(key) {
            let change = (!matches!(scope, Scope::Topic(_))).then_some(CatalogChange::PoliciesAbove);
            (Some(scope), change)
        } else if let Some(id) = id_after(IDS) {
            (self.0.cache.name_of(id).map(Scope::Topic), Some(CatalogChange::Topic(id)))
        } else if let Some(id) = id_after(SUBSCRIPTIONS) {
            let name = key.splitn(3, '/').nth(2).and_then(|name| name.parse().ok());
            (None, Some(name.map_or(CatalogChange::Topic(id), |name| CatalogChange::Subscription(id, name))))
        } else {
            (None, key.starts_with(CHORES).then_some(CatalogChange::Chores))
        }
    }

    async fn reload(&self, scopes: Vec<Scope>) -> Result<()> {
        let reload = |scope: Scope| async move {
            match self.0.cache.reload(&scope).await {
                Err(error) if error.is_transient() => return Err(error),
                // One unreadable record must not stop the others from being followed.
                Err(error) => tracing::error!("{error}"),
                Ok(_) => {}
            }
            Ok(())
        };
        Ok(futures::stream::iter(scopes).map(reload).buffered(READS_AT_ONCE).try_collect().await?)
    }
}
