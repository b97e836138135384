//! Readers: those that follow the topic through the faults, and those that read it whole at the end.

use std::sync::Arc;
use std::time::Duration;

use geminga_client::admin::LinkState;
use geminga_client::{Bytes, Result};
use tokio::time::{Instant, timeout};

use super::{PAUSE, Shared, Site, Worker, payload};
use crate::check::{Event, Reading, Sighting};

/// How long a reader follows, on average, before it starts over and so reads old ledgers.
const LIFE: Duration = Duration::from_secs(10);

pub async fn follow(shared: Arc<Shared>, worker: Arc<Worker>) {
    while !worker.is_stopped() {
        let (client, site) = (shared.new_id(), &worker.site);
        shared.record(Event::ReaderOpening { client, site: site.name.clone(), reading: Reading::Live });
        let opening = site.client.reader::<Bytes>(&shared.topic).follow(true).open();
        let Some(mut reader) = worker.open(opening).await else { continue };
        let end = Instant::now() + shared.around(LIFE);
        while Instant::now() < end && !worker.is_stopped() {
            match timeout(5 * PAUSE, reader.receive()).await {
                Ok(Ok(Some(message))) => {
                    shared.record(Event::Read { client, seen: payload::sighting(&message) })
                }
                Ok(_) => break,
                Err(_) => {}
            }
        }
    }
}

/// Reads a site to its end, and records that only if it got there.
pub async fn read_all(shared: &Shared, site: &Site, reading: Reading) -> Option<Vec<Sighting>> {
    let attempt = async || whole(shared, site, reading == Reading::Compacted).await;
    let all = shared.insist(&format!("{} is read to its end", site.name), attempt).await?;
    let client = shared.new_id();
    shared.record(Event::ReaderOpening { client, site: site.name.clone(), reading });
    all.iter().for_each(|seen| shared.record(Event::Read { client, seen: seen.clone() }));
    Some(all)
}

/// Whether each partition ends at the same offset everywhere.
pub async fn converged(shared: &Shared, sites: &[Site]) -> Result<(), String> {
    let mut ends = Vec::new();
    for site in sites {
        let report =
            site.client.admin().describe_topic(&shared.topic).await.map_err(|error| error.to_string())?;
        ends.push((&site.name, report.partitions.iter().map(|info| info.end_offset).collect::<Vec<_>>()));
    }
    if ends.windows(2).all(|pair| pair[0].1 == pair[1].1) {
        Ok(())
    } else {
        Err(format!("they end at {ends:?}"))
    }
}

/// Whether no site has anything left to send. A site takes no offset for what was compacted before it got there, so
/// this is how a compacted topic converges.
pub async fn level(shared: &Shared, sites: &[Site]) -> Result<(), String> {
    // A site that was level may since have been given what a lost one wrote, to pass on.
    for site in sites.iter().chain(sites) {
        let status =
            site.client.admin().geo_status(Some(&shared.topic)).await.map_err(|it| it.to_string())?;
        if !status.is_level() || status.links.iter().any(|link| link.state == LinkState::Down) {
            return Err(format!("{} reports {status:?}", site.name));
        }
    }
    Ok(())
}

/// Whether the compacted view has come down as far at one site as at another.
pub async fn same_view(shared: &Shared, first: &Site, other: &Site) -> Result<(), String> {
    let count =
        async |site| whole(shared, site, true).await.map(|all| all.len()).map_err(|it| it.to_string());
    let counts = (count(first).await?, count(other).await?);
    if counts.1 <= counts.0 { Ok(()) } else { Err(format!("they have {counts:?} messages")) }
}

async fn whole(shared: &Shared, site: &Site, compacted: bool) -> Result<Vec<Sighting>> {
    let mut reader = site.client.reader::<Bytes>(&shared.topic).compacted(compacted).open().await?;
    let mut all = Vec::new();
    while let Some(message) = reader.receive().await? {
        all.push(payload::sighting(&message));
    }
    Ok(all)
}
