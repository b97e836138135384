//! Failovers and planned switches, under clients that are not restarted.

use std::time::Duration;

use geminga_client::admin::{FailoverCause, HomeSettings, Limit, Policies};
use geminga_client::{Client, Position};
use geminga_integration::{eventually, within};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::{NAMESPACE, await_home, everywhere, expect_everywhere, isolate, start};
use crate::geo::instance::{Instance, TOPIC, numbered};

const REGIONS: [&str; 3] = ["us", "eu", "ap"];
const SEND_EVERY: Duration = Duration::from_millis(20);

/// A producer and a consumer that run until each has had every value.
struct Load {
    values: Vec<String>,
    /// It gives the longest wait for a receipt.
    producer: JoinHandle<Duration>,
    consumer: JoinHandle<()>,
}

impl Load {
    async fn start(client: &Client, time: Duration) -> Self {
        let values = numbered("m", time.div_duration_f32(SEND_EVERY) as usize);
        let mut consumer =
            client.consumer::<String>(TOPIC, "s").start(Position::Earliest).open().await.unwrap();
        let producer = client.producer::<String>(TOPIC).open().await.unwrap();
        let (to_send, count) = (values.clone(), values.len() as u64);
        let producer = tokio::spawn(async move {
            let mut receipts = Vec::new();
            for value in to_send {
                let (sent, began) = (producer.message(&value).send().await.unwrap(), Instant::now());
                receipts.push(tokio::spawn(async move { sent.await.map(|_| began.elapsed()) }));
                sleep(SEND_EVERY).await;
            }
            let waits = futures::future::try_join_all(receipts).await.unwrap();
            waits.into_iter().map(Result::unwrap).max().unwrap()
        });
        let consumer = tokio::spawn(async move {
            let mut next = 0;
            while next < count {
                let message = consumer.receive().await.unwrap();
                // An ack that was on its way may be lost. Nothing is skipped, and an offset is always the same message.
                assert!(message.offset() <= next);
                assert_eq!(message.value().unwrap().unwrap(), format!("m{}", message.offset()));
                next = next.max(message.offset() + 1);
                message.ack();
            }
            consumer.close().await.unwrap();
        });
        Self { values, producer, consumer }
    }

    /// Checks that every region has each value once, and returns the longest wait.
    async fn finish(self, instance: &Instance, regions: &[&str]) -> Duration {
        let longest = within(self.producer).await.unwrap();
        within(self.consumer).await.unwrap();
        expect_everywhere(instance, regions, &self.values).await;
        assert_eq!(instance.unacked(regions[0]).await, [""; 0]);
        for region in regions {
            assert_eq!(instance.admin(region).geo_status(None).await.unwrap().set_aside, [], "in {region}");
        }
        longest
    }
}

async fn far_apart(settings: HomeSettings) -> Instance {
    let instance = start(&REGIONS, settings).await;
    for (one, other) in [("us", "eu"), ("us", "ap"), ("eu", "ap")] {
        instance.wan.both_ways(one, other, |way| way.delay = Duration::from_millis(30));
    }
    instance
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_over_from_a_dead_home_which_then_comes_back_as_a_standby() {
    let mut instance = far_apart(HomeSettings::default()).await;
    instance.boot("eu-1").await;
    let load = Load::start(&everywhere(&instance, &REGIONS), Duration::from_secs(30)).await;
    sleep(Duration::from_millis(3010)).await;
    instance.crash("us-0").await;
    let status = await_home(&instance, "ap", "eu", &["eu", "ap"]).await;
    assert_eq!((status.term, status.last_failover.unwrap().cause), (2, FailoverCause::Silence));
    instance.boot("us-0").await;
    let longest = load.finish(&instance, &REGIONS).await;
    assert!(longest < Duration::from_secs(8), "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn clients_leave_a_home_that_is_cut_off_and_that_they_still_reach() {
    let instance = far_apart(HomeSettings { sync_regions: Some(3), ..HomeSettings::default() }).await;
    let load = Load::start(&everywhere(&instance, &REGIONS), Duration::from_secs(30)).await;
    sleep(Duration::from_millis(3010)).await;
    isolate(&instance, "us", &["eu", "ap"], true);
    sleep(Duration::from_secs(15)).await;
    isolate(&instance, "us", &["eu", "ap"], false);
    let longest = load.finish(&instance, &REGIONS).await;
    assert!(longest < Duration::from_secs(8), "{longest:?}");
    let status = super::status(&instance, "us").await;
    assert_eq!((status.term, status.in_sync.len()), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_moves_between_regions_by_itself_loses_nothing_either() {
    let mut instance = far_apart(HomeSettings::default()).await;
    let client = instance.client_builder("us").standby("ap-0:7650").connect().await.unwrap();
    let load = Load::start(&client, Duration::from_secs(30)).await;
    sleep(Duration::from_millis(3010)).await;
    instance.crash("us-0").await;
    load.finish(&instance, &["eu", "ap"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_planned_switch_pauses_clients_briefly_to_a_region_in_sync_or_not_and_back() {
    let instance = far_apart(HomeSettings::default()).await;
    let load = Load::start(&instance.client("us"), Duration::from_secs(30)).await;
    for (term, to) in (2..).zip(["eu", "ap", "us"]) {
        sleep(Duration::from_secs(5)).await;
        instance.admin("us").switch_home(NAMESPACE, to, false).await.unwrap();
        let status = super::status(&instance, "us").await;
        assert_eq!((status.home.as_str(), status.term), (to, term));
        assert_eq!(status.last_failover.unwrap().cause, FailoverCause::Planned);
    }
    let longest = load.finish(&instance, &REGIONS).await;
    assert!(longest < Duration::from_secs(2), "{longest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_failover_and_the_way_back_load_no_idle_partition() {
    let mut instance = start(&["us", "eu"], HomeSettings::default()).await;
    instance.admin("us").create_topic(TOPIC, Some(20), Policies::default()).await.unwrap();
    instance.send("us", &numbered("m", 100)).await;
    instance.unloaded().await;
    let loaded = |instance: &Instance, host| instance.node(host).broker().unwrap().serving().len();

    instance.crash("us-0").await;
    await_home(&instance, "eu", "eu", &["eu"]).await;
    instance.boot("us-0").await;
    await_home(&instance, "us", "eu", &["us", "eu"]).await;
    instance.admin("us").switch_home(NAMESPACE, "us", false).await.unwrap();
    await_home(&instance, "us", "us", &["us", "eu"]).await;
    assert_eq!((loaded(&instance, "us-0"), loaded(&instance, "eu-0")), (0, 0));
    assert_eq!(instance.read("us").await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn where_nothing_fails_over_unasked_an_operator_promotes_the_region_in_sync() {
    let never = HomeSettings { failover_after_ms: Some(Limit::Unlimited), ..HomeSettings::default() };
    let mut instance = start(&REGIONS, never).await;
    let values = numbered("m", 5);
    instance.send("us", &values).await;
    instance.crash("us-0").await;
    sleep(Duration::from_secs(60)).await;
    await_home(&instance, "eu", "us", &["us", "eu"]).await;

    let refusal = instance.admin("ap").switch_home(NAMESPACE, "ap", false).await.unwrap_err();
    assert!(refusal.to_string().contains("switch to eu, which has everything"), "{refusal}");
    instance.admin("ap").switch_home(NAMESPACE, "eu", false).await.unwrap();
    await_home(&instance, "ap", "eu", &["eu", "ap"]).await;
    expect_everywhere(&instance, &["eu", "ap"], &values).await;
}

#[tokio::test(start_paused = true)]
async fn clients_are_told_of_a_silent_standbys_brokers_and_not_of_a_lost_homes() {
    let mut instance = start(&["us", "eu", "ap"], HomeSettings::default()).await;
    let broker = instance.node("eu-0").broker().unwrap().clone();
    let expect = async |regions: &[&str]| {
        let wanted = Vec::from_iter(regions.iter().map(|region| format!("{region}-0:7650")));
        let is_so = async || (broker.brokers_for(&NAMESPACE.parse().unwrap()) == wanted).then_some(());
        eventually(&format!("{regions:?} were listed"), is_so).await;
    };
    expect(&["ap", "eu", "us"]).await;
    instance.crash("ap-0").await;
    instance.crash("us-0").await;
    expect(&["ap", "eu"]).await;
    instance.boot("us-0").await;
    expect(&["ap", "eu", "us"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_home_that_answers_and_has_lost_its_store_can_be_left_and_stops_serving() {
    for is_in_sync in [true, false] {
        let settings =
            HomeSettings { sync_regions: Some(1 + u8::from(is_in_sync)), ..HomeSettings::default() };
        let instance = start(&["us", "eu"], settings).await;
        let values = numbered("m", 4);
        let producer = everywhere(&instance, &["us", "eu"]).producer::<String>(TOPIC).open().await.unwrap();
        within(producer.message(&values[0]).send().await.unwrap()).await.unwrap();
        expect_everywhere(&instance, &["eu"], &values[..1]).await;
        instance.store("us-0").set_reach(geminga_metadata::Reach::CutOff);
        let broker = instance.node("us-0").broker().unwrap();
        eventually("us knew", async || (!broker.is_in_touch()).then_some(())).await;
        instance.admin("eu").switch_home(NAMESPACE, "eu", !is_in_sync).await.unwrap();
        instance.send("eu", &values[1..3]).await;
        let homes = broker.homes();
        let has_heard = async || homes.is_doubted(&NAMESPACE.parse().unwrap()).then_some(());
        eventually("us had stopped serving", has_heard).await;
        within(producer.message(&values[3]).send().await.unwrap()).await.unwrap();
        assert_eq!(instance.read("eu").await, values);
    }
}

#[tokio::test(start_paused = true)]
async fn a_home_that_works_is_never_forced_out_and_its_standby_is_not_level_until_it_is_compared() {
    let instance = start(&["us", "eu"], HomeSettings::default()).await;
    let (admin, values) = (instance.admin("us"), numbered("m", 4));
    admin.pause_link("eu").await.unwrap();
    instance.send("us", &values).await;
    let refusal = admin.switch_home(NAMESPACE, "eu", true).await.unwrap_err();
    assert!(refusal.to_string().contains("still catching up"), "{refusal}");
    admin.resume_link("eu").await.unwrap();
    await_home(&instance, "us", "eu", &["us", "eu"]).await;

    instance.cut("us", "eu");
    instance.send("eu", &values).await;
    instance.unloaded().await;
    assert!(!instance.link("eu", "us").await.lag.is_level());
    instance.heal("us", "eu");
    instance.level("eu", "us").await;
    assert_eq!(instance.read("us").await.len(), 8);
}
