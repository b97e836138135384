//! What operators do to a namespace's home: give it one, change its settings, and move it.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use geminga_broker::Broker;
use geminga_catalog::Home;
use geminga_protocol::admin::{FailoverCause, HomeSettings};
use geminga_protocol::policy::Limit;
use geminga_protocol::rpc::{Json, context};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result, TopicName};
use geminga_runtime::Level;
use tokio::time::timeout;

use super::wire::{Inspect, Inspected, Task, Tend};
use super::{beats, changes, levelling, records};
use crate::geo::Shared;
use crate::link::connections::answer;

const SYNC_REGIONS_DEFAULT: u8 = 2;
/// Regions hear from each other four times a second.
const FAILOVER_AFTER_MIN: Duration = Duration::from_secs(1);
/// Every region is told all their records whenever one differs.
const HOMES_MAX: usize = 1000;
/// A partition's log may be numbered by this many earlier topics of its name, which a home's era is to lie beyond.
const ERA_MARGIN: u32 = 1 << 16;
/// How long an operator waits for a planned switch, or for the first standbys to be in sync. Both go on afterwards.
const SWITCH_WAIT: Duration = Duration::from_secs(20);
const SYNC_WAIT: Duration = Duration::from_secs(5);
/// How long a home may take to answer, or to hand over once it could.
const HOME_WAIT: Duration = Duration::from_secs(3);
const LINK_WAIT: Duration = Duration::from_secs(2);
const PARTITIONS_AT_ONCE: usize = 16;

pub(crate) async fn configure(
    geo: &Shared,
    broker: &Broker,
    namespace: &NamespaceName,
    settings: HomeSettings,
) -> Result<()> {
    let (incarnation, regions) = broker.catalog().shared_namespace(namespace).await?;
    let is_live = |home: &&Home| !home.is_over && home.incarnation == incarnation;
    let known = records::replace(geo, namespace, |_| Ok(None)).await?;
    let first = match known.as_ref().filter(is_live) {
        Some(_) => None,
        None => Some(first_record(geo, broker, namespace, &settings, incarnation, regions.clone()).await?),
    };
    let decide = |old: Option<&Home>| {
        let first = first.clone().map(|first| Home { term: old.map_or(0, |old| old.term) + 1, ..first });
        let home = old.filter(is_live).cloned().or(first).ok_or_else(|| no_home(namespace))?;
        with_settings(namespace, home, &settings, &regions).map(Some)
    };
    records::replace(geo, namespace, decide).await?;
    let is_protected = |home: &Home| home.in_sync.len() >= home.regions.len().min(home.sync_regions.into());
    drop(timeout(SYNC_WAIT, until(geo, namespace, is_protected)).await);
    Ok(())
}

fn with_settings(
    namespace: &NamespaceName,
    home: Home,
    settings: &HomeSettings,
    regions: &[Region],
) -> Result<Home> {
    if let Some(wanted) = settings.home.as_ref().filter(|wanted| **wanted != home.region) {
        return Err(Error::invalid(format!(
            "{namespace} has its home in {}: move it with `geminga geo switch {namespace} --to {wanted}`",
            home.region
        )));
    }
    let min_sync_regions = settings.min_sync_regions.unwrap_or(home.min_sync_regions);
    let sync_regions = settings.sync_regions.unwrap_or(home.sync_regions);
    let failover_after_ms = settings.failover_after_ms.unwrap_or(home.failover_after_ms);
    if !(1..=sync_regions).contains(&min_sync_regions) {
        return Err(Error::invalid(format!(
            "--min-sync-regions is {min_sync_regions}, and has to be from 1 to --sync-regions, which is {sync_regions}"
        )));
    }
    let most = settings.sync_regions.unwrap_or(0).max(min_sync_regions);
    if usize::from(most) > regions.len() {
        return Err(Error::invalid(format!(
            "{namespace} is in {} region(s), so {most} cannot be in sync: add some with --regions",
            regions.len()
        )));
    }
    if failover_after_ms.get().is_some_and(|ms| Duration::from_millis(ms) < FAILOVER_AFTER_MIN) {
        return Err(Error::invalid(format!(
            "--failover-after has to be at least {FAILOVER_AFTER_MIN:?}, or `never`"
        )));
    }
    Ok(Home { sync_regions, min_sync_regions, failover_after_ms, ..home })
}

fn no_home(namespace: &NamespaceName) -> Error {
    Error::invalid(format!(
        "{namespace} has no home: give it one with `geminga namespace update {namespace} --home REGION`"
    ))
}

async fn first_record(
    geo: &Shared,
    broker: &Broker,
    namespace: &NamespaceName,
    settings: &HomeSettings,
    incarnation: u64,
    regions: Vec<Region>,
) -> Result<Home> {
    let region = settings.home.clone().ok_or_else(|| no_home(namespace))?;
    if !regions.contains(&region) || geo.is_retired(&region) {
        return Err(Error::invalid(format!(
            "{region} is not among the regions of {namespace} that are in service: add it with --regions"
        )));
    }
    if broker.catalog().describe_namespace(namespace).await?.policies.regions.is_none() {
        return Err(Error::invalid(format!(
            "{namespace} takes its regions from its tenant, and with a home it needs its own: give it --regions"
        )));
    }
    if geo.env.levels.active() == Level::FIRST {
        return Err(Error::invalid(
            "Geminga 0.1.0 knows no homes: upgrade every region, and run `geminga cluster upgrade`",
        ));
    }
    if geo.homes.all().len() >= HOMES_MAX {
        return Err(Error::new(
            ErrorCode::QUOTA_EXCEEDED,
            format!("at most {HOMES_MAX} namespaces can have a home"),
        ));
    }
    let mut home = Home {
        id: geo.env.rng.u64().max(1),
        incarnation,
        is_over: false,
        version: 0,
        edit: 0,
        region: region.clone(),
        term: 1,
        lossy_term: 0,
        in_sync: Default::default(),
        joining: Default::default(),
        moving_to: None,
        is_draining: false,
        last_failover: None,
        regions: regions.iter().filter(|region| !geo.is_retired(region)).cloned().collect(),
        sync_regions: SYNC_REGIONS_DEFAULT,
        min_sync_regions: 1,
        failover_after_ms: Limit::Max(Home::FAILOVER_AFTER_DEFAULT.as_millis() as u64),
        first_region: region.clone(),
        first_era: 0,
    };
    home = with_settings(namespace, home, settings, &regions)?;

    // A region that the namespace is not replicated to may have topics of its own in it.
    let all = Vec::from_iter(
        geo.regions.borrow().iter().filter(|(_, info)| !info.retired).map(|(name, _)| name.clone()),
    );
    let ask = async |of: &Region| {
        let call = Inspect { namespace: namespace.clone(), home: region.clone() };
        if *of == geo.region {
            return inspect(geo, broker, call).await;
        }
        let away = |error| {
            Error::unavailable(format!(
                "{of} has to say whether it has written to {namespace}, and {error}: start it or retire it"
            ))
        };
        let link = geo.link(of).map_err(away)?;
        timeout(HOME_WAIT, link.contact()).await.ok();
        Ok(answer(link.control(geo).await.map_err(away)?.inspect(context(), Json(call)).await)?.0)
    };
    let answers = try_join_all(all.iter().map(ask)).await?;
    let (_, own) =
        all.iter().zip(answers).find(|(of, _)| **of == region).ok_or_else(|| no_home(namespace))?;
    home.in_sync.insert(region, own.holdings);
    home.first_era = own.era.saturating_add(ERA_MARGIN);
    Ok(home)
}

/// Fails if this region has something of a namespace that its home-to-be has not, and would have to give up.
pub(crate) async fn inspect(
    geo: &Shared,
    broker: &Broker,
    Inspect { namespace, home }: Inspect,
) -> Result<Inspected> {
    let mut after = None;
    loop {
        let names = match broker.catalog().list_topics(&namespace, after.as_ref()).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Vec::new(),
            names => names?,
        };
        let Some(last) = names.last().cloned() else { break };
        for name in names.into_iter().filter(TopicName::is_persistent) {
            inspect_topic(geo, broker, &name, &home).await?;
        }
        after = Some(last);
    }
    Ok(Inspected { holdings: geo.lineage.holdings().await?, era: geo.lineage.era().await? })
}

async fn inspect_topic(geo: &Shared, broker: &Broker, name: &TopicName, home: &Region) -> Result<()> {
    let (catalog, here, namespace) = (broker.catalog(), &geo.region, name.namespace());
    let info = catalog.describe_topic(name).await?;
    if info.policies.regions.is_some() || info.policies.source_regions.is_some() {
        return Err(Error::invalid(format!(
            "topic {name} has regions of its own, and with a home all of {namespace} is in the same ones: run `geminga \
             topic update {name} --unset regions --unset source-regions`"
        )));
    }
    let Some(topic) = catalog.topic_by_id(info.id).await?.filter(|_| here != home) else { return Ok(()) };
    let is_own = |(name, it): &(_, geminga_catalog::Registration)| {
        !it.replicated || topic.policies.keeps_group_local(name)
    };
    if let Some((subscription, _)) = catalog.registrations(topic.id).await?.into_iter().find(is_own) {
        return Err(Error::invalid(format!(
            "{subscription} of topic {name} reads only in {here}, and would lose its position: with a home all consumers \
             share the home's. Delete it in {here}, or make {here} the home"
        )));
    }
    let has_own =
        |index| levelling::tend(geo, broker, Tend { topic: name.clone(), index, task: Task::HasOwnMessages });
    let loaded_once = broker.copies().versions(&topic).await?.into_keys();
    let answers: Vec<bool> =
        stream::iter(loaded_once).map(has_own).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
    if answers.contains(&true) {
        return Err(Error::invalid(format!(
            "{here} has published to {name}, so its offsets are not those of {home}. If only {here} has written to \
             {namespace}, give it --home {here}, and then run `geminga geo switch`. Otherwise publish in one region until \
             the others' messages have expired, or move to a new namespace that has a home from the start"
        )));
    }
    Ok(())
}

/// Waits until the region's copy of a record passes a test, or the namespace has none.
async fn until(geo: &Shared, namespace: &NamespaceName, holds: impl Fn(&Home) -> bool) -> Option<Home> {
    let mut changes = geo.homes.watch();
    loop {
        match geo.homes.of(namespace) {
            Some(home) if !holds(&home) => changes.changed().await,
            found => return found,
        }
    }
}

pub(crate) async fn switch(
    geo: &Shared,
    namespace: &NamespaceName,
    to: &Region,
    accept_loss: bool,
) -> Result<()> {
    let home = records::replace(geo, namespace, |_| Ok(None)).await?;
    let home = home.filter(|home| !home.is_over).ok_or_else(|| no_home(namespace))?;
    if home.region == *to {
        return Ok(());
    }
    if !home.regions.contains(to) {
        let regions = home.regions.iter().map(Region::as_str).collect::<Vec<_>>().join(", ");
        return Err(Error::invalid(format!(
            "{to} does not keep {namespace}: choose from {regions}, or add it with --regions"
        )));
    }
    let (target, old_home) = futures::join!(holdings_now(geo, to), holdings_now(geo, &home.region));
    let target = target.ok_or_else(|| {
        Error::invalid(format!("{to} does not answer, so {namespace} stays in {}", home.region))
    })?;
    if old_home.is_some() && hand_over(geo, namespace, &home, to).await? {
        return Ok(());
    }
    let promote = |old: Option<&Home>| {
        let Some(old) = old.filter(|old| old.region != *to) else { return Ok(None) };
        let cause = match old.in_sync.get(to) == Some(&target) {
            true => FailoverCause::Silence,
            false if accept_loss => FailoverCause::Forced,
            false => return Err(not_in_sync(namespace, old, to)),
        };
        Ok(Some(changes::promoted(old, to, target, cause, geo.env.clock.now())))
    };
    records::replace(geo, namespace, promote).await.map(drop)
}

/// A region's holdings, if it answers. One that has lost its store counts as silent, since it can change nothing.
async fn holdings_now(geo: &Shared, region: &Region) -> Option<u64> {
    if *region == geo.region {
        return geo.lineage.holdings().await.ok();
    }
    // The link to a region that has just come back may be between two tries.
    timeout(LINK_WAIT, geo.link(region).ok()?.contact()).await.ok();
    let pulse = beats::beat_within(geo, region, HOME_WAIT).await.ok()?;
    pulse.has_store.then_some(pulse.holdings)
}

/// Has the home hand over. False if it could and does not.
async fn hand_over(geo: &Shared, namespace: &NamespaceName, home: &Home, to: &Region) -> Result<bool> {
    let plan = |home: &Home| Home {
        moving_to: Some(to.clone()),
        is_draining: home.in_sync.contains_key(to),
        ..home.clone()
    };
    records::change_in_term(geo, namespace, home, plan).await?;
    let is_settled = |now: &Home| now.moving_to.as_ref() != Some(to);
    if timeout(SWITCH_WAIT, until(geo, namespace, |now| is_settled(now) || now.is_draining)).await.is_err() {
        return Err(Error::new(
            ErrorCode::BUSY,
            format!(
                "{to} is still catching up, and becomes the home of {namespace} once it has: see `geminga geo status`. \
                 If {} cannot serve, stop its brokers and add --accept-loss",
                home.region
            ),
        ));
    }
    match timeout(HOME_WAIT, until(geo, namespace, is_settled)).await {
        Ok(Some(now)) if now.region == *to => Ok(true),
        Ok(_) => Err(Error::invalid(format!(
            "{namespace} has not moved, since {to} fell silent or another switch was made: see `geminga geo status`"
        ))),
        Err(_) => Ok(false),
    }
}

fn not_in_sync(namespace: &NamespaceName, home: &Home, to: &Region) -> Error {
    let old = &home.region;
    let instead = match home.in_sync.keys().find(|region| *region != old && *region != to) {
        Some(region) => format!("switch to {region}, which has everything"),
        None => format!("bring {old} back"),
    };
    Error::invalid(format!(
        "{old} does not answer, and {to} is not in sync, so it may lack what {namespace} has confirmed: {instead}, or add \
         --accept-loss. What {to} lacks then goes to the trash of {old} when that is back"
    ))
}
