//! Three regions under load, through cuts, a global outage, a region's death and another's rebuilding.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use geminga_client::admin::{GeoStatus, LinkState, LinkStatus, Policies};
use geminga_client::{Acks, Bytes, Client, MessageId, Position, SubscriptionType};
use geminga_integration::check::{Consuming, Event, Producing, Site, Workload, verdict};
use geminga_integration::cluster::{advance, gentle, judge};
use geminga_integration::containers::{ContainerRegion, Testbed};
use geminga_integration::{eventually, within};
use parking_lot::Mutex;

const TOPIC: &str = "orders";
/// Its consumer never stops, so its ack lag may never be seen at zero. Statuses are of the other topic.
const ROAMED: &str = "roamed";
const SUBSCRIPTIONS: [(&str, SubscriptionType); 2] =
    [("exclusive", SubscriptionType::Exclusive), ("shared", SubscriptionType::Shared)];

fn steady() -> Producing {
    Producing { pause: Duration::from_millis(150), send_timeout: Duration::from_secs(4), ..gentle() }
}

async fn await_status(site: &Site, what: &str, holds: impl Fn(&GeoStatus) -> bool) {
    let (admin, mut last) = (site.client().admin(), None);
    let look = async {
        while !last.insert(admin.geo_status(Some(TOPIC)).await).as_ref().is_ok_and(&holds) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let ended = tokio::time::timeout(geminga_integration::PATIENCE, look).await;
    assert!(ended.is_ok(), "it never happened that {what}: {last:#?}");
}

async fn await_link(site: &Site, to: &str, what: &str, holds: impl Fn(&LinkStatus) -> bool) {
    let is_it = |link: &LinkStatus| link.region.as_str() == to && holds(link);
    await_status(site, &format!("the link to {to} {what}"), |status| status.links.iter().any(is_it)).await;
}

async fn await_backlog(site: &Site, to: &str) {
    let is_stuck = |link: &LinkStatus| link.state == LinkState::Down && link.lag.messages > 0;
    await_link(site, to, "was down with a backlog", is_stuck).await;
}

/// Stops the consumers, waits until every status says that their acks have crossed, and starts them at `to`.
/// The checker holds the statuses to that.
async fn move_consumers(load: &mut Workload, sites: &[&Site], to: &Site) {
    load.stop_consumers().await;
    let has_crossed = |link: &LinkStatus| link.state == LinkState::Up && link.lag.ack_lag_ms == 0;
    for site in sites {
        let all = |status: &GeoStatus| status.unknown.is_empty() && status.links.iter().all(has_crossed);
        await_status(site, "the acks crossed", all).await;
    }
    load.record(Event::AcksCrossed);
    for (name, _) in SUBSCRIPTIONS {
        load.consume(to, name, Consuming::default());
    }
}

/// One consumer that acks everything, for the whole test and in whichever region its client is.
struct Roamer(Arc<Mutex<Vec<MessageId>>>);

impl Roamer {
    async fn start(client: &Client) -> Self {
        let mut consumer =
            client.consumer::<Bytes>(ROAMED, "roaming").start(Position::Earliest).open().await.unwrap();
        let got = Arc::new(Mutex::new(Vec::new()));
        let roamer = Self(got.clone());
        tokio::spawn(async move {
            loop {
                let message = consumer.receive().await.unwrap();
                got.lock().push(message.id());
                message.ack();
            }
        });
        roamer
    }

    async fn expect_once_each(&self, site: &Site) {
        let (mut reader, mut all) =
            (site.client().reader::<Bytes>(ROAMED).open().await.unwrap(), BTreeSet::new());
        while let Some(message) = within(reader.receive()).await.unwrap() {
            all.insert(message.id());
        }
        let has_all = async || (self.0.lock().iter().cloned().collect::<BTreeSet<_>>() == all).then_some(());
        eventually("the roaming consumer had every message", has_all).await;
        assert_eq!(self.0.lock().len(), all.len(), "it got again what it had acked");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_regions_end_with_the_same_messages_and_moved_consumers_get_nothing_acked() {
    let _interfaces = geminga_integration::changing_interfaces();
    let Some(mut bed) = Testbed::new() else { return };
    let global = bed.add_etcd("global");
    let flags = format!("--global-etcd {}", bed.etcd_url(global));
    let us = ContainerRegion::split(&mut bed, "us", 2, 3, &flags);
    let [eu, ap] = ["eu", "ap"]
        .map(|name| ContainerRegion::combined(&mut bed, name, 1, &format!("{flags} --default-replicas 1")));
    bed.start(&[vec![global], us.hosts(), eu.hosts(), ap.hosts()].concat());
    let site = |bed: &Testbed, name, region: &ContainerRegion| Site::new(name, bed.client(&region.brokers));
    let (at_us, at_eu, at_ap) = (site(&bed, "us", &us), site(&bed, "eu", &eu), site(&bed, "ap", &ap));

    let mut policies = Policies::default();
    policies.regions = ["us", "eu", "ap"].iter().map(|name| name.parse().ok()).collect();
    policies.ledger_bytes = Some(128 << 10);
    let admin = at_us.client().admin();
    eventually("every region had joined", async || {
        admin.list_regions().await.ok().filter(|all| all.len() == 3)
    })
    .await;
    for topic in [TOPIC, ROAMED] {
        admin.create_topic(topic, Some(2), policies.clone()).await.unwrap();
        for admin in [&at_eu, &at_ap].map(|site| site.client().admin()) {
            eventually("the topic was everywhere", async || admin.topic_config(topic).await.ok()).await;
        }
    }
    let mut load = Workload::new(TOPIC, 1);
    for (name, kind) in SUBSCRIPTIONS {
        load.subscribe(&at_us, name, kind).await.unwrap();
    }
    load.produce(&at_us, Producing { deduplicated: true, restart_one_in: 50, ..steady() });
    load.produce(&at_us, Producing { acks: Acks::Regions(2), ..steady() });
    load.produce(&at_eu, Producing { keys: 16, ..steady() });
    load.produce(&at_ap, steady());
    load.read(&at_eu);
    move_consumers(&mut load, &[&at_us, &at_eu, &at_ap], &at_eu).await;
    let mut roamed = Workload::new(ROAMED, 2);
    roamed.produce(&at_us, Producing { burst_max: 2, ..steady() });
    roamed.produce(&at_eu, Producing { burst_max: 2, ..steady() });
    let roaming = bed.client_builder(&eu.brokers).standby(&bed.urls(&us.brokers)).connect().await.unwrap();
    let roamer = Roamer::start(&roaming).await;
    advance(&load, "at the start").await;

    bed.cut(&us.brokers, &eu.brokers);
    bed.cut_one_way(&ap.brokers, &us.brokers);
    await_backlog(&at_eu, "us").await;
    await_backlog(&at_ap, "us").await;
    // It includes the producer that needs a second region, which us can still reach.
    advance(&load, "with us cut from eu, and ap unable to call us").await;
    bed.heal();
    move_consumers(&mut load, &[&at_us, &at_eu, &at_ap], &at_ap).await;

    bed.kill(&[global]);
    await_status(&at_us, "the global store was missed", |status| {
        status.global_store_reachable == Some(false)
    })
    .await;
    advance(&load, "with no global store").await;
    bed.kill(&eu.hosts());
    await_backlog(&at_us, "eu").await;
    let is_in_us = async || roaming.region().filter(|region| region.as_str() == "us");
    eventually("the roaming consumer failed over", is_in_us).await;
    bed.start(&eu.hosts());
    advance(&load, "after eu started with no global store").await;
    move_consumers(&mut load, &[&at_us, &at_eu, &at_ap], &at_us).await;
    bed.start(&[global]);

    // ap dies with messages that only us has, and with later ones that nobody has.
    bed.cut(&ap.brokers, &eu.brokers);
    await_backlog(&at_ap, "eu").await;
    bed.cut(&ap.brokers, &us.brokers);
    await_backlog(&at_ap, "us").await;
    load.lose(&at_ap).await;
    bed.kill(&ap.hosts());
    bed.wipe(&ap.hosts());
    bed.heal();
    bed.start(&ap.hosts());
    let at_ap = site(&bed, "ap again", &ap);
    load.produce(&at_ap, steady());
    load.read(&at_ap);
    advance(&load, "after ap was rebuilt").await;
    move_consumers(&mut load, &[&at_us, &at_eu, &at_ap], &at_ap).await;
    advance(&load, "at the end").await;

    let sites = [at_ap, at_us, at_eu];
    println!("{:?}", judge(load, &sites).await);
    assert_eq!(verdict(&roamed.finish(&sites).await), []);
    roamer.expect_once_each(&sites[1]).await;
    for site in &sites {
        await_status(site, "it showed no lag and no gap", |status| {
            status.is_level() && status.gaps.is_empty()
        })
        .await;
    }
}
