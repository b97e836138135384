//! A client's regions: checking their health, and moving from one to another.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesOrdered;
use geminga_protocol::admin::AdminClient;
use geminga_protocol::rpc::context;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::choice::Choice;
use super::{Addresses, Cluster, Link, answer};
use crate::tasks::{Task, until};
use crate::{Error, ErrorCode, Region, Result};

/// How long the region that was left gets to answer the sends and acks that it has.
pub(crate) const HANDOVER: Duration = Duration::from_secs(1);
const SECOND: Duration = Duration::from_secs(1);

/// What becomes of a send that the region the client has left may or may not have stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InDoubt {
    /// It ends as [`SendError::Unknown`](crate::SendError::Unknown), so nothing is ever stored twice.
    #[default]
    Report,
    /// It is sent to the new region. If the old one stored it too, the topic has it twice, under two ids
    /// and with the same producer and sequence.
    Resend,
}

/// A client's change of region.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// The region that it uses now.
    pub to: Region,
    /// How the region that it left failed its health check. `None` is a failback from a healthy one.
    pub failure: Option<Error>,
}

pub(crate) type MoveListener = Arc<dyn Fn(&Move) + Send + Sync>;

/// One unbroken time in one region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RegionSession {
    /// The region's place in the order of preference.
    pub region: usize,
    number: u64,
    pub since: Instant,
}

pub(super) struct Regions {
    all: Vec<Known>,
    stay: Mutex<RegionSession>,
    moved: Notify,
    watcher: OnceLock<Task>,
}

struct Known {
    addresses: Mutex<Addresses>,
    /// Its name, once it has passed a check.
    name: Mutex<Option<Region>>,
}

impl Regions {
    pub fn new(addresses: &[String], port: u16) -> Result<Self> {
        let known = |text: &String| {
            Ok(Known { addresses: Mutex::new(Addresses::parse(text, port)?), name: Mutex::default() })
        };
        Ok(Self {
            all: addresses.iter().map(known).collect::<Result<_>>()?,
            stay: Mutex::new(RegionSession { region: 0, number: 0, since: Instant::now() }),
            moved: Notify::new(),
            watcher: OnceLock::new(),
        })
    }

    pub fn addresses(&self, region: usize) -> &Mutex<Addresses> {
        &self.all[region].addresses
    }
}

impl Cluster {
    pub fn has_standby(&self) -> bool {
        self.regions.all.len() > 1
    }

    pub fn stay(&self) -> RegionSession {
        *self.regions.stay.lock()
    }

    pub fn region(&self) -> Option<Region> {
        self.regions.all[self.stay().region].name.lock().clone()
    }

    /// Waits until a stay is over.
    pub async fn left(&self, stay: RegionSession) {
        if !self.has_standby() {
            return std::future::pending().await;
        }
        until(&self.regions.moved, || (self.stay() != stay).then_some(())).await;
    }

    /// Runs `work`, unless the stay ends first.
    pub async fn during<T>(&self, stay: RegionSession, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.left(stay) => {
                Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, "the client changed region before the answer came"))
            }
            done = work => done,
        }
    }

    /// Starts out in the first region that is healthy.
    pub(super) async fn choose_region(&self) -> Result<()> {
        let regions = 0..self.regions.all.len();
        let mut checks: FuturesOrdered<_> = regions.map(|region| self.check(region)).collect();
        let mut failures = Vec::new();
        while let Some(checked) = checks.next().await {
            match checked {
                Ok(to) if !failures.is_empty() => {
                    self.move_to(failures.len(), Move { to, failure: failures.into_iter().next() });
                    return Ok(());
                }
                Ok(_) => return Ok(()),
                Err(error) if error.code() == ErrorCode::UNAUTHENTICATED => return Err(error),
                Err(error) => failures.push(error),
            }
        }
        let failures: Vec<_> = failures.iter().map(Error::to_string).collect();
        Err(Error::unavailable(format!("no region can store: {}", failures.join("; "))))
    }

    /// Starts the health checks, if they are needed and not running. It must be called on a runtime.
    pub(super) fn watch_regions(&self) {
        if self.has_standby() {
            let (cluster, settings) = (self.this.clone(), &self.settings);
            self.regions.watcher.get_or_init(|| {
                let count = self.regions.all.len();
                let choice = Choice::new(count, settings.failover_after, settings.failback_after);
                let pause = (settings.failover_after / 5).clamp(SECOND / 10, SECOND);
                Task::spawn(watch(cluster, choice, count, pause))
            });
        }
    }

    async fn check(&self, region: usize) -> Result<Region> {
        let call = |link: Link<AdminClient>| async move { answer(link.check_health(context()).await) };
        let wait = self.settings.failover_after.max(SECOND);
        let late = |_| Error::unavailable(format!("its health check took over {wait:?}"));
        let (_, name) = timeout(wait, self.ask_in(region, call)).await.map_err(late)??;
        *self.regions.all[region].name.lock() = Some(name.clone());
        Ok(name)
    }

    fn move_to(&self, region: usize, change: Move) {
        {
            let mut stay = self.regions.stay.lock();
            *stay = RegionSession { region, number: stay.number + 1, since: Instant::now() };
        }
        tracing::info!("changing region: {change:?}");
        self.regions.moved.notify_waiters();
        self.settings.on_move.iter().for_each(|listener| listener(&change));
    }
}

/// Checks each region at its own pace, so that one that hangs does not hide another's recovery.
async fn watch(cluster: Weak<Cluster>, choice: Choice, regions: usize, pause: Duration) {
    let state = &Mutex::new((choice, vec![None; regions]));
    let cluster = &cluster;
    let follow = |region: usize| async move {
        while let Some(cluster) = cluster.upgrade() {
            let began = Instant::now();
            let checked = cluster.check(region).await;
            {
                let (choice, outcomes) = &mut *state.lock();
                let (now, present) = (Instant::now(), cluster.stay().region);
                choice.checked(region, checked.is_ok(), began, now);
                outcomes[region] = Some(checked);
                if let Some(next) = choice.better_than(present, now)
                    && let Some(Ok(to)) = outcomes[next].clone()
                {
                    cluster
                        .move_to(next, Move { to, failure: outcomes[present].clone().and_then(Result::err) });
                }
            }
            drop(cluster);
            sleep(pause).await;
        }
    };
    join_all((0..regions).map(follow)).await;
}
