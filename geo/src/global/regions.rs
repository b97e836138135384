//! The instance's regions, and where their brokers listen for links.
//!
//! A broker announces itself under a lease in its own region's store only. The region's record in the global
//! store has no lease, so a region that cannot reach that store stays known to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use geminga_metadata::{Change, Metadata, Outcome, Record, Session, Versioned, View, retry_conflicts};
use geminga_protocol::{Region, Result};
use geminga_runtime::{Backoff, watch};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::retirements::Count;

const SCOPE: &str = "geo";
const REGIONS: &str = "regions/";
const PEERS: &str = "peers/";
/// What errors call the records under [`REGIONS`].
const LIST: &str = "the list of regions";
const RECONCILE_EVERY: Duration = Duration::from_secs(5);

/// What a region has registered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RegionInfo {
    /// The `host:port` of each broker's peer listener, in order, as of the region's last report. If all its
    /// brokers are down, these are the last that were up.
    pub peers: Vec<String>,
    /// Whether an operator has declared it lost, so that nothing is kept for it or taken from it.
    pub retired: bool,
}

impl Record for RegionInfo {
    const KIND: &'static str = "region";
}

/// Every region of the instance, this one included.
pub type Regions = BTreeMap<Region, RegionInfo>;

/// What is behind a peer address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Announcement {
    broker: String,
}

impl Record for Announcement {
    const KIND: &'static str = "peer";
}

pub(super) struct Registry {
    region: Region,
    local: Metadata,
    global: Metadata,
    session: Session,
    /// This region's live brokers.
    peers: View<Announcement>,
    /// This region's copy of the global list.
    copy: View<RegionInfo>,
    pub(super) known: watch::Sender<Regions>,
}

impl Registry {
    pub(super) fn new(local: &Metadata, global: &Metadata, region: Region) -> Self {
        let local = local.scoped(SCOPE);
        Self {
            known: watch::Sender::new([(region.clone(), RegionInfo::default())].into()),
            session: Session::new(local.clone()),
            peers: View::new(local.clone(), PEERS),
            copy: View::new(local.clone(), REGIONS),
            global: global.clone(),
            region,
            local,
        }
    }

    pub(super) fn announce(&self, address: &str, broker: &str) {
        self.session.hold(&format!("{PEERS}{address}"), &Announcement { broker: broker.into() });
    }

    pub(super) fn brokers(&self) -> BTreeMap<String, String> {
        self.peers
            .current()
            .iter()
            .map(|(address, peer)| (peer.value.broker.clone(), address.clone()))
            .collect()
    }

    pub(super) async fn close(&self) -> Result<()> {
        Ok(self.session.close().await?)
    }

    pub(super) async fn run(&self) {
        futures::join!(
            self.session.run(),
            self.peers.run(),
            self.copy.run(),
            self.follow_copy(),
            self.follow_global()
        );
    }

    /// Writes this region's record to the global store, if it differs.
    pub(super) async fn register(&self) -> Result<()> {
        let key = format!("{REGIONS}{}", self.region);
        retry_conflicts(LIST, || async {
            // In this order, a slow broker cannot replace a newer list with its older one.
            let stored = self.global.get::<RegionInfo>(&key).await?;
            let retired = stored.as_ref().is_some_and(|stored| stored.value.retired);
            let info = RegionInfo { peers: self.peers.refresh().await?.keys().cloned().collect(), retired };
            if stored.as_ref().is_some_and(|stored| stored.value == info || info.peers.is_empty()) {
                return Ok(Some(()));
            }
            let txn = self.global.txn().when_at(&key, stored.map(|stored| stored.revision)).put(&key, &info);
            Ok(txn.commit().await?.committed().map(drop))
        })
        .await
    }

    pub(super) async fn retire(&self, region: &Region, retired: bool) -> Result<()> {
        let key = format!("{REGIONS}{region}");
        retry_conflicts(LIST, || async {
            let known = Count::read(&self.local, region.as_str()).await?.get();
            let count = Count::read(&self.global, region.as_str()).await?;
            let stored = self.global.get::<RegionInfo>(&key).await?;
            let txn = self.global.txn().when_at(&key, stored.as_ref().map(|stored| stored.revision));
            let txn = count.set(count.get().max(known).saturating_add(1), txn);
            let info = stored.map(|stored| stored.value).or_else(|| self.known.borrow().get(region).cloned());
            if txn.put(&key, &RegionInfo { retired, ..info.unwrap_or_default() }).commit().await?
                != Outcome::Conflict
            {
                return self.pull().await.map(Some);
            }
            Ok(None)
        })
        .await
    }

    /// Copies the global list. What that lacks is put back, because the global store may have been lost.
    pub(super) async fn pull(&self) -> Result<()> {
        retry_conflicts(LIST, || async {
            let copy = self.copy.refresh().await?;
            let listed = BTreeMap::from_iter(self.global.list_all::<RegionInfo>(REGIONS).await?);
            let names: BTreeSet<_> = copy.keys().chain(listed.keys()).collect();
            let steps = names.into_iter().map(|name| self.reconcile(name, copy.get(name), listed.get(name)));
            let agreed = try_join_all(steps).await?.into_iter().all(|agreed| agreed);
            if agreed {
                self.publish();
                return Ok(Some(()));
            }
            Ok(None)
        })
        .await
    }

    /// Takes one step towards agreement on a region. True if none was needed.
    async fn reconcile(
        &self,
        name: &str,
        ours: Option<&Versioned<RegionInfo>>,
        theirs: Option<&Versioned<RegionInfo>>,
    ) -> Result<bool> {
        let key = format!("{REGIONS}{name}");
        let here = Count::read(&self.local, name).await?;
        let there = Count::read(&self.global, name).await?;
        if here.get() == there.get() && ours.map(|ours| &ours.value) == theirs.map(|theirs| &theirs.value) {
            return Ok(true);
        }
        // A count must go with the record that was written with it.
        if self.local.get(&key).await?.as_ref() != ours || self.global.get(&key).await?.as_ref() != theirs {
            return Ok(false);
        }
        let txn = match (ours, theirs) {
            (Some(ours), _) if theirs.is_none() || here.get() > there.get() => {
                let info = RegionInfo { retired: ours.value.retired, ..theirs.unwrap_or(ours).value.clone() };
                let txn = self.global.txn().when_at(&key, theirs.map(|theirs| theirs.revision));
                there.set(here.get(), txn.put(&key, &info))
            }
            (_, Some(theirs)) => {
                let txn = self.local.txn().when_at(&key, ours.map(|ours| ours.revision));
                here.set(there.get(), txn.put(&key, &theirs.value))
            }
            (_, None) => return Ok(true),
        };
        Ok(txn.commit().await.map(|_| false)?)
    }

    fn publish(&self) {
        self.known.send_if_modified(|known| {
            let copy = self.copy.current();
            let mut regions: Regions = copy
                .iter()
                .filter_map(|(name, info)| Some((name.parse().ok()?, info.value.clone())))
                .collect();
            regions.entry(self.region.clone()).or_default();
            std::mem::replace(known, regions) != *known
        });
    }

    async fn follow_copy(&self) {
        let mut copy = self.copy.watch();
        loop {
            self.publish();
            // The sender is in `self`, so this cannot fail.
            copy.changed().await.ok();
        }
    }

    async fn follow_global(&self) {
        let (mut hints, mut peers) = (self.global.watch(REGIONS), self.peers.watch());
        let mut due = Instant::now() + RECONCILE_EVERY;
        loop {
            // A hint never causes a write, or two regions that were given one name would fight without pause.
            let register = tokio::select! {
                biased;
                () = sleep_until(due) => true,
                _ = peers.changed() => true,
                hint = hints.next() => hint == Some(Change::Missed),
            };
            let mut backoff = Backoff::default();
            while let Err(error) = self.exchange(register).await {
                tracing::debug!("cannot exchange regions with the global store: {error}");
                backoff.wait().await;
            }
            if register {
                due = Instant::now() + RECONCILE_EVERY;
            }
        }
    }

    async fn exchange(&self, register: bool) -> Result<()> {
        if register {
            self.register().await?;
        }
        self.pull().await
    }
}

/// The other regions that this one replicates with, by its own copy of the list.
pub(crate) async fn fellows(local: &Metadata, region: &Region) -> Result<Vec<String>> {
    let listed = local.scoped(SCOPE).list_all::<RegionInfo>(REGIONS).await?;
    let in_service = listed.into_iter().filter(|(_, info)| !info.value.retired).map(|(name, _)| name);
    let (own, others): (Vec<_>, Vec<_>) = in_service.partition(|name| name == region.as_str());
    Ok(if own.is_empty() { Vec::new() } else { others })
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn records_keep_their_text() {
        pinned::<RegionInfo>(r#"1 {"peers":["p:1"],"retired":true}"#);
        pinned::<Announcement>(r#"1 {"broker":"b:1"}"#);
    }
}
