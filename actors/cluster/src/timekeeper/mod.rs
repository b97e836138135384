//! Looks after the node's clock: checks it at the start, has the region remember it, and reports its troubles.
//!
//! The region's record of the time is written when a broker starts or stops, when its clock meets a gap, and now
//! and then while messages are being stored. An idle region writes nothing.

mod format;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use geminga_metadata::{Error, Metadata, Result, Versioned};
use geminga_protocol::Timestamp;
use geminga_runtime::clock::{Doubt, Memory, RESTART_MAX, WAKE_AGAIN};
use geminga_runtime::{Backoff, Clock, ProblemKind, Severity, watch};
use tokio::time::sleep;

use self::format::{CLOCK, StoredClock};
use crate::RegionServices;
use crate::records::{AWAKE, PartitionKey, WAKE, Wake, wake_prefix};

const CLOCK_IN_DOUBT: ProblemKind = ProblemKind { name: "clock-in-doubt", severity: Severity::Warning };
const CLOCK_WRONG: ProblemKind = ProblemKind { name: "clock-wrong", severity: Severity::Warning };

const LOOK_EVERY: Duration = Duration::from_secs(1);
const COMPARE_EVERY: Duration = Duration::from_secs(5);
/// Well within [`RESTART_MAX`], so that a busy node that crashes and comes straight back has no doubt.
const STORE_EVERY: Duration = Duration::from_secs(120);

/// Tells when each loaded partition stored its newest message.
pub type LastAppends = dyn Fn() -> Vec<Timestamp> + Send + Sync;

/// Why the stored time might be brought up to date, though the region has nothing new to remember.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Start,
    Routine,
    Stop,
}

pub struct Timekeeper {
    is_checked: watch::Sender<bool>,
}

impl Timekeeper {
    pub fn new(clock: &Clock) -> Self {
        clock.await_memory();
        Self { is_checked: watch::Sender::new(false) }
    }

    /// Waits until the clock may be used for stamps.
    pub async fn checked(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        drop(self.is_checked.subscribe().wait_for(|is_checked| *is_checked).await);
    }

    /// Does the work for as long as it is polled. It goes on watching the clock while the store is away.
    pub async fn run(&self, services: &RegionServices, last_appends: &LastAppends) {
        let remember = async {
            if !*self.is_checked.borrow() {
                check(services).await;
                self.is_checked.send_replace(true);
            }
            let mut occasion = Occasion::Start;
            loop {
                match compare(services, occasion, last_appends).await {
                    Ok(true) => occasion = Occasion::Routine,
                    Ok(false) => {}
                    Err(error) => tracing::debug!("the time will be stored later: {error}"),
                }
                sleep(COMPARE_EVERY).await;
            }
        };
        futures::join!(remember, watch_clock(services));
    }

    /// Stores the time at which the broker stops, so that all of its run counts as age after the next start.
    pub async fn stop(&self, services: &RegionServices) {
        if let Err(error) = compare(services, Occasion::Stop, &Vec::new).await {
            tracing::debug!("the time was not stored: {error}");
        }
    }
}

/// Checks the clock against the storage nodes that answer at once, and against the stored time.
async fn check(services: &RegionServices) {
    let mut backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(250));
    loop {
        // Without the survey the clock is only in doubt for longer, until the nodes are next asked.
        drop(services.ledgers.survey().await);
        let memory = match services.metadata.get::<StoredClock>(CLOCK).await {
            Ok(stored) => stored.map(|stored| stored.value.memory()),
            // Nothing is known of the past then, so all of it is a gap.
            Err(Error::Damaged(_)) => Some(Memory::default()),
            Err(_) => {
                backoff.wait().await;
                continue;
            }
        };
        return services.env.clock.resume(memory.as_ref());
    }
}

async fn watch_clock(services: &RegionServices) {
    let (clock, problems) = (&services.env.clock, &services.env.problems);
    loop {
        clock.look();
        match clock.time().doubt() {
            None | Some(Doubt::Unchecked) => problems.clear(CLOCK_IN_DOUBT, ""),
            Some(doubt) => {
                let message = format!(
                    "the time is in doubt: {doubt}. Deleting by age waits for whatever only one clock says is \
                     old. Check each machine's clock; if they are right, nothing needs doing"
                );
                problems.raise(CLOCK_IN_DOUBT, "", message);
            }
        }
        let mut wrong = BTreeSet::new();
        for (node, skew) in clock.wrong_walls() {
            let node = node.unwrap_or_else(|| format!("broker {}", services.cluster.me.address));
            let message = format!(
                "the wall clock of {node} reads {skew} the time that the others keep, and is being ignored: set \
                 it right"
            );
            problems.raise(CLOCK_WRONG, &node, message);
            wrong.insert(node);
        }
        if problems.has(CLOCK_WRONG) {
            for problem in problems.list() {
                if problem.kind == CLOCK_WRONG && !wrong.contains(&problem.subject) {
                    problems.clear(CLOCK_WRONG, &problem.subject);
                }
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// Takes in the gaps that the region remembers, and stores what it should. Says whether the record is now as
/// good as it needs to be, which it cannot be made while the time is in doubt.
async fn compare(
    services: &RegionServices,
    occasion: Occasion,
    last_appends: &LastAppends,
) -> geminga_protocol::Result<bool> {
    let clock = &services.env.clock;
    let mut txn = services.metadata.txn();
    let stored = match services.metadata.get::<StoredClock>(CLOCK).await {
        Ok(stored) => {
            txn = txn.when_at(CLOCK, stored.as_ref().map(|stored| stored.revision));
            stored.map(|Versioned { value, .. }| value)
        }
        Err(Error::Damaged(_)) => None,
        Err(error) => return Err(error.into()),
    };
    if let Some(stored) = &stored {
        clock.add_gaps(&stored.memory().gaps);
    }
    let Some(memory) = clock.memory() else { return Ok(false) };
    let has_gone_back = stored.as_ref().is_some_and(|stored| stored.time > memory.time + RESTART_MAX);
    if memory.start_on_trial.is_none() && (stored.is_none() || has_gone_back) {
        wake_oversleepers(services, memory.time).await?;
    }
    let is_due = |stored: &StoredClock| {
        if memory.start_on_trial.is_some() {
            // Only once, so that it never fights with a broker that knows the time.
            return occasion == Occasion::Start
                && stored.time <= memory.time
                && stored.start_on_trial != memory.start_on_trial;
        }
        let is_stale = match occasion {
            Occasion::Start => memory.time.since(stored.time) >= STORE_EVERY,
            Occasion::Routine => {
                last_appends().iter().any(|time| (stored.time + STORE_EVERY..=memory.time).contains(time))
            }
            Occasion::Stop => true,
        };
        is_stale
            || has_gone_back
            || stored.start_on_trial.is_some()
            || (memory.confirmed && !stored.confirmed)
            || memory.gaps != stored.memory().gaps
    };
    if !stored.as_ref().is_none_or(is_due) {
        return Ok(true);
    }
    let record = StoredClock::after(stored.as_ref(), &memory);
    Ok(txn.put(CLOCK, &record).commit().await?.committed().is_some())
}

/// Wakes the partitions that are set to sleep for longer than their policies can account for. Their wake-up times
/// came from a clock that was ahead, and once loaded they work them out again.
async fn wake_oversleepers(services: &RegionServices, now: Timestamp) -> geminga_protocol::Result<()> {
    let after = wake_prefix(now + WAKE_AGAIN).strip_prefix(WAKE).map(String::from);
    let mut pages = services.metadata.key_pages(WAKE, after, Metadata::PAGE_MAX);
    while let Some(page) = pages.try_next().await? {
        for (key, _) in &page.items {
            let Some((time, partition)) = parse_wake(key) else { continue };
            let Some(topic) = services.catalog.topic_by_id(partition.topic).await? else { continue };
            let longest_ms = topic.policies.retention_ms.get().max(topic.policies.ttl_ms.get()).unwrap_or(0);
            if time > now + Duration::from_millis(longest_ms) + WAKE_AGAIN {
                wake(&services.metadata, partition, time).await?;
            }
        }
    }
    Ok(())
}

fn parse_wake(key: &str) -> Option<(Timestamp, PartitionKey)> {
    let (time, partition) = key.split_once('/')?;
    Some((Timestamp(time.parse().ok()?), PartitionKey::parse(partition)?))
}

/// LogState a partition as awake, unless it has been loaded or deleted since it was set to wake at `time`.
async fn wake(metadata: &Metadata, partition: PartitionKey, time: Timestamp) -> Result<()> {
    let key = partition.wake_key(time);
    if let Some(asleep) = metadata.get::<Wake>(&key).await? {
        let txn = metadata.txn().when_at(&key, asleep.revision);
        let _ = txn.put(&partition.wake_key(AWAKE), &Wake::default()).commit().await?;
    }
    Ok(())
}
