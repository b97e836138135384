//! What operators are told of homes: in the status, as problems, and in the log.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_catalog::Home;
use geminga_protocol::admin::{FailoverCause, HomeStatus};
use geminga_protocol::{NamespaceName, Region};
use geminga_runtime::{ProblemKind, Severity};
use tokio::time::timeout;

use crate::geo::Shared;

const UNPROTECTED: ProblemKind = ProblemKind { name: "home-unprotected", severity: Severity::Warning };
const UNAVAILABLE: ProblemKind = ProblemKind { name: "home-unavailable", severity: Severity::Warning };
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(crate) fn all(geo: &Shared) -> Vec<HomeStatus> {
    let describe = |(namespace, home): (NamespaceName, Home)| HomeStatus {
        unprotected: unavailable(geo, &namespace, &home).or_else(|| unprotected(geo, &home)),
        in_sync: home.regions.iter().filter(|region| home.in_sync.contains_key(*region)).cloned().collect(),
        namespace,
        home: home.region,
        term: home.term,
        regions: home.regions,
        sync_regions: home.sync_regions,
        min_sync_regions: home.min_sync_regions,
        failover_after_ms: home.failover_after_ms,
        moving_to: home.moving_to,
        last_failover: home.last_failover,
    };
    geo.homes.all().into_iter().map(describe).collect()
}

fn is_silent(geo: &Shared, home: &Home, region: &Region) -> bool {
    *region != geo.region && geo.beats.silence(region) > home.patience()
}

/// Why its clients cannot write, as far as this region can tell.
fn unavailable(geo: &Shared, namespace: &NamespaceName, home: &Home) -> Option<String> {
    let region = &home.region;
    if *region == geo.region && geo.homes.is_doubted(namespace) {
        Some(format!(
            "{region} is cut off from its standbys and the global store, or from its own store, so it serves nobody"
        ))
    } else if is_silent(geo, home, region) {
        Some(format!(
            "its home, {region}, does not answer: if that is lost, run `geminga geo switch {namespace} --to REGION`"
        ))
    } else if home.awaits_too_few() {
        Some(format!("fewer than {} regions are in sync, so writes are refused", home.min_sync_regions))
    } else {
        None
    }
}

fn unprotected(geo: &Shared, home: &Home) -> Option<String> {
    let region = &home.region;
    if home.in_sync.len() == 1 {
        Some(format!("only {region} is in sync, so what it confirms now would be lost with it"))
    } else if !geo.global.is_reachable() {
        Some("the global store does not answer, and no region can take over without it".into())
    } else if home.in_sync.len() < home.sync_regions.into() {
        Some(format!("{} of {} regions are in sync", home.in_sync.len(), home.sync_regions))
    } else {
        None
    }
}

/// Keeps the node's problems up to date, for as long as it is polled.
pub(super) async fn report(geo: &Shared) {
    let (problems, mut changes) = (&geo.env.problems, geo.homes.watch());
    let mut reported = BTreeSet::<NamespaceName>::new();
    loop {
        let homes = geo.homes.all();
        for gone in reported.extract_if(.., |name| homes.iter().all(|(namespace, _)| namespace != name)) {
            problems.clear(UNAVAILABLE, gone.as_str());
            problems.clear(UNPROTECTED, gone.as_str());
        }
        for (namespace, home) in homes {
            // An operator who has asked for one region in sync knows what that means.
            let unprotected =
                unprotected(geo, &home).filter(|_| home.sync_regions > 1 && home.regions.len() > 1);
            for (kind, why) in
                [(UNAVAILABLE, unavailable(geo, &namespace, &home)), (UNPROTECTED, unprotected)]
            {
                match why {
                    Some(why) => problems.raise(kind, namespace.as_str(), format!("{namespace}: {why}")),
                    None => problems.clear(kind, namespace.as_str()),
                }
            }
            reported.insert(namespace);
        }
        drop(timeout(REPORT_EVERY, changes.changed()).await);
    }
}

/// Logs a change that this broker has made.
pub(super) fn log_change(namespace: &NamespaceName, old: Option<&Home>, new: &Home) {
    let (region, term) = (&new.region, new.term);
    let Some(old) = old.filter(|old| old.id == new.id) else {
        return tracing::info!("{namespace} has its home in {region}");
    };
    match new.last_failover.as_ref().filter(|_| term != old.term).map(|it| (&it.from, it.cause)) {
        Some((from, FailoverCause::Planned)) => {
            tracing::info!("{namespace} has moved from {from} to {region}, in term {term}")
        }
        Some((from, _)) if new.lossy_term == term => tracing::warn!(
            "{region} is the home of {namespace} in term {term}, and may lack messages that {from} had confirmed"
        ),
        Some((from, _)) => tracing::warn!(
            "{region} has taken {namespace} over from {from}, in term {term}, with nothing lost"
        ),
        None if old.in_sync != new.in_sync => {
            let names = new.in_sync.keys().map(Region::as_str).collect::<Vec<_>>().join(", ");
            tracing::info!("{namespace} is in sync in {names}");
        }
        None => {}
    }
}
