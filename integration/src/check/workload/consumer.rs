//! A consumer that acks most of what it gets, and is often replaced, which is when lost acks show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use geminga_client::{Bytes, Consumer, ConsumerBuilder, Delivery, Position, Result, SubscriptionType};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{PATIENCE, PAUSE, Shared, Site, Worker, payload};
use crate::check::{Event, Label};

/// How a consumer behaves. A field that ends in `_one_in` is off at 0.
#[derive(Clone, Debug)]
pub struct Consuming {
    /// How long it stays, on average, before another takes its place.
    pub life: Duration,
    /// How long the place stays empty in between, on average.
    pub absence: Duration,
    /// How often it leaves a message unacked, which makes holes and partly acked batches.
    pub ignore_one_in: u64,
    /// How often it nacks a message.
    pub nack_one_in: u64,
    /// Whether it acks cumulatively. Exclusive and Failover only.
    pub cumulative: bool,
    /// How many messages it fetches ahead.
    pub prefetch: u32,
}

impl Default for Consuming {
    fn default() -> Self {
        let (life, absence) = (Duration::from_secs(3), Duration::from_millis(100));
        Self { life, absence, ignore_one_in: 10, nack_one_in: 0, cumulative: false, prefetch: 200 }
    }
}

/// One opening of a consumer.
struct Session<'a> {
    shared: &'a Shared,
    client: u32,
    consumer: Consumer,
    /// By partition and offset, what a cumulative ack would cover.
    unacked: BTreeMap<(u32, u64), Label>,
    unconfirmed: bool,
}

pub async fn run(
    shared: Arc<Shared>,
    worker: Arc<Worker>,
    name: String,
    kind: SubscriptionType,
    how: Consuming,
) {
    while !worker.is_stopped() {
        let (client, builder) = announce(&shared, &worker.site, &name, kind, false);
        let Some(consumer) = worker.open(builder.prefetch_messages(how.prefetch).open()).await else {
            continue;
        };
        let mut session = Session::new(&shared, client, consumer);
        let end = Instant::now() + shared.around(how.life);
        while Instant::now() < end && !worker.is_stopped() {
            if let Err(error) = session.work(&how, Instant::now() + 3 * PAUSE).await {
                worker.fail(error);
                break;
            }
        }
        drop(session.consumer.close().await);
        sleep(shared.around(how.absence)).await;
    }
}

/// Takes and acks all that a subscription has left at the first site, until no site has a backlog.
///
/// A chunked message that is `incomplete` for good cannot be acked. Each site's subscription drops its chunk when it
/// reads that, and not before the site that it came from has gone on for the chunk expiry time. So at a site with no
/// consumer it stays in the backlog. Such a backlog passes, once there has been time for all the rest to go.
pub async fn drain(
    shared: &Shared,
    sites: &[Site],
    name: &str,
    kind: SubscriptionType,
    incomplete: u64,
) -> Option<()> {
    let open = async || {
        let (client, builder) = announce(shared, &sites[0], name, kind, true);
        builder.open().await.map(|consumer| Session::new(shared, client, consumer))
    };
    let mut session = shared.insist(&format!("a consumer of {name} opens"), open).await?;
    let (how, opened) = (Consuming { ignore_one_in: 0, ..Consuming::default() }, Instant::now());
    let emptied = async || {
        session.work(&how, Instant::now() + PAUSE).await.map_err(|error| error.to_string())?;
        let backlog_max = if opened.elapsed() > PATIENCE * 3 / 4 { incomplete } else { 0 };
        for site in sites {
            let report = site.client.admin().describe_subscription(&shared.topic, name).await;
            let report = report.map_err(|error| error.to_string())?;
            if report.backlog > backlog_max {
                return Err(format!("{} reports {:?}", site.name, report.partitions));
            }
        }
        Ok(())
    };
    shared.insist(&format!("the backlog of {name} reaches zero"), emptied).await?;
    timeout(PATIENCE, session.consumer.close()).await.ok()?.ok()
}

/// Waits until a subscription has no consumer, or for as long as a broker may take to find that one has gone.
pub async fn await_departures(shared: &Shared, site: &Site, name: &str, wait: Duration) {
    let (admin, end) = (site.client.admin(), Instant::now() + wait);
    while Instant::now() < end {
        let report = admin.describe_subscription(&shared.topic, name).await;
        if report.is_ok_and(|report| report.partitions.iter().all(|it| it.info.consumers.is_empty())) {
            return;
        }
        sleep(10 * PAUSE).await;
    }
}

fn announce(
    shared: &Shared,
    site: &Site,
    name: &str,
    kind: SubscriptionType,
    last: bool,
) -> (u32, ConsumerBuilder<Bytes>) {
    let client = shared.new_id();
    shared.record(Event::ConsumerOpening {
        client,
        site: site.name.clone(),
        subscription: name.into(),
        last,
    });
    let builder = site.client.consumer(&shared.topic, name).kind(kind).start(Position::Earliest);
    (client, builder.name(&format!("consumer-{client}")).nack_backoff(PAUSE, 10 * PAUSE))
}

impl<'a> Session<'a> {
    fn new(shared: &'a Shared, client: u32, consumer: Consumer) -> Self {
        Self { shared, client, consumer, unacked: BTreeMap::new(), unconfirmed: false }
    }

    /// Handles what arrives until `deadline`, and then waits for its acks to be confirmed.
    async fn work(&mut self, how: &Consuming, deadline: Instant) -> Result<()> {
        while let Ok(delivery) = timeout_at(deadline, self.consumer.receive()).await {
            self.handle(&delivery?, how)?;
        }
        if std::mem::take(&mut self.unconfirmed) {
            self.consumer.flush().await?;
            self.shared.record(Event::AcksConfirmed { client: self.client });
        }
        Ok(())
    }

    fn handle(&mut self, delivery: &Delivery, how: &Consuming) -> Result<()> {
        let (shared, client, seen) = (self.shared, self.client, payload::sighting(delivery));
        let (label, partition, offset) = (seen.label, seen.partition, seen.offset);
        shared.record(Event::Delivered { client, seen, at: shared.start.elapsed() });
        self.unacked.extend(label.map(|label| ((partition, offset), label)));
        if shared.one_in(how.nack_one_in) {
            delivery.nack();
        } else if !shared.one_in(how.ignore_one_in) {
            let from = if how.cumulative { 0 } else { offset };
            for ((_, at), label) in
                self.unacked.extract_if((partition, from)..=(partition, offset), |_, _| true)
            {
                // A cumulative ack covers an earlier chunked message only while the broker knows that this consumer
                // holds it, which it does not after a nack or a reconnection.
                if at < offset && shared.chunked.lock().contains(&label) {
                    shared.record(Event::PerhapsAcking { client, label });
                } else {
                    shared.record(Event::Acking { client, label });
                }
            }
            self.unconfirmed = true;
            if how.cumulative {
                return delivery.ack_cumulative();
            }
            delivery.ack();
        }
        Ok(())
    }
}
