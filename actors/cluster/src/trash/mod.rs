//! The upkeep of the region's trash, which the first broker does.
//!
//! It shelves each topic that comes in, erases those whose trash time is over, and erases early for a disk that is
//! nearly full. Every write compares the entry's revision, so a restore either comes first or finds nothing.

mod room;
mod shelve;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use geminga_catalog::{Trashed, TrashedSize};
use geminga_metadata::{Revision, Versioned};
use geminga_protocol::Result;
use geminga_runtime::{ProblemKind, Severity, Time};
use tokio::time::{Instant, sleep, timeout};

use crate::RegionServices;

const HEARD_LATE: ProblemKind = ProblemKind { name: "trash-heard-late", severity: Severity::Warning };

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long one topic may hold up the others, and how soon one that could not be shelved is tried again.
const SHELVE_WAIT: Duration = Duration::from_secs(15);
/// The longest that a trash which has not changed goes unread.
const READ_EVERY: Duration = Duration::from_secs(3600);

/// Does the work for as long as it is polled.
pub async fn keep(services: &RegionServices) {
    let is_empty = AtomicBool::new(true);
    futures::join!(watch_entries(services, &is_empty), room::watch_disks(services, &is_empty));
}

/// What the last pass over the entries found, which holds until the trash or the clock changes.
struct Pass {
    version: Option<Revision>,
    time: Time,
    next: Instant,
}

async fn watch_entries(services: &RegionServices, is_empty: &AtomicBool) {
    let mut last = None;
    loop {
        sleep(LOOK_EVERY).await;
        if !services.cluster.is_first() {
            services.env.problems.clear_all(HEARD_LATE);
            last = None;
        } else if let Err(error) = pass_if_due(services, &mut last, is_empty).await {
            tracing::debug!("the trash will be looked at again: {error}");
            last = None;
        }
    }
}

async fn pass_if_due(
    services: &RegionServices,
    last: &mut Option<Pass>,
    is_empty: &AtomicBool,
) -> Result<()> {
    let (bin, clock) = (services.catalog.trash().bin(), &services.env.clock);
    let version = bin.version().await?;
    if let Some(last) = last
        && last.version == version
        && Instant::now() < last.next
        && !clock.refresh(&mut last.time)
    {
        return Ok(());
    }
    let mut pass = Pass { version, time: clock.time(), next: Instant::now() + READ_EVERY };
    let mut heard_late = BTreeMap::new();
    let mut is_first_page = true;
    let mut pages = bin.pages();
    while let Some(page) = pages.try_next().await? {
        if is_first_page {
            is_empty.store(page.items.is_empty(), Ordering::Relaxed);
            is_first_page = false;
        }
        for (_, entry) in &page.items {
            let Some((kept, wait)) = tend(services, entry).await? else { continue };
            pass.next = pass.next.min(Instant::now() + wait.min(READ_EVERY));
            if kept.may_hold_late_messages() {
                heard_late.insert(format!("{} ({})", kept.topic, kept.incarnation), advice(&kept));
            }
        }
    }
    let problems = &services.env.problems;
    for problem in problems.list() {
        if problem.kind == HEARD_LATE && !heard_late.contains_key(&problem.subject) {
            problems.clear(HEARD_LATE, &problem.subject);
        }
    }
    for (subject, message) in heard_late {
        problems.raise(HEARD_LATE, &subject, message);
    }
    *last = Some(pass);
    Ok(())
}

/// Does what is due for one entry. If it stays, returns it and how long it needs nothing more.
async fn tend(services: &RegionServices, entry: &Versioned<Trashed>) -> Result<Option<(Trashed, Duration)>> {
    services.timekeeper.checked().await;
    let (bin, time) = (services.catalog.trash().bin(), services.env.clock.time());
    // The broker that deleted it may have had a clock that was behind, so its stamp is not used.
    let seen = entry.value.seen.filter(|seen| !time.is_ahead(*seen)).unwrap_or(time.latest());
    let mut wait = Duration::MAX;
    if let Some(trash_time) = entry.value.trash_ms.get().map(Duration::from_millis) {
        if time.cutoff(trash_time).is_some_and(|cutoff| seen <= cutoff) {
            bin.erase(entry, "its trash time is over").await?;
            return Ok(None);
        }
        wait = trash_time.saturating_sub(time.age(seen));
    }
    let mut new = Trashed { seen: Some(seen), ..entry.value.clone() };
    if new.size.is_none() {
        match timeout(SHELVE_WAIT, shelve::shelve(services, entry)).await {
            // Whether it outlasts a purge goes by the time, so that is noted only once the time is known.
            Ok(Ok(_)) if new.may_be_unmeant() && time.is_in_doubt() => {}
            Ok(Ok(size)) => {
                // A stamp from before a gap in the time may be too early by as much.
                let latest = |stamp| stamp + time.now().since(stamp).saturating_sub(time.age(stamp));
                new.size = Some(TrashedSize { last_append: size.last_append.map(latest), ..size });
            }
            failure => {
                tracing::debug!("{} is not shelved yet: {failure:?}", new.topic);
                wait = wait.min(SHELVE_WAIT);
            }
        }
    }
    if new.may_be_unmeant() && !new.outlasts_a_purge() && bin.is_purged(&new).await? {
        let is_erased = bin.erase(entry, "it was purged").await?;
        return Ok((!is_erased).then_some((new, Duration::ZERO)));
    }
    if new != entry.value && !bin.update(entry, &new).await? {
        wait = Duration::ZERO;
    }
    Ok(Some((new, wait)))
}

fn advice(Trashed { topic, incarnation, .. }: &Trashed) -> String {
    format!(
        "{topic} was deleted while this region was out of touch, so its trash may hold messages that were \
         confirmed here and are nowhere else. Get them back with `geminga trash restore {topic} --id {incarnation} \
         --as NEW`, or give them up with `geminga trash purge {topic} --id {incarnation}`"
    )
}
