//! The producers' part of the load.
//!
//! To stay cheap, a short run of messages to one partition shares one reading of the clock and waits on its
//! last confirmation. That can only overstate a latency.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use geminga_client::{Confirmation, Producer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::Plan;
use crate::payload::Payloads;
use crate::report::Tally;
use crate::run::Load;

const RUN_MESSAGES_MAX: u64 = 128;
const RUN_BYTES_MAX: u64 = 32 << 10;
/// Runs that the recorder has yet to pick up.
const RUNS_QUEUED_MAX: usize = 1 << 14;
/// The messages a second that one thread is given to pace.
const THREAD_RATE_MAX: u64 = 1_000_000;

/// When each of one team's messages is meant to be sent.
#[derive(Clone, Copy, Debug)]
struct Schedule {
    rate: u64,
    team: u64,
    teams: u64,
}

impl Schedule {
    /// The teams take turns, so together they keep an even pace.
    #[inline]
    fn due_ns(self, index: u64) -> u64 {
        ((index * self.teams + self.team) as f64 * 1e9 / self.rate as f64) as u64
    }
}

struct Run {
    producer: usize,
    indexes: Range<u64>,
    /// The time before the first was queued.
    began_ns: u64,
    last: Confirmation,
}

/// Producers that take turns on one thread.
pub struct Team {
    producers: Vec<Producer>,
    payloads: Payloads,
    number: u64,
    teams: u64,
}

impl Team {
    /// Makes no more teams than there are cores, unless each producer is to wait for its own messages.
    pub fn divide(plan: &Plan, producers: Vec<Producer>) -> Vec<Self> {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let paced = plan.rate.map_or(threads, |rate| rate.div_ceil(THREAD_RATE_MAX) as usize);
        let teams =
            if plan.one_at_a_time { producers.len() } else { producers.len().min(threads).min(paced) };
        let team = |number| {
            let payloads = Payloads::new(plan.message_bytes);
            Self { producers: Vec::new(), payloads, number, teams: teams as u64 }
        };
        let mut all: Vec<_> = (0..teams as u64).map(team).collect();
        producers.into_iter().enumerate().for_each(|(at, producer)| all[at % teams].producers.push(producer));
        all
    }

    /// Publishes this team's share, and returns once all of it is confirmed.
    pub async fn publish(self, load: Arc<Load>) -> Result<Tally> {
        let schedule = load.plan.rate.map(|rate| Schedule { rate, team: self.number, teams: self.teams });
        let count = load.plan.messages_max.saturating_sub(self.number).div_ceil(self.teams);
        if load.plan.one_at_a_time {
            return self.send_in_turn(&load, count).await;
        }
        let ((runs, queued), shared) = (mpsc::channel(RUNS_QUEUED_MAX), load.clone());
        // A thread of its own can sleep for less than the millisecond of tokio's timer.
        let sending = tokio::task::spawn_blocking(move || {
            Handle::current().block_on(self.send_all(&shared, schedule, count, runs))
        });
        let tally = record(&load, schedule, queued).await;
        sending.await??;
        tally
    }

    #[inline]
    async fn send(&mut self, plan: &Plan, producer: usize, index: u64, sent_ns: u64) -> Result<Confirmation> {
        let (producer, value) = (&self.producers[producer], self.payloads.next(sent_ns));
        let Some(keys) = plan.keys else { return Ok(producer.send(value).await?) };
        let key = (((index * self.teams + self.number) % u64::from(keys)) as u32).to_be_bytes();
        Ok(producer.message(value).key(&key).send().await?)
    }

    async fn send_in_turn(mut self, load: &Load, count: u64) -> Result<Tally> {
        let mut tally = Tally::default();
        for index in 0..count {
            let sent_ns = load.now_ns();
            if u128::from(sent_ns) >= load.plan.time_max.as_nanos() {
                break;
            }
            self.send(&load.plan, 0, index, sent_ns).await?.await?;
            tally.last_ns = load.now_ns();
            tally.latencies.record(sent_ns, tally.last_ns, 1);
            load.progress.published.fetch_add(1, Relaxed);
        }
        self.close().await.map(|()| tally)
    }

    async fn send_all(
        mut self,
        load: &Load,
        schedule: Option<Schedule>,
        count: u64,
        runs: mpsc::Sender<Run>,
    ) -> Result<()> {
        let plan = &load.plan;
        // At a fixed rate, each producer keeps an even pace of its own.
        let run_messages = match schedule {
            Some(_) if self.producers.len() > 1 => 1,
            _ => (RUN_BYTES_MAX / plan.message_bytes as u64).clamp(1, RUN_MESSAGES_MAX),
        };
        let (mut index, mut producer) = (0, 0);
        while index < count && !load.progress.cancelled.load(Relaxed) && !runs.is_closed() {
            let now_ns = load.now_ns();
            let sent_ns = |index| schedule.map_or(now_ns, |schedule| schedule.due_ns(index));
            if u128::from(now_ns.max(sent_ns(index))) >= plan.time_max.as_nanos() {
                break;
            }
            let (end, mut run) = (count.min(index + run_messages), None::<Run>);
            while index < end && sent_ns(index) <= now_ns {
                let last = self.send(plan, producer, index, sent_ns(index)).await?;
                if let Some(ended) = run.take_if(|run| run.last.partition() != last.partition()) {
                    drop(runs.send(ended).await);
                }
                let first = run.map_or(index, |run| run.indexes.start);
                index += 1;
                run = Some(Run { producer, indexes: first..index, began_ns: now_ns, last });
            }
            match run {
                Some(run) => {
                    drop(runs.send(run).await);
                    producer = (producer + 1) % self.producers.len();
                }
                None => std::thread::sleep(Duration::from_nanos(sent_ns(index) - now_ns)),
            }
        }
        self.close().await
    }

    async fn close(self) -> Result<()> {
        Ok(try_join_all(self.producers.into_iter().map(Producer::close)).await.map(drop)?)
    }
}

/// A producer's runs to one partition are confirmed in order, so only the oldest of each is awaited.
async fn record(load: &Load, schedule: Option<Schedule>, mut queued: mpsc::Receiver<Run>) -> Result<Tally> {
    let (mut tally, mut oldest) = (Tally::default(), FuturesUnordered::new());
    let mut lanes = BTreeMap::<(usize, u32), VecDeque<Run>>::new();
    let watch = |lane, run: &Run| run.last.observer().map(move |_| lane);
    loop {
        let lane = tokio::select! {
            biased;
            Some(lane) = oldest.next() => lane,
            Some(run) = queued.recv() => {
                let lane = (run.producer, run.last.partition());
                let runs = lanes.entry(lane).or_default();
                oldest.extend(runs.is_empty().then(|| watch(lane, &run)));
                runs.push_back(run);
                continue;
            }
            else => return Ok(tally),
        };
        let runs = lanes.entry(lane).or_default();
        // Counted before the clock is read, so that none is given a time before its confirmation.
        let ended =
            runs.iter().map_while(|run| run.last.outcome()).try_fold(0, |count, it| it.map(|_| count + 1))?;
        tally.last_ns = load.now_ns();
        for Run { indexes, began_ns, .. } in runs.drain(..ended) {
            let messages = indexes.end - indexes.start;
            load.progress.published.fetch_add(messages, Relaxed);
            match schedule {
                Some(schedule) => {
                    indexes.for_each(|index| tally.latencies.record(schedule.due_ns(index), tally.last_ns, 1))
                }
                None => tally.latencies.record(began_ns, tally.last_ns, messages),
            }
        }
        oldest.extend(runs.front().map(|run| watch(lane, run)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teams_take_turns_at_the_whole_rate() {
        let due = |(index, team)| Schedule { rate: 1000, team, teams: 2 }.due_ns(index);
        assert_eq!([(0, 0), (0, 1), (1, 0), (500, 1)].map(due), [0, 1_000_000, 2_000_000, 1_001_000_000]);
    }
}
