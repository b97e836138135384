//! The way to brokers: regions, addresses, pooled connections, and calls that any broker can answer.

mod access;
mod addresses;
mod choice;
mod failover;
mod pool;
mod retry;
mod topic;

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use geminga_protocol::admin::AdminClient;
use geminga_protocol::messaging::{Handle, MessagingClient};
pub(crate) use geminga_protocol::rpc::answer;
use geminga_protocol::rpc::{Network, Pool};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use access::CredentialSource;
pub(crate) use access::TlsSettings;
use addresses::Addresses;
use failover::Regions;
pub(crate) use failover::{HANDOVER, MoveListener, RegionSession};
pub use failover::{InDoubt, Move};
pub(crate) use pool::{Link, Service};
pub(crate) use retry::{Patience, RETRIES, Repeat, retry};
pub(crate) use topic::Topic;

use crate::{Error, Remedy, Result, Timestamp};

/// How long one broker may keep a caller waiting before another is tried as well.
const HEDGE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Settings {
    pub timeout: Duration,
    pub discovery_interval: Duration,
    pub failover_after: Duration,
    pub failback_after: Option<Duration>,
    pub in_doubt: InDoubt,
    pub on_move: Option<MoveListener>,
    pub network: Arc<dyn Network>,
    pub credentials: CredentialSource,
    pub seed: Option<u64>,
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

/// What everything opened from one client shares.
pub(crate) struct Cluster {
    pub settings: Settings,
    this: Weak<Self>,
    regions: Regions,
    messaging: Pool<MessagingClient>,
    admin: Pool<AdminClient>,
    rng: Mutex<StdRng>,
    handles: AtomicU64,
}

impl Cluster {
    /// `regions` has each one's addresses, in order of preference, and `port` is for those that name none.
    pub fn new(regions: &[String], port: u16, settings: Settings) -> Result<Arc<Self>> {
        let regions = Regions::new(regions, port)?;
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            regions,
            messaging: Pool::default(),
            admin: Pool::default(),
            rng: Mutex::new(settings.seed.map_or_else(StdRng::from_os_rng, StdRng::seed_from_u64)),
            handles: AtomicU64::new(0),
            settings,
        }))
    }

    pub fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    pub fn random(&self) -> u64 {
        self.rng.lock().random()
    }

    pub fn new_handle(&self) -> Handle {
        Handle(self.handles.fetch_add(1, Ordering::Relaxed))
    }

    /// The patience of an operation that starts now.
    pub fn patience(&self) -> Patience {
        Patience::Until(crate::tasks::after(self.settings.timeout))
    }

    /// Checks that some broker can be reached, and with several regions that one of them is healthy.
    pub async fn reach(&self) -> Result<()> {
        if self.has_standby() {
            return self.choose_region().await.inspect(|()| self.watch_regions());
        }
        let reached = self.ask_any(|_: Link<MessagingClient>| async { Ok(()) }).await;
        reached.map(drop).map_err(|error| match error.remedy() {
            Remedy::Retry => Error::new(
                error.code(),
                format!("{error}: check the address, and that Geminga is running there"),
            ),
            _ => error,
        })
    }

    /// Makes a call that changes nothing, or may be repeated, at one broker after another until one answers.
    /// A slow broker is not waited out. Returns the address that answered too.
    pub async fn ask_any<S: Service, T, F>(&self, call: impl Fn(Link<S>) -> F) -> Result<(Arc<str>, T)>
    where
        F: Future<Output = Result<T>>,
    {
        self.ask_during(self.stay(), call).await
    }

    /// Like [`Self::ask_any`], and fails once the client has left the region of a stay.
    pub async fn ask_during<S: Service, T, F>(
        &self,
        stay: RegionSession,
        call: impl Fn(Link<S>) -> F,
    ) -> Result<(Arc<str>, T)>
    where
        F: Future<Output = Result<T>>,
    {
        self.watch_regions();
        self.during(stay, self.ask_in(stay.region, call)).await
    }

    async fn ask_in<S: Service, T, F>(
        &self,
        region: usize,
        call: impl Fn(Link<S>) -> F,
    ) -> Result<(Arc<str>, T)>
    where
        F: Future<Output = Result<T>>,
    {
        let addresses = self.regions.addresses(region);
        let mut untried = addresses.lock().in_order().into_iter();
        let mut tries = FuturesUnordered::new();
        let mut failures = Vec::new();
        let call = &call;
        loop {
            tries.extend(untried.next().map(|address| async move {
                let answer = async { call(self.link(&address).await?).await }.await;
                (address, answer)
            }));
            let (address, answer) = match tokio::time::timeout(HEDGE, tries.next()).await {
                Ok(Some(done)) => done,
                Ok(None) => return Err(summarize(failures)),
                Err(_) => continue,
            };
            match answer {
                Ok(value) => {
                    addresses.lock().prefer(&address);
                    return Ok((address, value));
                }
                Err(error) if error.remedy() == Remedy::Retry => failures.push(error),
                Err(error) => return Err(error),
            }
        }
    }

    /// The open connection to `address`, or else the outcome of one try at making it.
    pub async fn link<S: Service>(&self, address: &Arc<str>) -> Result<Link<S>> {
        let connect = |address: Arc<str>| {
            let network = self.settings.network.clone();
            let credentials = self.settings.credentials.clone();
            async move { S::connect(&*network, &address, &credentials()).await }
        };
        S::pool(self).get(address, connect).await
    }
}

/// One line for the failures at every address, of which there is at least one.
fn summarize(failures: Vec<Error>) -> Error {
    let mut lines: Vec<_> = failures.iter().map(Error::to_string).collect();
    lines.dedup();
    lines.truncate(3);
    Error::unavailable(lines.join("; "))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.regions.addresses(self.stay().region).lock().in_order().fmt(f)
    }
}
