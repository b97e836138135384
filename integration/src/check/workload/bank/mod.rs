//! A load of transactions. Tellers make transfers, each a debit in one partition and a credit in another, auditors
//! read them by every protocol, and clerks process each message exactly once.

mod auditors;
mod clerks;
mod kafka_teller;
mod native_teller;
mod pulsar_teller;
mod transfer;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use geminga_client::admin::Policies;
use geminga_client::{Position, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::clerks::{Clerking, Loose};
pub use self::kafka_teller::KafkaTelling;
pub use self::transfer::Telling;
use super::{PATIENCE, PAUSE, PULSAR_SILENCE, Site, Workload};
use crate::check::wire::kafka::Leader;
use crate::check::{Auditor, BankEvent, Event, History, Label};

/// Long enough, in a healthy system, for the last requests of a client that was dropped to take effect.
const SETTLING: Duration = Duration::from_secs(1);

/// The bank's clients. They run on the current tokio runtime, and open again after any failure.
pub struct Bank {
    /// Its tasks are those that write.
    load: Workload,
    partitions: u32,
    /// The tellers that have a group.
    kafka_tellers: Vec<u32>,
    clerks: JoinSet<()>,
    auditors: JoinSet<()>,
    consumers: Vec<u32>,
}

impl Bank {
    /// Starts with no clients, on a topic that exists, is empty, and has two partitions or more.
    pub fn new(topic: &str, partitions: u32, seed: u64) -> Self {
        assert!(partitions >= 2, "a transfer takes two partitions");
        let load = Workload::new(topic, seed);
        let (kafka_tellers, clerks, auditors, consumers) = Default::default();
        Self { load, partitions, kafka_tellers, clerks, auditors, consumers }
    }

    /// Adds a Kafka producer with a transactional id and a group of its own.
    pub fn add_kafka_teller(&mut self, site: &Site, telling: Telling, kafka: KafkaTelling) {
        let worker = self.load.hire(site, true);
        let shared = self.load.shared.clone();
        let number = shared.new_id();
        self.load.tasks.spawn(kafka_teller::run(shared, worker, number, self.partitions, telling, kafka));
        self.kafka_tellers.push(number);
    }

    /// Adds a teller that uses the typed client.
    pub fn add_native_teller(&mut self, site: &Site, telling: Telling) {
        let worker = self.load.hire(site, true);
        let shared = self.load.shared.clone();
        let number = shared.new_id();
        self.load.tasks.spawn(native_teller::run(shared, worker, number, self.partitions, telling));
    }

    /// Adds a teller that uses Pulsar's protocol.
    pub fn add_pulsar_teller(&mut self, site: &Site, telling: Telling) {
        let worker = self.load.hire(site, true);
        let shared = self.load.shared.clone();
        let number = shared.new_id();
        self.load.tasks.spawn(pulsar_teller::run(shared, worker, number, self.partitions, telling));
    }

    /// Creates the clerks' subscription and the topic of their receipts, and adds a clerk at each site. Do so once.
    pub async fn add_clerks(&mut self, sites: &[Site], clerking: Clerking) -> Result<()> {
        let shared = &self.load.shared;
        let admin = sites[0].client.admin();
        let receipts = clerks::receipts_topic(shared);
        admin.create_topic(&receipts, Some(clerks::RECEIPT_PARTITIONS), Policies::default()).await?;
        admin.create_subscription(&shared.topic, clerks::SUBSCRIPTION, Position::Earliest, true).await?;
        let client = shared.new_id();
        shared.record(BankEvent::Opening { client, auditor: Auditor::NativeConsumer });
        for site in sites {
            self.clerks.spawn(clerks::run(shared.clone(), site.clone(), client, clerking.clone()));
        }
        Ok(())
    }

    /// Adds a Kafka producer that writes to a partition in no transaction, between the tellers' messages.
    pub fn add_depositor(&mut self, site: &Site, partition: u32, pause: Duration) {
        let worker = self.load.hire(site, true);
        self.load.tasks.spawn(kafka_teller::deposit(self.load.shared.clone(), worker, partition, pause));
    }

    /// Adds one who reads the whole topic. Do so before anything is written.
    pub async fn add_auditor(&mut self, site: &Site, auditor: Auditor) -> Result<()> {
        let shared = self.load.shared.clone();
        let client = shared.new_id();
        if !auditor.is_reader() {
            let admin = site.client.admin();
            let subscription = auditors::subscription(client);
            admin.create_subscription(&shared.topic, &subscription, Position::Earliest, true).await?;
            shared.record(BankEvent::Opening { client, auditor });
            self.consumers.push(client);
        }
        let clients = || (0..self.partitions).map(|partition| (shared.clone(), site.clone(), partition));
        match auditor {
            Auditor::KafkaReader => {
                for (shared, site, partition) in clients() {
                    self.auditors.spawn(auditors::follow_by_kafka(shared, site, partition));
                }
            }
            Auditor::PulsarConsumer => {
                for (shared, site, partition) in clients() {
                    self.auditors.spawn(auditors::consume_by_pulsar(shared, site, client, partition));
                }
            }
            Auditor::NativeReader => {
                self.auditors.spawn(auditors::follow(shared, site.clone()));
            }
            Auditor::NativeConsumer => {
                self.auditors.spawn(auditors::consume(shared, site.clone(), client));
            }
        }
        Ok(())
    }

    /// As [`Workload::progress`], for the tellers.
    pub async fn progress(&self) -> bool {
        self.load.progress().await
    }

    /// Demands progress, drops the tellers in the middle of their transactions, demands that those end, and reads all
    /// that there is. Call it once every fault is healed.
    pub async fn finish(mut self, site: &Site) -> History {
        let is_serving = self.load.progress().await;
        for worker in &self.load.workers {
            worker.stopped.store(true, Ordering::Relaxed);
        }
        std::mem::take(&mut self.load.tasks).join_all().await;
        sleep(SETTLING).await;
        if is_serving && self.examine(site).await.is_some() && !self.clerks.is_empty() {
            self.examine_clerks(site).await;
        }
        History(std::mem::take(&mut *self.load.shared.events.lock()))
    }

    async fn examine(&self, site: &Site) -> Option<()> {
        let shared = &*self.load.shared;
        for partition in 0..self.partitions {
            self.await_stability(site, partition).await?;
        }
        for &teller in &self.kafka_tellers {
            let fetch = async || kafka_teller::group(shared, site, teller, self.partitions).fetch().await;
            let offset = shared.insist("a teller's group has a stable position", fetch).await?;
            shared.record(BankEvent::Position { teller, offset });
        }
        let by_kafka = async || auditors::read_all_by_kafka(shared, site, self.partitions).await;
        shared.insist("a Kafka reader gets to the end", by_kafka).await?;
        let natively = async || auditors::read_all(shared, site).await;
        let whole = self.seen_by(shared.insist("a native reader gets to the end", natively).await?);
        let deadline = Instant::now() + PULSAR_SILENCE + PATIENCE;
        for &client in &self.consumers {
            while Instant::now() < deadline && !whole.is_subset(&self.seen_by(client)) {
                sleep(5 * PAUSE).await;
            }
            shared.record(BankEvent::CaughtUp { client });
        }
        Some(())
    }

    /// Gives the clerks the time to file all that is left, stops them, and reads their receipts.
    async fn examine_clerks(&mut self, site: &Site) -> Option<()> {
        let shared = &*self.load.shared;
        let deadline = Instant::now() + PATIENCE;
        let backlog = loop {
            let describe = async || clerks::backlog(shared, site).await;
            let backlog = shared.insist("the clerks' subscription is described", describe).await?;
            if backlog == 0 || Instant::now() >= deadline {
                break backlog;
            }
            sleep(5 * PAUSE).await;
        };
        self.clerks.shutdown().await;
        sleep(SETTLING).await;
        clerks::read_receipts(shared, site).await?;
        shared.record(BankEvent::ClerksDone { backlog });
        Some(())
    }

    /// Waits until a partition has no open transaction, and notes how far it got.
    async fn await_stability(&self, site: &Site, partition: u32) -> Option<()> {
        let shared = &*self.load.shared;
        let deadline = Instant::now() + PATIENCE;
        let mut leader = Leader::of(site.gateways(), &shared.topic, partition);
        loop {
            let fetch = async || leader.fetch_committed(0).await;
            let fetched = shared.insist("a partition tells its stable offset", fetch).await?;
            if fetched.stable == fetched.end || Instant::now() >= deadline {
                shared.record(BankEvent::Settled { partition, stable: fetched.stable, end: fetched.end });
                return Some(());
            }
            sleep(5 * PAUSE).await;
        }
    }

    fn seen_by(&self, auditor: u32) -> BTreeSet<Label> {
        let label = |event: &Event| match event {
            Event::Bank(BankEvent::Read { client, seen }) if *client == auditor => seen.label,
            _ => None,
        };
        self.load.shared.events.lock().iter().filter_map(label).collect()
    }
}
