//! Wall clocks that jump, boot wrong and disagree, under real nodes on a paused clock.

mod machines;

use std::time::Duration;

use geminga_client::admin::{Limit, Policies};
use geminga_client::{Client, Consumer, Position, SubscriptionType, Timestamp};
use geminga_integration::{eventually, within};
use geminga_runtime::Clock;
use tokio::time::{Instant, sleep, timeout};

use self::machines::{BROKER, DAWN, Machines};
use crate::operating::advises;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
const YEAR_MS: i64 = 365 * 86_400_000;
const IN_1970: i64 = -(DAWN.0 as i64);
/// How long a node that has nobody to ask waits before it believes a new time.
const PROBATION: Duration = Duration::from_secs(600);

/// Makes the topic `kept`, which has retention and no subscription, and `expiring`, which has a TTL and one.
async fn create_topics(machines: &Machines, age: Duration) {
    let limit = Some(Limit::Max(age.as_millis() as u64));
    let (mut kept, mut expiring) = (Policies::default(), Policies::default());
    kept.retention_ms = limit;
    expiring.ttl_ms = limit;
    let admin = machines.admin();
    admin.create_topic("kept", None, kept).await.unwrap();
    admin.create_topic("expiring", None, expiring).await.unwrap();
    admin.create_subscription("expiring", "s", Position::Earliest, false).await.unwrap();
}

async fn send(client: &Client, topic: &str, count: usize) {
    let producer = client.producer::<String>(topic).batch_messages(1).open().await.unwrap();
    for number in 0..count {
        drop(producer.message(&number.to_string()).send().await.unwrap());
    }
    within(producer.close()).await.unwrap();
}

async fn send_to_both(machines: &Machines, count: usize) {
    send(&machines.client(), "kept", count).await;
    send(&machines.client(), "expiring", count).await;
}

/// How many messages retention has left of `kept`, and how many the TTL has left of `expiring`.
async fn left(machines: &Machines) -> [u64; 2] {
    let admin = machines.admin();
    let kept = admin.describe_partition("kept", 0).await.unwrap();
    [kept.end_offset - kept.start_offset, admin.describe_subscription("expiring", "s").await.unwrap().backlog]
}

/// The same, once the partitions have been loaded for long enough to act.
async fn left_after_upkeep(machines: &Machines) -> [u64; 2] {
    left(machines).await;
    sleep(3 * SECOND).await;
    left(machines).await
}

/// Whether `kept` is loaded, or has something left to be woken for. Asking loads nothing.
async fn is_set_to_wake(machines: &Machines) -> bool {
    let id = machines.admin().topic_config("kept").await.unwrap().id;
    let keys = machines.metadata.list_keys("wake/", None, 100).await.unwrap();
    keys.items.iter().any(|(key, _)| key.contains(&id.to_string()))
}

async fn shared_consumer(client: &Client, topic: &str) -> Consumer<String> {
    let builder = client.consumer(topic, "s").kind(SubscriptionType::Shared);
    builder.start(Position::Earliest).open().await.unwrap()
}

async fn send_delayed(client: &Client, delay: Duration) -> Instant {
    let due = Instant::now() + delay;
    let producer = client.producer::<String>("delayed").open().await.unwrap();
    drop(producer.message("later").deliver_after(delay).send().await.unwrap());
    within(producer.close()).await.unwrap();
    due
}

async fn expect_on_time(consumer: &mut Consumer<String>, due: Instant) {
    let message = tokio::time::timeout_at(due + 5 * SECOND, consumer.receive()).await.expect("it is late");
    assert!(Instant::now() >= due, "it is {:?} early", due - Instant::now());
    message.unwrap().ack();
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_a_year_ahead_for_a_moment_erases_nothing_and_ages_go_on_afterwards() {
    let machines = Machines::lone().await;
    create_topics(&machines, MINUTE).await;
    send_to_both(&machines, 10).await;

    machines.set_wrong_by(BROKER, YEAR_MS);
    sleep(4 * SECOND).await;
    assert_eq!(left(&machines).await, [10, 10]);
    send_to_both(&machines, 10).await;
    sleep(4 * SECOND).await;
    assert_eq!((left(&machines).await, machines.problems()), ([20, 20], vec![advises("clock-in-doubt")]));

    machines.set_wrong_by(BROKER, 0);
    send_to_both(&machines, 10).await;
    assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([30, 30], vec![]));
    sleep(MINUTE).await;
    assert_eq!(left_after_upkeep(&machines).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_jump_for_good_is_believed_in_the_end_and_still_erases_nothing() {
    // The second is a machine with no clock of its own, which gets the time from the network after its first boot.
    for (before, after) in [(0, YEAR_MS), (IN_1970, 0)] {
        let mut machines = Machines::new(0);
        machines.set_wrong_by(BROKER, before);
        machines.boot(BROKER).await;
        create_topics(&machines, PROBATION + 2 * MINUTE).await;
        send_to_both(&machines, 10).await;

        machines.set_wrong_by(BROKER, after);
        sleep(PROBATION + MINUTE).await;
        assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([10, 10], vec![]));
        machines.crash(BROKER).await;
        machines.boot(BROKER).await;
        assert_eq!(left_after_upkeep(&machines).await, [10, 10]);
        sleep(MINUTE).await;
        assert_eq!(left_after_upkeep(&machines).await, [0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn rates_time_outs_and_delays_keep_their_pace_when_the_clock_steps() {
    for error_ms in [-YEAR_MS, YEAR_MS] {
        let machines = Machines::lone().await;
        let client = machines.client();
        let mut policies = Policies::default();
        policies.publish_messages_per_s = Some(Limit::Max(10));
        policies.dispatch_messages_per_s = Some(Limit::Max(10));
        client.admin().create_topic("limited", None, policies).await.unwrap();
        let builder = client.consumer::<String>("limited", "s").kind(SubscriptionType::Shared);
        let mut limited = builder.ack_timeout(30 * SECOND).open().await.unwrap();
        let mut delayed = shared_consumer(&client, "delayed").await;
        send(&client, "limited", 1).await;
        within(limited.receive()).await.unwrap();
        let timed_out = Instant::now() + 29 * SECOND;
        let due = send_delayed(&client, MINUTE).await;

        machines.set_wrong_by(BROKER, error_ms);
        timeout(10 * SECOND, send(&client, "limited", 30)).await.expect("publishing goes on");
        for _ in 0..30 {
            let message = timeout(5 * SECOND, limited.receive()).await.expect("dispatch goes on").unwrap();
            assert_eq!(message.redeliveries(), 0);
            message.ack();
        }
        expect_on_time(&mut limited, timed_out).await;
        expect_on_time(&mut delayed, due).await;
        expect_on_time(&mut delayed, send_delayed(&client, 20 * SECOND).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_boots_wrong_and_is_corrected_erases_nothing_and_delivers_on_time() {
    for error_ms in [YEAR_MS, IN_1970] {
        let mut machines = Machines::lone().await;
        create_topics(&machines, 2 * MINUTE).await;
        send_to_both(&machines, 10).await;
        let due = send_delayed(&machines.client(), MINUTE).await;

        machines.crash(BROKER).await;
        machines.set_wrong_by(BROKER, error_ms);
        machines.boot(BROKER).await;
        send_to_both(&machines, 10).await;
        let mut delayed = shared_consumer(&machines.client(), "delayed").await;
        expect_on_time(&mut delayed, send_delayed(&machines.client(), 20 * SECOND).await).await;
        assert_eq!(
            (left_after_upkeep(&machines).await, machines.problems()),
            ([20, 20], vec!["clock-in-doubt"])
        );

        machines.set_wrong_by(BROKER, 0);
        expect_on_time(&mut delayed, due).await;
        assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([20, 20], vec![]));
        sleep(2 * MINUTE).await;
        assert_eq!(left_after_upkeep(&machines).await, [0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_kept_when_the_producer_is_far_behind_the_only_node() {
    for (node_ms, producer_ms) in [(0, -YEAR_MS), (YEAR_MS, 0)] {
        let mut machines = Machines::new(0);
        machines.set_wrong_by(BROKER, node_ms);
        machines.boot(BROKER).await;
        let clock = Clock::starting_at(Timestamp(machines.now().0.saturating_add_signed(producer_ms)));
        let client = machines.client_on(move || clock.now());
        let mut delayed = shared_consumer(&client, "delayed").await;
        expect_on_time(&mut delayed, send_delayed(&client, MINUTE).await).await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_month_off_a_lone_node_goes_on_by_itself() {
    let mut machines = Machines::lone().await;
    create_topics(&machines, 2 * MINUTE).await;
    send_to_both(&machines, 10).await;
    send_delayed(&machines.client(), 1440 * MINUTE).await;
    sleep(MINUTE).await;
    machines.stop(BROKER).await;
    machines.skip(30 * 1440 * MINUTE);

    machines.boot(BROKER).await;
    let overdue = Instant::now() + PROBATION - SECOND;
    let mut delayed = shared_consumer(&machines.client(), "delayed").await;
    expect_on_time(&mut delayed, send_delayed(&machines.client(), 20 * SECOND).await).await;
    assert_eq!(machines.problems(), ["clock-in-doubt"]);
    expect_on_time(&mut delayed, overdue).await;
    sleep(MINUTE).await;
    assert!(!is_set_to_wake(&machines).await, "retention has not acted unasked");
    assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([0, 0], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_runs_for_a_minute_each_day_erases_a_day_late() {
    let mut machines = Machines::lone().await;
    create_topics(&machines, 3 * DAY).await;
    send_to_both(&machines, 10).await;
    for expected in [10, 10, 10, 0] {
        machines.stop(BROKER).await;
        machines.skip(DAY);
        machines.boot(BROKER).await;
        sleep(MINUTE).await;
        assert_eq!(left_after_upkeep(&machines).await, [expected; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_trash_is_kept_for_its_time_whatever_the_wall_clock_does() {
    for (error_ms, restarts) in [(YEAR_MS, false), (YEAR_MS, true), (IN_1970, false), (IN_1970, true)] {
        let mut machines = Machines::lone().await;
        let mut policies = Policies::default();
        policies.trash_ms = Some(Limit::Max(60_000));
        for topic in ["before", "during"] {
            machines.admin().create_topic(topic, None, policies.clone()).await.unwrap();
        }
        machines.admin().delete_topic("before").await.unwrap();
        sleep(2 * SECOND).await;
        machines.set_wrong_by(BROKER, error_ms);
        if restarts {
            machines.crash(BROKER).await;
            machines.boot(BROKER).await;
        }
        machines.admin().delete_topic("during").await.unwrap();
        sleep(20 * SECOND).await;

        machines.set_wrong_by(BROKER, 0);
        sleep(30 * SECOND).await;
        assert_eq!(machines.admin().list_trash().await.unwrap().len(), 2);
        sleep(40 * SECOND).await;
        assert_eq!(machines.admin().list_trash().await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn storage_nodes_outvote_a_broker_that_boots_wrong_and_vouch_for_time_away() {
    let mut machines = Machines::new(2);
    for host in ["us-1", "us-2", BROKER] {
        machines.boot(host).await;
    }
    create_topics(&machines, 2 * MINUTE).await;
    send_to_both(&machines, 10).await;
    machines.crash(BROKER).await;
    machines.set_wrong_by(BROKER, YEAR_MS);
    machines.boot(BROKER).await;
    assert_eq!(
        (left_after_upkeep(&machines).await, machines.problems()),
        ([10, 10], vec![advises("clock-wrong")])
    );
    let mut delayed = shared_consumer(&machines.client(), "delayed").await;
    expect_on_time(&mut delayed, send_delayed(&machines.client(), 20 * SECOND).await).await;
    drop(delayed);

    machines.set_wrong_by(BROKER, 0);
    for host in [BROKER, "us-1", "us-2"] {
        machines.stop(host).await;
    }
    machines.skip(30 * 1440 * MINUTE);
    for host in ["us-1", "us-2", BROKER] {
        machines.boot(host).await;
    }
    assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([0, 0], vec![]));
}

#[tokio::test(start_paused = true)]
async fn of_two_nodes_that_disagree_neither_erases() {
    let mut machines = Machines::new(1);
    machines.boot("us-1").await;
    machines.boot(BROKER).await;
    create_topics(&machines, 2 * MINUTE).await;
    send_to_both(&machines, 10).await;
    machines.crash(BROKER).await;
    machines.set_wrong_by(BROKER, YEAR_MS);
    machines.boot(BROKER).await;
    assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([10, 10], vec!["clock-in-doubt"]));

    machines.set_wrong_by(BROKER, 0);
    assert_eq!((left_after_upkeep(&machines).await, machines.problems()), ([10, 10], vec![]));
}

/// The release before the region kept a record of the time stamped messages with whatever the wall clock said.
#[tokio::test(start_paused = true)]
async fn messages_that_were_stamped_a_year_ahead_age_from_when_that_is_found() {
    let mut machines = Machines::new(0);
    machines.set_wrong_by(BROKER, YEAR_MS);
    machines.boot(BROKER).await;
    create_topics(&machines, MINUTE).await;
    send_to_both(&machines, 10).await;
    eventually("the partitions unloaded", async || machines.is_idle().then_some(())).await;
    machines.stop(BROKER).await;
    assert!(machines.metadata.txn().delete("clock").commit().await.unwrap().committed().is_some());

    machines.set_wrong_by(BROKER, 0);
    machines.boot(BROKER).await;
    sleep(40 * SECOND).await;
    assert!(is_set_to_wake(&machines).await);
    sleep(MINUTE).await;
    assert!(!is_set_to_wake(&machines).await, "retention has not acted unasked");
    assert_eq!(left(&machines).await, [0, 0]);

    send_to_both(&machines, 10).await;
    assert_eq!(left_after_upkeep(&machines).await, [10, 10]);
    sleep(MINUTE).await;
    assert_eq!(left_after_upkeep(&machines).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_node_does_not_write_the_time_and_a_busy_one_restarts_without_doubt() {
    let mut machines = Machines::lone().await;
    send(&machines.client(), "t", 1).await;
    eventually("the partition unloaded", async || machines.is_idle().then_some(())).await;
    let revision =
        async |machines: &Machines| machines.metadata.list_keys("", None, 1).await.unwrap().revision;
    sleep(10 * SECOND).await;
    let before = revision(&machines).await;
    sleep(6 * MINUTE).await;
    assert_eq!(revision(&machines).await, before);

    send(&machines.client(), "t", 1).await;
    sleep(6 * SECOND).await;
    machines.crash(BROKER).await;
    machines.boot(BROKER).await;
    sleep(2 * SECOND).await;
    assert_eq!(machines.problems(), [""; 0]);
}
