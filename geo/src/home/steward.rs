//! Decides what becomes of each namespace's home record. One broker of each region does, and the global store lets one win.

use std::collections::BTreeSet;
use std::time::Duration;

use geminga_broker::Broker;
use geminga_catalog::{Home, Scope};
use geminga_protocol::admin::FailoverCause;
use geminga_protocol::{ErrorCode, NamespaceName, Region, Result, Timestamp, TopicName};
use tokio::time::{Instant, sleep, timeout};

use super::wire::{Task, Tend};
use super::{LOOK_EVERY, beats, changes, for_each_current, levelling, records};
use crate::geo::Shared;

/// How long a planned switch waits for the old home's partitions to finish their writes. The rest are not confirmed.
const DRAIN_WAIT: Duration = Duration::from_millis(1000);
const DRAIN_LOOK_EVERY: Duration = Duration::from_millis(10);

/// What one broker sees.
struct Sight<'a> {
    here: &'a Region,
    holdings: u64,
    now: Timestamp,
    /// The namespace's regions that are in service.
    regions: Vec<Region>,
    silence: &'a (dyn Fn(&Region) -> Duration + Sync),
    /// These two are of a region that is in touch.
    distance: &'a (dyn Fn(&Region) -> Option<u128> + Sync),
    holdings_of: &'a (dyn Fn(&Region) -> Option<u64> + Sync),
}

/// The change that is due in the home, if any.
fn as_home(home: &Home, sight: &Sight) -> Option<Home> {
    if home.in_sync.get(sight.here) != Some(&sight.holdings) {
        let (to, its) = heir(home, sight);
        return Some(changes::promoted(home, to, its, FailoverCause::DataLoss, sight.now));
    }
    let mut next = Home { regions: sight.regions.clone(), ..home.clone() };
    if !next.regions.contains(sight.here) {
        next.regions.push(sight.here.clone());
    }
    let is_lost =
        |region: &Region| !sight.regions.contains(region) || (sight.silence)(region) > home.patience();
    for standby in home.awaited() {
        let was_restored = home
            .in_sync
            .get(&standby)
            .zip((sight.holdings_of)(&standby))
            .is_some_and(|(then, now)| *then != now);
        if is_lost(&standby) || was_restored {
            next = changes::without(&next, &standby);
        }
    }
    next.moving_to.take_if(|target| is_lost(target));
    next.is_draining = next.moving_to.as_ref().is_some_and(|target| next.in_sync.contains_key(target));
    if next.in_sync.len() > next.sync_regions.into() && next.moving_to.is_none() {
        let in_sync = next.standbys().filter(|region| next.in_sync.contains_key(*region));
        let furthest =
            in_sync.max_by_key(|region| ((sight.distance)(region).unwrap_or(u128::MAX), *region)).cloned();
        next = changes::without(&next, &furthest?);
    }
    (next != *home).then_some(next)
}

/// Who follows a home that may lack what it had confirmed, and with what holdings.
///
/// A standby that has all that is waited for, even if it does not answer. One that is joining has been level a moment ago,
/// so it is a better choice than the home itself.
fn heir<'a>(home: &'a Home, sight: &Sight<'a>) -> (&'a Region, u64) {
    let in_sync = home.in_sync.iter().filter(|(region, _)| *region != sight.here);
    let whole = in_sync.min_by_key(|(region, _)| (sight.silence)(region)).map(|(region, its)| (region, *its));
    let joining = || home.joining.iter().find_map(|region| Some((region, (sight.holdings_of)(region)?)));
    whole.or_else(joining).unwrap_or((sight.here, sight.holdings))
}

/// The takeover that is due in a standby, if the home's lease has lapsed too.
fn as_standby(home: &Home, sight: &Sight) -> Option<Home> {
    let failover_after = Duration::from_millis(home.failover_after_ms.get()?);
    let is_due = home.in_sync.get(sight.here) == Some(&sight.holdings)
        && sight.regions.contains(sight.here)
        && (sight.silence)(&home.region) > failover_after;
    is_due.then(|| changes::promoted(home, sight.here, sight.holdings, FailoverCause::Silence, sight.now))
}

pub(super) async fn run(geo: &Shared, broker: &Broker) {
    let namespaces = || geo.homes.all().into_iter().map(|(namespace, _)| namespace).collect();
    let tend = |namespace| async move {
        futures::join!(
            decide(geo, broker, &namespace),
            levelling::run(geo, broker, &namespace),
            wake_coordinators(geo, broker, &namespace)
        );
    };
    futures::join!(doubt(geo), for_each_current(namespaces, tend));
}

/// A home that reaches neither the global store nor a standby that is in sync may have been deposed. It can confirm nothing,
/// and stops serving so that its clients look elsewhere. So does a standby that reaches neither that store nor the home,
/// since it would go on sending clients to a home that may have moved.
async fn doubt(geo: &Shared) {
    loop {
        let is_doubted = |(_, home): &(NamespaceName, Home)| {
            let is_silent = |region: &Region| geo.beats.silence(region) > home.patience();
            let is_cut_off = match home.region == geo.region {
                true => home.awaited().iter().any(is_silent),
                false => is_silent(&home.region),
            };
            is_cut_off && !geo.beats.has_lease()
        };
        let doubted: BTreeSet<_> =
            geo.homes.all().into_iter().filter(is_doubted).map(|(namespace, _)| namespace).collect();
        geo.homes.doubt(doubted);
        sleep(LOOK_EVERY).await;
    }
}

async fn decide(geo: &Shared, broker: &Broker, namespace: &NamespaceName) {
    let mut changes = geo.homes.watch();
    loop {
        if let Some(home) = geo.homes.of(namespace).filter(|_| broker.is_first() && broker.is_in_touch())
            && let Err(error) = step(geo, broker, namespace, &home).await
        {
            tracing::debug!("the home of {namespace} stays as it is: {error}");
        }
        drop(timeout(LOOK_EVERY, changes.changed()).await);
    }
}

async fn step(geo: &Shared, broker: &Broker, namespace: &NamespaceName, home: &Home) -> Result<()> {
    let regions = match broker.catalog().regions_of(namespace, home.incarnation).await {
        Err(error) if error.code() == ErrorCode::NOT_FOUND => {
            return end_if_deleted(geo, namespace, home).await;
        }
        regions => regions?,
    };
    let sight = Sight {
        here: &geo.region,
        holdings: geo.lineage.holdings().await?,
        now: geo.env.clock.now(),
        regions: regions.into_iter().filter(|region| !geo.is_retired(region)).collect(),
        silence: &|region| geo.beats.silence(region),
        distance: &|region| geo.beats.distance(region),
        holdings_of: &|region| geo.beats.contact(region).map(|(holdings, _)| holdings),
    };
    if home.region != geo.region {
        if let Some(next) = as_standby(home, &sight)
            && geo.beats.has_lapsed(&home.region).await?
        {
            records::swap(geo, namespace, home, next).await?;
        }
    } else if let Some(next) = as_home(home, &sight) {
        records::swap(geo, namespace, home, next).await?;
    } else if let Some((to, its)) =
        home.moving_to.as_ref().filter(|_| home.is_draining).and_then(|to| home.in_sync.get_key_value(to))
    {
        // It may have lost data since the last beat.
        futures::try_join!(drain(broker, namespace), beats::beat_within(geo, to, DRAIN_WAIT))?;
        if (sight.holdings_of)(to) == Some(*its) {
            let next = changes::promoted(home, to, *its, FailoverCause::Planned, geo.env.clock.now());
            records::swap(geo, namespace, home, next).await?;
        }
    }
    Ok(())
}

async fn drain(broker: &Broker, namespace: &NamespaceName) -> Result<()> {
    let deadline = Instant::now() + DRAIN_WAIT;
    while Instant::now() < deadline && broker.copies().has_loaded(namespace).await? {
        sleep(DRAIN_LOOK_EVERY).await;
    }
    Ok(())
}

/// Only a tombstone ends a home, since a store that merely lacks the namespace may have been restored.
async fn end_if_deleted(geo: &Shared, namespace: &NamespaceName, home: &Home) -> Result<()> {
    let ((_, global), scope) = (geo.global.configs(), Scope::Namespace(namespace.clone()));
    let is_there =
        global.get(&scope).await?.is_some_and(|it| it.value.ancestry.incarnation == home.incarnation);
    if !is_there && global.tombstone(&scope).await?.is_some() {
        records::swap(geo, namespace, home, Home { is_over: true, ..home.clone() }).await?;
    }
    Ok(())
}

/// In a new home, coordinators have transactions to finish and groups to expire, whether or not a client asks.
async fn wake_coordinators(geo: &Shared, broker: &Broker, namespace: &NamespaceName) {
    let (mut changes, mut woken_in) = (geo.homes.watch(), 1);
    loop {
        let term =
            geo.homes.look_at(namespace, |home| (home.region == geo.region).then_some(home.term)).flatten();
        if let Some(term) = term.filter(|term| *term != woken_in && broker.is_first()) {
            let wake = async {
                let topic = broker.copies().topic(&TopicName::internal(namespace), 0).await?;
                let used = broker.copies().versions(&topic).await?.into_keys();
                let load = |index| {
                    levelling::tend(geo, broker, Tend { topic: topic.name.clone(), index, task: Task::Load })
                };
                futures::future::try_join_all(used.map(load)).await
            };
            match wake.await {
                Ok(_) => woken_in = term,
                Err(error) => tracing::debug!("the coordinators of {namespace} have yet to start: {error}"),
            }
        }
        drop(timeout(LOOK_EVERY, changes.changed()).await);
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::policy::Limit;

    use super::*;

    const WHOLE: u64 = 1;
    const SILENT: Duration = Duration::from_secs(6);

    fn region(name: &str) -> Region {
        name.parse().unwrap()
    }

    /// us is the home of three regions.
    fn home(in_sync: &[&str], joining: &[&str]) -> Home {
        Home {
            id: 1,
            incarnation: 0,
            is_over: false,
            version: 1,
            edit: 1,
            region: region("us"),
            term: 1,
            lossy_term: 0,
            in_sync: in_sync.iter().map(|name| (region(name), WHOLE)).collect(),
            joining: joining.iter().copied().map(region).collect(),
            moving_to: None,
            is_draining: false,
            last_failover: None,
            regions: ["ap", "eu", "us"].map(region).into(),
            sync_regions: 2,
            min_sync_regions: 1,
            failover_after_ms: Limit::Max(5000),
            first_region: region("us"),
            first_era: 0,
        }
    }

    /// What one region decides, given who is silent and who has lost data.
    fn decision(home: &Home, here: &str, silent: &str, lossy: &str) -> Option<Home> {
        let holdings = |of: &str| WHOLE + u64::from(of == lossy);
        let sight = Sight {
            here: &region(here),
            holdings: holdings(here),
            now: Timestamp(0),
            regions: home.regions.clone(),
            silence: &|of| if of.as_str() == silent { SILENT } else { Duration::ZERO },
            distance: &|_| Some(0),
            holdings_of: &|of| (of.as_str() != silent).then(|| holdings(of.as_str())),
        };
        if here == "us" { as_home(home, &sight) } else { as_standby(home, &sight) }
    }

    #[test]
    fn only_a_standby_that_is_in_sync_and_whole_takes_over_from_a_silent_home() {
        let both = home(&["us", "eu"], &["ap"]);
        let next = decision(&both, "eu", "us", "").unwrap();
        assert_eq!((next.region.as_str(), next.term, next.lossy_term), ("eu", 2, 0));
        assert!(next.awaited().is_empty());
        assert_eq!(decision(&both, "ap", "us", ""), None);
        assert_eq!(decision(&both, "eu", "us", "eu"), None);
        assert_eq!(decision(&both, "eu", "ap", ""), None);
        assert_eq!(decision(&Home { failover_after_ms: Limit::Unlimited, ..both }, "eu", "us", ""), None);
    }

    #[test]
    fn a_home_drops_a_standby_that_is_silent_or_has_lost_data() {
        let (both, alone) = (home(&["us", "eu"], &[]), Some(home(&["us"], &[])));
        assert_eq!(decision(&both, "us", "ap", ""), None);
        assert_eq!(decision(&both, "us", "eu", ""), alone);
        assert_eq!(decision(&both, "us", "", "eu"), alone);
    }

    #[test]
    fn a_home_that_has_lost_data_hands_over_to_the_best_copy_and_says_if_that_may_lack_any() {
        let heir = |home: Home, silent| {
            let next = decision(&home, "us", silent, "us").unwrap();
            (next.region.to_string(), next.lossy_term)
        };
        assert_eq!(heir(home(&["us", "eu"], &["ap"]), "eu"), ("eu".into(), 0));
        assert_eq!(heir(home(&["us"], &["ap"]), ""), ("ap".into(), 2));
        assert_eq!(heir(home(&["us"], &["ap"]), "ap"), ("us".into(), 2));
    }
}
