//! Clients that keep a topic busy and write down all that they are told.

mod bank;
mod consumer;
mod kafka_producer;
mod member;
mod payload;
mod producer;
mod pulsar_consumer;
mod reader;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use geminga_client::{Client, ErrorCode, Position, Result, SubscriptionType};
use geminga_runtime::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub use bank::{Bank, Clerking, KafkaTelling, Loose, Telling};
pub use consumer::Consuming;
pub use producer::Producing;
pub use table::Compacting;
use table::TableReader;

use super::{Event, Gateways, History, Label, Reading, Way};

/// How long a healthy system may take over anything.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long a broker keeps a Pulsar consumer whose connection has gone silent, and with it what that holds.
const PULSAR_SILENCE: Duration = Duration::from_secs(60);
/// How long a client waits before it opens again, or looks again.
const PAUSE: Duration = Duration::from_millis(100);

/// A client of one life of one region. A region that is wiped comes back as a site of another name.
#[derive(Clone, Debug)]
pub struct Site {
    name: String,
    client: Client,
    gateways: Option<Gateways>,
}

impl Site {
    /// Sites of one name must show the same offsets, whichever client they use.
    pub fn new(name: &str, client: Client) -> Self {
        Self { name: name.into(), client, gateways: None }
    }

    /// Lets Kafka's and Pulsar's clients use it too.
    #[must_use]
    pub fn with_gateways(self, gateways: Gateways) -> Self {
        Self { gateways: Some(gateways), ..self }
    }

    fn gateways(&self) -> &Gateways {
        self.gateways.as_ref().expect("a site of Kafka's or Pulsar's clients has gateways")
    }

    /// Its client.
    pub fn client(&self) -> &Client {
        &self.client
    }
}

/// The load on one topic. Its clients run on the current tokio runtime, and open again after any failure.
pub struct Workload {
    shared: Arc<Shared>,
    subscriptions: BTreeMap<String, SubscriptionType>,
    groups: BTreeSet<String>,
    workers: Vec<Arc<Worker>>,
    consumers: Vec<Weak<Worker>>,
    tasks: JoinSet<()>,
    compacted: bool,
    table: Option<Compacting>,
    has_pulsar_consumers: bool,
}

struct Shared {
    topic: String,
    rng: Rng,
    start: Instant,
    events: Mutex<Vec<Event>>,
    ids: AtomicU32,
    /// The messages that were sent in chunks, of which each has two.
    chunked: Mutex<BTreeSet<Label>>,
    /// The readers of the table that have been stopped.
    table_readers: Mutex<Vec<TableReader>>,
}

/// One producer, consumer or reader, over all the times that it is opened.
struct Worker {
    site: Site,
    stopped: AtomicBool,
    /// Whether [`Workload::progress`] waits for it.
    watched: bool,
    confirmed: AtomicU64,
    last_error: Mutex<String>,
}

impl Workload {
    /// Starts with no clients, on a topic that exists and is empty.
    pub fn new(topic: &str, seed: u64) -> Self {
        let (events, ids, chunked, table_readers) = Default::default();
        let (topic, rng, start) = (topic.into(), Rng::seeded(seed), Instant::now());
        let shared = Arc::new(Shared { topic, rng, start, events, ids, chunked, table_readers });
        let (subscriptions, groups, workers, consumers, tasks) = Default::default();
        Self {
            shared,
            subscriptions,
            groups,
            workers,
            consumers,
            tasks,
            compacted: false,
            table: None,
            has_pulsar_consumers: false,
        }
    }

    /// Creates a subscription, which [`Self::finish`] will drain. Do so before anything is sent.
    pub async fn subscribe(&mut self, site: &Site, subscription: &str, kind: SubscriptionType) -> Result<()> {
        let admin = site.client.admin();
        match admin.create_subscription(&self.shared.topic, subscription, Position::Earliest, true).await {
            Err(error) if error.code() != ErrorCode::ALREADY_EXISTS => return Err(error),
            _ => self.record(Event::Subscribed { subscription: subscription.into(), kind }),
        }
        self.subscriptions.insert(subscription.into(), kind);
        Ok(())
    }

    /// Adds a producer.
    pub fn produce(&mut self, site: &Site, producing: Producing) {
        let worker = self.hire(site, producing.is_steady());
        self.tasks.spawn(producer::run(self.shared.clone(), worker, producing));
    }

    /// Adds a consumer to a subscription that [`Self::subscribe`] made.
    pub fn consume(&mut self, site: &Site, subscription: &str, consuming: Consuming) {
        let (worker, kind) = (self.hire(site, false), self.subscriptions[subscription]);
        self.consumers.push(Arc::downgrade(&worker));
        self.tasks.spawn(consumer::run(self.shared.clone(), worker, subscription.into(), kind, consuming));
    }

    /// Adds an idempotent Kafka producer of one partition. Of `producing` it takes the pace, the sizes, the keys and
    /// the restarts.
    pub fn produce_by_kafka(&mut self, site: &Site, partition: u32, producing: Producing) {
        let worker = self.hire(site, true);
        self.tasks.spawn(kafka_producer::run(self.shared.clone(), worker, partition, producing));
    }

    /// As [`Self::consume`], by Pulsar's protocol and on one partition. It takes no chunked message.
    pub fn consume_by_pulsar(
        &mut self,
        site: &Site,
        subscription: &str,
        partition: u32,
        consuming: Consuming,
    ) {
        let (worker, kind) = (self.hire(site, false), self.subscriptions[subscription]);
        let place = pulsar_consumer::Place { subscription: subscription.into(), kind, partition };
        self.has_pulsar_consumers = true;
        self.consumers.push(Arc::downgrade(&worker));
        self.tasks.spawn(pulsar_consumer::run(self.shared.clone(), worker, place, consuming));
    }

    /// Adds a member to a Kafka group, which [`Self::finish`] will drain. It counts as a consumer, and where one of
    /// those would ignore a message it leaves a fetch uncommitted. The topic must keep all its messages.
    pub fn join_group(&mut self, site: &Site, group: &str, consuming: Consuming) {
        let worker = self.hire(site, false);
        self.groups.insert(group.into());
        self.consumers.push(Arc::downgrade(&worker));
        self.tasks.spawn(member::run(self.shared.clone(), worker, group.into(), consuming));
    }

    /// Stops every consumer, and waits until they have closed.
    pub async fn stop_consumers(&mut self) {
        let consumers = std::mem::take(&mut self.consumers);
        self.dismiss(|worker| consumers.iter().any(|consumer| consumer.as_ptr() == Arc::as_ptr(worker)))
            .await;
    }

    /// Adds a reader that follows the topic, and now and then starts over.
    pub fn read(&mut self, site: &Site) {
        let worker = self.hire(site, false);
        self.tasks.spawn(reader::follow(self.shared.clone(), worker));
        let Some(table) = self.table else { return };
        for way in table.ways(site).filter(|way| table.keeps_tombstones || *way == Way::Compacted) {
            let worker = self.hire(site, false);
            self.tasks.spawn(table::follow(self.shared.clone(), worker, way, table.partitions));
        }
    }

    /// Says that the topic is a table. [`Self::read`] then also adds readers that keep that, and [`Self::finish`] reads
    /// it anew in every way: before and after the last compaction, if there is one.
    pub fn keep_table(&mut self, compacting: Compacting) {
        self.table = Some(compacting);
    }

    /// Has [`Self::finish`] compact the topic and read that view too.
    pub fn compact_at_the_end(&mut self) {
        self.compacted = true;
    }

    /// Notes what only the caller knows, such as [`Event::Queue`] or [`Event::AcksCrossed`].
    pub fn record(&self, event: Event) {
        self.shared.record(event);
    }

    /// Notes that a site is gone for good, and stops its clients. It returns once none of them could take
    /// the region's next life for this one.
    pub async fn lose(&mut self, site: &Site) {
        self.record(Event::SiteLost { site: site.name.clone() });
        self.dismiss(|worker| worker.site.name == site.name).await;
    }

    async fn dismiss(&mut self, is_dismissed: impl Fn(&Arc<Worker>) -> bool) {
        let (lost, kept): (Vec<_>, _) = self.workers.drain(..).partition(is_dismissed);
        self.workers = kept;
        lost.iter().for_each(|worker| worker.stopped.store(true, Ordering::Relaxed));
        while lost.iter().any(|worker| Arc::strong_count(worker) > 1) {
            sleep(PAUSE).await;
        }
    }

    /// How many sends have been confirmed.
    pub fn confirmed(&self) -> u64 {
        self.workers.iter().map(|worker| worker.confirmed()).sum()
    }

    /// Waits until each producer has had another send confirmed. If one has not within a minute, the
    /// history says so and this returns false.
    pub async fn progress(&self) -> bool {
        let watched = self.workers.iter().filter(|worker| worker.watched);
        let marks: Vec<_> = watched.map(|worker| (worker, worker.confirmed())).collect();
        let resumed = async || match marks.iter().find(|(worker, mark)| worker.confirmed() == *mark) {
            Some((worker, _)) => {
                Err(format!("one at {} last heard: {}", worker.site.name, worker.last_error.lock()))
            }
            None => Ok(()),
        };
        self.shared.insist("every producer has a send confirmed", resumed).await.is_some()
    }

    /// Demands progress, stops the clients, drains each subscription and group at the first site, and reads each site
    /// to its end. Call it once every fault is healed.
    pub async fn finish(mut self, sites: &[Site]) -> History {
        let shared = self.shared.clone();
        let serving = self.progress().await;
        self.workers.iter().for_each(|worker| worker.stopped.store(true, Ordering::Relaxed));
        if timeout(2 * PATIENCE, std::mem::take(&mut self.tasks).join_all()).await.is_err() {
            self.record(Event::Stalled("the clients did not close".into()));
        } else if serving {
            self.examine(sites).await;
        }
        History(std::mem::take(&mut *shared.events.lock()))
    }

    async fn examine(&self, sites: &[Site]) -> Option<()> {
        let shared = &*self.shared;
        let converged = async || match self.table {
            Some(_) => reader::level(shared, sites).await,
            None => reader::converged(shared, sites).await,
        };
        shared.insist("the sites hold the same messages", converged).await;
        // This shows the checker what the subscriptions owe, before a queue drops it.
        let whole = reader::read_all(shared, sites.first()?, Reading::Live).await?;
        let mut incomplete = shared.chunked.lock().clone();
        incomplete.retain(|label| whole.iter().all(|seen| seen.label != Some(*label)));
        for group in &self.groups {
            member::drain(shared, &sites[0], group).await;
        }
        for (subscription, kind) in &self.subscriptions {
            if self.has_pulsar_consumers {
                consumer::await_departures(shared, &sites[0], subscription, PULSAR_SILENCE).await;
            }
            consumer::drain(shared, sites, subscription, *kind, incomplete.len() as u64).await;
        }
        for site in sites {
            self.read_table(site).await?;
            if self.compacted {
                let admin = site.client.admin();
                shared
                    .insist("the topic is compacted", async || admin.compact_topic(&shared.topic).await)
                    .await?;
                // A home passes the request on, and its standbys compact in their own time.
                if site.name == sites[0].name {
                    shared
                        .insist("the views agree", async || reader::same_view(shared, &sites[0], site).await)
                        .await?;
                }
                reader::read_all(shared, site, Reading::Compacted).await?;
                self.read_table(site).await?;
            }
        }
        let followers = std::mem::take(&mut *shared.table_readers.lock());
        for reader in followers.into_iter().filter(|it| sites.iter().any(|site| site.name == it.site.name)) {
            reader.finish(shared).await?;
        }
        for site in sites {
            reader::read_all(shared, site, Reading::Final).await?;
        }
        Some(())
    }

    async fn read_table(&self, site: &Site) -> Option<()> {
        let Some(table) = self.table else { return Some(()) };
        for way in table.ways(site) {
            TableReader::new(&self.shared, site, way, table.partitions).finish(&self.shared).await?;
        }
        Some(())
    }

    fn hire(&mut self, site: &Site, watched: bool) -> Arc<Worker> {
        let (stopped, confirmed, last_error) = Default::default();
        let worker = Arc::new(Worker { site: site.clone(), stopped, watched, confirmed, last_error });
        self.workers.push(worker.clone());
        worker
    }
}

impl Shared {
    fn record(&self, event: impl Into<Event>) {
        let event = event.into();
        tracing::trace!(target: "history", "{}: {event:?}", self.topic);
        self.events.lock().push(event);
    }

    fn new_id(&self) -> u32 {
        self.ids.fetch_add(1, Ordering::Relaxed)
    }

    fn one_in(&self, odds: u64) -> bool {
        odds > 0 && self.rng.below(odds) == 0
    }

    /// A span between nothing and twice `mean`.
    fn around(&self, mean: Duration) -> Duration {
        Duration::from_micros(self.rng.below(2 * mean.as_micros() as u64))
    }

    /// Repeats `attempt` until it succeeds, or records that `what` did not happen.
    async fn insist<T, E: ToString>(
        &self,
        what: &str,
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Option<T> {
        let mut why = "no answer".to_owned();
        let repeat = async {
            loop {
                match attempt().await {
                    Ok(value) => return value,
                    Err(error) => why = error.to_string(),
                }
                sleep(PAUSE).await;
            }
        };
        let value = timeout(PATIENCE, repeat).await.ok();
        if value.is_none() {
            self.record(Event::Stalled(format!("on {}, it never happened that {what}: {why}", self.topic)));
        }
        value
    }
}

impl Worker {
    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    fn confirmed(&self) -> u64 {
        self.confirmed.load(Ordering::Relaxed)
    }

    fn fail(&self, why: impl ToString) {
        *self.last_error.lock() = why.to_string();
    }

    /// Drops `work` wherever it has got to, if the worker is stopped before that ends.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let stopped = async {
            while !self.is_stopped() {
                sleep(5 * PAUSE).await;
            }
        };
        if self.is_stopped() {
            return None;
        }
        tokio::select! {
            biased;
            output = work => Some(output),
            () = stopped => None,
        }
    }

    /// Opens a client, unless that fails or the worker is stopped first.
    async fn open<T, E: ToString>(&self, opening: impl Future<Output = Result<T, E>>) -> Option<T> {
        match self.unless_stopped(opening).await? {
            Ok(client) => return Some(client),
            Err(error) => self.fail(error),
        }
        sleep(PAUSE).await;
        None
    }
}
