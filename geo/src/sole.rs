//! Keeps a region from running twice, as when a copy of its data is started beside it.
//!
//! Each region has one record in the global store, which names a start that was noted in the region's own store. A
//! broker that starts notes a new one and **asks**. A broker that is running and does not find that start in its own
//! store knows that the asker has another store, and **refuses** it. If nobody does so in time, the asker is
//! **running**. A copy that comes back from an outage to find another one running asks in its turn.
//!
//! While the global store is away nobody is refused. That is safe, since each copy writes under its own origins.

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use geminga_broker::Lineage;
use geminga_metadata::{Metadata, Record, Revision, Versioned};
use geminga_protocol::{Error, Region, Result};
use geminga_runtime::watch;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

const RUNNING: &str = "running/";
/// How long a running copy has to refuse an asker.
const OBJECTION_TIME: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(5);
const LOOK_WHILE_ASKING_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Tenancy {
    /// A start in the store of the copy that this is about.
    start: u64,
    /// The broker that noted it.
    broker: String,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Asking,
    Running,
    /// By this broker of the copy that is running.
    Refused(String),
}

impl Record for Tenancy {
    const KIND: &'static str = "running region";
}

#[derive(Clone, Debug, PartialEq)]
enum Verdict {
    Pending,
    /// Nobody has objected so far.
    Cleared,
    Refused(Error),
}

/// Whether this broker belongs to the one copy of its region.
pub(crate) struct Sole(watch::Sender<Verdict>);

impl Sole {
    pub fn new() -> Self {
        Self(watch::Sender::new(Verdict::Pending))
    }

    /// Waits until another copy has had the time to object. It never ends if one has.
    pub async fn cleared(&self) {
        // The sender is in `self`, so the wait cannot fail.
        drop(self.0.subscribe().wait_for(|verdict| *verdict == Verdict::Cleared).await);
    }

    /// Waits until another copy objects.
    pub async fn refused(&self) -> Error {
        let mut verdicts = self.0.subscribe();
        loop {
            if let Verdict::Refused(error) = &*verdicts.borrow_and_update() {
                return error.clone();
            }
            verdicts.changed().await.ok();
        }
    }

    /// Asks, and then answers those who ask, until this copy is refused. `is_ours` tells whether a broker is this one
    /// or a live member of its store.
    pub async fn run(&self, seat: Seat<'_>, is_ours: impl Fn(&str) -> bool) {
        let mut contest = Contest::new(seat);
        let without_the_store = async {
            sleep(OBJECTION_TIME).await;
            self.clear();
            std::future::pending::<Infallible>().await
        };
        let contend = async {
            let mut hints = seat.global.watch(RUNNING);
            loop {
                match contest.step(&is_ours).await {
                    Ok(Verdict::Pending) => {}
                    Ok(Verdict::Cleared) => self.clear(),
                    Ok(refused) => return drop(self.0.send_replace(refused)),
                    Err(error) => {
                        tracing::debug!("cannot tell yet whether {} runs twice: {error}", seat.region);
                        self.clear();
                    }
                }
                let wait = if contest.is_decided { LOOK_EVERY } else { LOOK_WHILE_ASKING_EVERY };
                drop(timeout(wait, hints.next()).await);
            }
        };
        tokio::select! {
            biased;
            () = contend => {}
            never = without_the_store => match never {},
        }
    }

    fn clear(&self) {
        self.0.send_if_modified(|verdict| {
            let is_pending = *verdict == Verdict::Pending;
            if is_pending {
                *verdict = Verdict::Cleared;
            }
            is_pending
        });
    }
}

/// Who contends, and for what.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'a> {
    pub global: &'a Metadata,
    pub lineage: &'a Lineage,
    pub region: &'a Region,
    pub broker: &'a str,
}

struct Contest<'a> {
    seat: Seat<'a>,
    key: String,
    /// The start that this broker last asked with.
    asked: Option<u64>,
    /// The start that it has noted to ask with, if it has not managed to ask yet.
    noted: Option<u64>,
    /// Whether its copy has won since it asked, or had no rival to wait for.
    is_running: bool,
    /// Whether the record has named its copy as running since it asked.
    is_decided: bool,
    /// The record's revision, and since when it has been that.
    unchanged: Option<(Revision, Instant)>,
    /// The last start that was looked up in this copy's store, and whether it is there.
    looked_up: Option<(u64, bool)>,
}

impl<'a> Contest<'a> {
    fn new(seat: Seat<'a>) -> Self {
        let key = format!("{RUNNING}{}", seat.region);
        Self {
            seat,
            key,
            asked: None,
            noted: None,
            is_running: false,
            is_decided: false,
            unchanged: None,
            looked_up: None,
        }
    }

    async fn step(&mut self, is_ours: impl Fn(&str) -> bool) -> Result<Verdict> {
        let Some(stored) = self.seat.global.get::<Tenancy>(&self.key).await? else {
            return self.ask_and_run(None).await;
        };
        if self.noted == Some(stored.value.start) {
            // The last attempt to ask went through after all.
            self.asked = self.noted.take();
            self.is_running = false;
            self.is_decided = false;
        }
        let is_own = self.has_start(stored.value.start).await?;
        if self.asked.is_none() {
            // A broker that restarts, or joins its region, need not keep its clients waiting.
            let is_no_rival = is_own && stored.value.stage == Stage::Running && is_ours(&stored.value.broker);
            if is_no_rival {
                return self.ask_and_run(Some(stored.revision)).await;
            }
            self.ask(Some(stored.revision)).await?;
            return Ok(Verdict::Pending);
        }
        let waited = self.age_of(stored.revision);
        match (&stored.value.stage, is_own) {
            (Stage::Running, true) => {
                self.is_running = true;
                self.is_decided = true;
                return Ok(Verdict::Cleared);
            }
            (Stage::Refused(by), true) if self.asked == Some(stored.value.start) => {
                return Ok(Verdict::Refused(self.refusal(by)));
            }
            (Stage::Asking, true) if waited >= OBJECTION_TIME => self.decide(stored, Stage::Running).await?,
            (Stage::Asking, true) => {}
            (Stage::Asking, false) if self.is_running => {
                tracing::warn!(
                    "a second copy of region {} has started at {}, and is refused",
                    self.seat.region,
                    stored.value.broker
                );
                self.decide(stored, Stage::Refused(self.seat.broker.into())).await?
            }
            // Two copies started together. The other wins, unless it has died.
            (Stage::Asking, false) if waited < 2 * OBJECTION_TIME => {}
            (Stage::Refused(_), false) if self.is_running => {}
            _ => self.ask(Some(stored.revision)).await?,
        }
        Ok(Verdict::Pending)
    }

    async fn has_start(&mut self, start: u64) -> Result<bool> {
        if let Some((_, found)) = self.looked_up.filter(|(known, _)| *known == start) {
            return Ok(found);
        }
        let found = self.seat.lineage.has_start(start).await?;
        self.looked_up = Some((start, found));
        Ok(found)
    }

    fn age_of(&mut self, revision: Revision) -> Duration {
        let unchanged = self.unchanged.filter(|(before, _)| *before == revision);
        self.unchanged.insert(unchanged.unwrap_or((revision, Instant::now()))).1.elapsed()
    }

    /// The start is new each time, since a copy that was taken of this store has all the earlier ones.
    async fn ask(&mut self, revision: Option<Revision>) -> Result<()> {
        let start = match self.noted {
            Some(start) => start,
            None => *self.noted.insert(self.seat.lineage.note_start().await?),
        };
        let asking = Tenancy { start, broker: self.seat.broker.into(), stage: Stage::Asking };
        let txn = self.seat.global.txn().when_at(&self.key, revision).put(&self.key, &asking);
        if txn.commit().await?.committed().is_some() {
            self.asked = self.noted.take();
            self.is_running = false;
            self.is_decided = false;
        }
        Ok(())
    }

    /// Asks, and serves without waiting for an objection. A copy that serves must also refuse those that start after
    /// it, or the later one would win.
    async fn ask_and_run(&mut self, revision: Option<Revision>) -> Result<Verdict> {
        self.ask(revision).await?;
        let has_asked = self.noted.is_none();
        self.is_running |= has_asked;
        Ok(Verdict::Cleared)
    }

    /// After a conflict, the next step sees what came first.
    async fn decide(&self, stored: Versioned<Tenancy>, stage: Stage) -> Result<()> {
        let txn = self.seat.global.txn().when_at(&self.key, stored.revision);
        let _ = txn.put(&self.key, &Tenancy { stage, ..stored.value }).commit().await?;
        Ok(())
    }

    fn refusal(&self, by: &str) -> Error {
        let region = self.seat.region;
        Error::invalid(format!(
            "region {region} is already running at {by}, from another copy of its data: keep this copy stopped, \
             or stop the other and start this one. Whichever runs gets from the other regions what it lacks"
        ))
    }
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn each_stage_keeps_its_text() {
        pinned::<Tenancy>(r#"1 {"start":1,"broker":"a","stage":"asking"}"#);
        pinned::<Tenancy>(r#"1 {"start":1,"broker":"a","stage":"running"}"#);
        pinned::<Tenancy>(r#"1 {"start":1,"broker":"a","stage":{"refused":"b"}}"#);
    }
}
