//! Brings a standby level in all of a namespace, and then into the set of regions that are in sync.
//!
//! A **pass** compares each partition. One that is idle in both regions, at the same version, is level without being loaded.
//! Any other is loaded, and its shipper does the rest. A standby comes into the set in two passes:
//!
//! 1. It catches up, and holds nobody back. The record then says that it is joining, so that partitions wait for it.
//! 2. Each loaded partition confirms that it does wait, and that the standby has all. An idle one will read the record when it
//!    is loaded. The record then says that it is in sync, unless it was dropped meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use geminga_broker::Broker;
use geminga_catalog::Home;
use geminga_protocol::rpc::{Json, context};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Region, Result, TopicName};
use geminga_runtime::Backoff;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::wire::{Subject, Task, Tend};
use super::{LOOK_EVERY, for_each_current, records};
use crate::geo::Shared;
use crate::link::connections::{Lane, answer, promptly};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// How long a partition's owner waits for a standby before it says that it is still behind.
const CATCH_UP_WAIT: Duration = Duration::from_secs(10);
/// How often a standby that only follows is compared again, in case a partition went idle while one broker's link was down.
const COMPARE_EVERY: Duration = Duration::from_secs(600);
/// How often the log says why a standby that is in touch is not level.
const REPORT_EVERY: Duration = Duration::from_secs(30);
const TOPICS_AT_ONCE: usize = 32;
const PARTITIONS_AT_ONCE: usize = 64;

/// For each namespace and standby: the term and the time in which a pass last began that found it level.
#[derive(Default)]
pub(crate) struct Passes(Mutex<BTreeMap<(NamespaceName, Region), (u64, Instant)>>);

/// The standbys of this region's namespaces that may lack something of a partition that is idle. The first broker knows.
///
/// A partition goes idle only once each standby that it reaches has everything, so a pass holds until contact is lost.
pub(crate) fn uncompared(geo: &Shared, broker: &Broker) -> Vec<(NamespaceName, Region)> {
    let passes = geo.passes.0.lock();
    let mut uncompared = Vec::new();
    for (namespace, home) in geo.homes.all().into_iter().filter(|(_, home)| home.region == geo.region) {
        for standby in home.standbys().filter(|it| broker.is_first() && !home.in_sync.contains_key(*it)) {
            let key = (namespace.clone(), standby.clone());
            let known = passes.get(&key).zip(geo.beats.contact(standby));
            if !known.is_some_and(|((term, began), (_, since))| *term == home.term && *began >= since) {
                uncompared.push(key);
            }
        }
    }
    uncompared
}

pub(super) async fn run(geo: &Shared, broker: &Broker, namespace: &NamespaceName) {
    let standbys = || {
        let home = geo.homes.of(namespace).filter(|home| home.region == geo.region && broker.is_first());
        home.iter()
            .flat_map(|home| home.standbys().map(|standby| (home.id, home.term, standby.clone())))
            .collect()
    };
    let level = |(_, _, standby)| async move {
        let mut leveller = Leveller { geo, broker, namespace, standby, wanted_since: None };
        let (mut changes, mut backoff) = (geo.homes.watch(), RETRIES);
        let mut quiet_since = Instant::now();
        loop {
            match leveller.step().await {
                Ok(()) => {
                    backoff.reset();
                    quiet_since = Instant::now();
                    drop(timeout(LOOK_EVERY, changes.changed()).await);
                }
                Err(error) => {
                    if quiet_since.elapsed() > REPORT_EVERY {
                        tracing::warn!("{} is not level in {namespace} yet: {error}", leveller.standby);
                        quiet_since = Instant::now();
                    }
                    backoff.wait().await;
                }
            }
        }
    };
    for_each_current(standbys, level).await;
}

struct Leveller<'a> {
    geo: &'a Shared,
    broker: &'a Broker,
    namespace: &'a NamespaceName,
    standby: Region,
    /// Since when there has been room for it in the set.
    wanted_since: Option<Instant>,
}

impl Drop for Leveller<'_> {
    fn drop(&mut self) {
        self.forget_pass();
    }
}

impl Leveller<'_> {
    fn key(&self) -> (NamespaceName, Region) {
        (self.namespace.clone(), self.standby.clone())
    }

    /// When a pass last began that found it level.
    fn passed(&self) -> Option<Instant> {
        self.geo.passes.0.lock().get(&self.key()).map(|(_, began)| *began)
    }

    fn forget_pass(&self) {
        self.geo.passes.0.lock().remove(&self.key());
    }

    async fn step(&mut self) -> Result<()> {
        let (geo, namespace, standby) = (self.geo, self.namespace, &self.standby);
        let home = geo.homes.of(namespace).filter(|home| home.region == geo.region && !home.is_draining);
        let Some((home, (holdings, since))) = home.zip(geo.beats.contact(standby)) else { return Ok(()) };
        // When a namespace has just been given a home, the other standbys are about to answer too.
        if home.standbys().any(|other| geo.beats.is_being_asked_first(other)) {
            return Ok(());
        }
        if home.in_sync.contains_key(standby) || geo.records.link(standby).paused {
            self.forget_pass();
            self.wanted_since = None;
            return Ok(());
        }
        if home.joining.contains(standby) {
            self.pass(&home, Task::Confirm(Box::new(home.clone()))).await?;
            if geo.beats.contact(standby).is_none_or(|(now, _)| now != holdings) {
                return Err(Error::unavailable("it has been out of touch meanwhile"));
            }
            // Any change since may have been that it was dropped, and that something was confirmed without it.
            let mut next = home.clone();
            next.joining.remove(standby);
            next.in_sync.insert(standby.clone(), holdings);
            return records::swap(geo, namespace, &home, next).await.map(drop);
        }

        let is_wanted = |home: &Home| {
            let has_room = 1 + home.awaited().len() < home.sync_regions.into();
            !home.awaits(standby)
                && home.regions.contains(standby)
                && (has_room || home.moving_to.as_ref() == Some(standby))
        };
        // Each write waits for it, so the nearest comes first. A nearer one that cannot get level does not keep it out.
        let candidates =
            home.standbys().filter(|other| !home.awaits(other) && !geo.records.link(other).paused);
        let nearest = candidates.filter_map(|other| Some((geo.beats.distance(other)?, other))).min();
        let has_waited = self
            .passed()
            .zip(self.wanted_since)
            .is_some_and(|(passed, wanted)| passed.max(wanted).elapsed() > CATCH_UP_WAIT);
        let comes_first = has_waited || nearest.is_some_and(|(_, nearest)| nearest == standby);
        self.wanted_since = is_wanted(&home).then(|| self.wanted_since.unwrap_or_else(Instant::now));
        let is_due = self.passed().is_none_or(|passed| passed < since || passed.elapsed() > COMPARE_EVERY);
        let joins = is_wanted(&home) && (comes_first || home.moving_to.is_some());
        if is_due || joins {
            let began = Instant::now();
            self.pass(&home, Task::CatchUp(standby.clone())).await?;
            geo.passes.0.lock().insert(self.key(), (home.term, began));
        }
        if !joins {
            return Ok(());
        }
        let join = |home: &Home| {
            let mut next = home.clone();
            next.joining.extend(is_wanted(home).then(|| standby.clone()));
            next
        };
        records::change_in_term(geo, namespace, &home, join).await
    }

    /// Fails unless every partition is level. One that is not does not keep the others from being loaded.
    async fn pass(&self, home: &Home, task: Task) -> Result<()> {
        let (catalog, turns) = (self.broker.catalog(), &Semaphore::new(PARTITIONS_AT_ONCE));
        let mut names = vec![TopicName::internal(self.namespace)];
        let (mut after, mut behind, task) = (None, None, &task);
        while !names.is_empty() {
            let stored = names.into_iter().filter(TopicName::is_persistent);
            let level = |name| self.level_topic(home, name, task, turns);
            let reasons: Vec<_> =
                stream::iter(stored).map(level).buffer_unordered(TOPICS_AT_ONCE).try_collect().await?;
            behind = behind.or(reasons.into_iter().flatten().next());
            names = catalog.list_topics(self.namespace, after.as_ref()).await?;
            after = names.last().cloned();
        }
        behind.map_or(Ok(()), |why: String| Err(Error::unavailable(why)))
    }

    /// Says why, if some partition is still behind.
    async fn level_topic(
        &self,
        home: &Home,
        name: TopicName,
        task: &Task,
        turns: &Semaphore,
    ) -> Result<Option<String>> {
        let (geo, copies) = (self.geo, self.broker.copies());
        let topic = match copies.topic(&name, 0).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => return Ok(None),
            topic => topic?,
        };
        let ours = copies.versions(&topic).await?;
        let subject = Subject { topic: name.clone(), incarnation: topic.incarnation, home: home.clone() };
        let peer = geo.link(&self.standby)?.control(geo).await?;
        let Json(theirs) = promptly(peer.versions(context(), Json(subject))).await?;
        let is_level =
            |index: &u32| ours.get(index).is_some_and(|own| own.is_some() && theirs.get(index) == Some(own));
        let differing: BTreeSet<u32> =
            ours.keys().chain(theirs.keys()).copied().filter(|index| !is_level(index)).collect();
        let name = &name;
        let why_behind = |index| async move {
            let _turn = turns.acquire().await;
            let tended =
                tend(geo, self.broker, Tend { topic: name.clone(), index, task: task.clone() }).await;
            match tended {
                Ok(true) => None,
                Ok(false) => Some(format!("partition {index} of {name} is still being sent")),
                Err(error) => Some(format!("in partition {index} of {name}, {error}")),
            }
        };
        let reasons = stream::iter(differing).map(why_behind).buffer_unordered(PARTITIONS_AT_ONCE);
        Ok(reasons.fold(None, async |first, next| first.or(next)).await)
    }
}

/// Has a partition's owner in this region do a task.
pub(crate) async fn tend(geo: &Shared, broker: &Broker, call: Tend) -> Result<bool> {
    let copies = broker.copies();
    let owner = copies.owner(&copies.topic(&call.topic, call.index).await?, call.index)?;
    if owner == broker.address() {
        return tend_here(geo, broker, call).await;
    }
    let neighbour = geo.neighbours.get(geo, &geo.peer_address(&owner)?, Lane::Control).await?;
    Ok(answer(neighbour.tend(context(), Json(call)).await)?.0)
}

pub(crate) async fn tend_here(
    geo: &Shared,
    broker: &Broker,
    Tend { topic, index, task }: Tend,
) -> Result<bool> {
    if let Task::Confirm(home) = &task {
        geo.homes.adopt(&topic.namespace(), home).await?;
    }
    let copies = broker.copies();
    let partition = copies.load(&copies.topic(&topic, index).await?, index).await?;
    match task {
        Task::Load => Ok(true),
        Task::CatchUp(standby) => {
            Ok(timeout(CATCH_UP_WAIT, partition.standby(&standby).caught_up()).await.is_ok())
        }
        Task::Confirm(_) => timeout(CATCH_UP_WAIT, copies.confirm(&partition))
            .await
            .map_or(Ok(false), |done| done.map(|()| true)),
        Task::HasOwnMessages => Ok(copies.has_messages_of(&partition, &geo.region)),
    }
}
