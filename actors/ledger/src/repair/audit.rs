//! Finding ledgers that need repair: by their markers all the time, and by a scan when a node has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::StreamExt;
use geminga_metadata::{Change, Metadata};
use geminga_runtime::Backoff;
use geminga_storage::{LEDGERS_MAX, LedgerId, NodeId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::unlisted;
use crate::directory::Standings;
use crate::ledgers::Shared;
use crate::record::Record;
use crate::records::{REPAIRS, id_of};
use crate::roster::Standing;
use crate::{LedgerError, census};

const MARKERS_EVERY: Duration = Duration::from_secs(300);
const SCAN_EVERY: Duration = Duration::from_secs(3600);
const SCAN_GAP_MIN: Duration = Duration::from_secs(2);
/// By then every broker knows that a node is unwanted, and gives it no more ledgers.
const SECOND_SCAN_AFTER: Duration = Duration::from_secs(15);

/// Reports each ledger that is marked for repair, for as long as it is polled.
pub(super) async fn follow_markers(metadata: &Metadata, found: impl Fn(LedgerId)) {
    let mut hints = metadata.watch(REPAIRS);
    loop {
        if let Ok(Some(Change::Key(key))) = timeout(MARKERS_EVERY, hints.next()).await {
            id_of(&key).into_iter().for_each(&found);
            continue;
        }
        let mut backoff = Backoff::default();
        let mut pages = metadata.key_pages(REPAIRS, None, Metadata::PAGE_MAX);
        while let Some(page) = pages.next().await {
            match page {
                Ok(page) => page.items.iter().filter_map(|(key, _)| id_of(key)).for_each(&found),
                Err(_) => backoff.wait().await,
            }
        }
    }
}

/// Scans every record at the start, when a node becomes unwanted or has restarted, when `wanted` says so,
/// and otherwise once an hour.
pub(super) async fn follow_nodes(shared: &Shared, wanted: &Notify, found: impl Fn(LedgerId)) {
    let mut scanned = Standings::new();
    loop {
        let Ok(seen) = scan(shared, &found).await else {
            sleep(SCAN_GAP_MIN).await;
            continue;
        };
        let newly_unwanted = |(id, now): (&NodeId, &Standing)| {
            now.is_unwanted() && !scanned.get(id).is_some_and(|was| was.is_unwanted())
        };
        let next =
            Instant::now() + if seen.iter().any(newly_unwanted) { SECOND_SCAN_AFTER } else { SCAN_EVERY };
        scanned = seen;
        sleep(SCAN_GAP_MIN).await;
        let is_news = |(id, now): (&NodeId, &Standing)| match scanned.get(id) {
            Some(was) if now.serves_reads() && (!was.serves_reads() || was.life != now.life) => true,
            Some(was) => was.is_unwanted() != now.is_unwanted(),
            None => now.is_unwanted() || now.serves_reads(),
        };
        let news = async {
            let mut changes = 0;
            while !shared.directory.standings().iter().any(is_news) {
                shared.directory.changed(&mut changes).await;
            }
        };
        tokio::select! {
            biased;
            () = news => {}
            () = wanted.notified() => {}
            () = sleep_until(next) => {}
        }
    }
}

/// Returns the standings that it went by, less those of nodes that should have answered and did not.
async fn scan(shared: &Shared, found: &impl Fn(LedgerId)) -> Result<Standings, LedgerError> {
    shared.directory.survey().await?;
    let mut standings = shared.directory.standings();
    // A node that lost the end of its log cannot report a ledger that was wholly in that part.
    let mut holdings = BTreeMap::new();
    for (id, standing) in standings.clone() {
        if standing.serves_reads() && !standing.given_up {
            match ledgers_on(shared, id).await {
                Some(ledgers) => drop(holdings.insert(id, ledgers)),
                None => drop(standings.remove(&id)),
            }
        }
    }
    let region_size = shared.directory.roster(|roster| roster.size());
    let mut listed = BTreeSet::new();
    let check = |id, record: &Record| {
        listed.insert(id);
        if record.wanted_replicas.is_some() {
            census::note_fewer_copies(shared);
        }
        let is_amiss = |node: &NodeId| {
            shared.directory.standing(*node).is_unwanted()
                || holdings.get(node).is_some_and(|ledgers| !ledgers.contains(&id))
        };
        if record.needs_repair() || record.can_grow(region_size) || record.nodes().iter().any(is_amiss) {
            found(id);
        }
    };
    shared.records.scan(check).await?;
    unlisted::review(shared, &holdings, &listed).await?;
    Ok(standings)
}

pub(crate) async fn ledgers_on(shared: &Shared, node: NodeId) -> Option<BTreeSet<LedgerId>> {
    let mut ledgers = BTreeSet::new();
    loop {
        let after = ledgers.last().copied();
        let page = shared.directory.call(node, |it| it.ledgers(after, LEDGERS_MAX)).await.ok()?;
        if page.is_empty() {
            return Some(ledgers);
        }
        ledgers.extend(page);
    }
}
