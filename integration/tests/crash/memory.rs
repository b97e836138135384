use std::future::poll_fn;
use std::time::Duration;

use futures::future::join_all;
use geminga_client::{Bytes, Client, Position, SubscriptionType};
use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Server, Signal, eventually, within};
use geminga_protocol::limits::REQUEST_HEAD_BYTES_MAX;
use geminga_protocol::messaging::{ConsumerOptions, Handle, Instance, MessagingClient, MessagingRequest};
use geminga_protocol::messaging::{NackBackoff, PartitionRef, RECEIVES_MAX, Subscribe};
use geminga_protocol::rpc::frame::{FrameReader, FrameWriter};
use geminga_protocol::rpc::{self, Connection, ServiceId, Tcp};
use tokio::task::JoinSet;

use super::greeted;

const BUDGET_BYTES: u64 = 256 << 20;
/// More than a release build's code takes in memory. That of the unoptimised one under test is several times as large.
const CODE_BYTES: u64 = 48 << 20;
const MESSAGE_BYTES: usize = 256 << 10;
/// Each producer can hold all of its messages in flight at once, and together they are two budgets.
const PRODUCERS: usize = 11;
const MESSAGES_EACH: usize = 192;

#[track_caller]
fn assert_within_budget(server: &Server) {
    let data = server.process().memory("VmHWM") - server.process().memory("RssFile");
    eprintln!("peak: {} MiB beside the code", data >> 20);
    assert!(
        data + CODE_BYTES < BUDGET_BYTES,
        "beside its code, the server's memory peaked at {} MiB",
        data >> 20
    );
}

/// Sends everything, each producer on a connection of its own. It calls `opened` before the first send,
/// and `offered` after the last, before it waits for any confirmation.
async fn flood(url: &str, opened: impl FnOnce(), offered: impl AsyncFnOnce()) {
    let open = async |_| {
        let producer = Client::connect(url).await.unwrap().producer::<Bytes>("t");
        producer.send_timeout(Duration::from_secs(60)).open().await.unwrap()
    };
    let producers = join_all((0..PRODUCERS).map(open)).await;
    opened();
    let value = vec![7; MESSAGE_BYTES];
    for _ in 0..MESSAGES_EACH {
        for producer in &producers {
            producer.send(&value).await.unwrap();
        }
    }
    offered().await;
    for producer in producers {
        producer.flush().await.unwrap();
        assert_eq!(producer.confirmed(), MESSAGES_EACH as u64);
    }
}

async fn consume_all(client: &Client, subscription: &str) {
    let consumer = client.consumer::<Bytes>("t", subscription).start(Position::Earliest);
    let mut consumer = consumer.open().await.unwrap();
    for offset in 0..PRODUCERS * MESSAGES_EACH {
        let message = within(consumer.receive()).await.unwrap();
        assert_eq!(message.offset(), offset as u64);
        message.ack();
    }
}

/// A consumer that keeps asking for everything, but stops reading its socket.
async fn stop_reading(server: &Server, subscription: &str) -> impl Future<Output = ()> + use<> {
    let lookups: Connection<MessagingClient> =
        rpc::connect(&Tcp, &server.url(), ServiceId::MESSAGING).await.unwrap();
    let route = lookups.lookup(rpc::context(), "t".parse().unwrap(), true).await.unwrap().unwrap();
    let request = Subscribe {
        partition: PartitionRef { topic: "t".parse().unwrap(), topic_id: route.topic_id, index: 0 },
        subscription: subscription.parse().unwrap(),
        start: Position::Earliest,
        replicated: false,
        consumer: ConsumerOptions {
            name: "deaf".parse().unwrap(),
            instance: Instance { id: 1, attempt: 0 },
            kind: SubscriptionType::Exclusive,
            priority: 0,
            key_slots: Vec::new(),
            ack_timeout_ms: None,
            nack_backoff: NackBackoff { first_ms: 1000, max_ms: 1000 },
            redeliveries_max: None,
            unacked_max: None,
            compacted: false,
        },
    };
    let (handle, (read_half, write_half)) = (Handle(0), greeted(server).await.into_split());
    let mut reader = FrameReader::new(read_half, 1 << 10, Duration::from_secs(60));
    let mut writer = FrameWriter::new(write_half, REQUEST_HEAD_BYTES_MAX);
    writer.push(0, &MessagingRequest::Subscribe { handle, request }).unwrap();
    poll_fn(|cx| writer.poll_flush(cx)).await.unwrap();
    reader.prefix().await.unwrap().unwrap();

    writer.push(1, &MessagingRequest::Flow { handle, messages: u32::MAX, bytes: u32::MAX }).unwrap();
    async move {
        let _open = reader;
        for call in (2..).step_by(RECEIVES_MAX) {
            (call..call + RECEIVES_MAX as u64)
                .for_each(|call| writer.push(call, &MessagingRequest::Receive { handle }).unwrap());
            if poll_fn(|cx| writer.poll_flush(cx)).await.is_err() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_and_consumers_that_never_read_stay_within_the_budget() {
    let server = Server::start("serve --region us --memory-budget 256MiB");
    let client = Client::connect(&server.url()).await.unwrap();
    let (mut idle, mut deaf) = (Vec::new(), JoinSet::new());
    for n in 0..4 {
        let consumer =
            Client::connect(&server.url()).await.unwrap().consumer::<Bytes>("t", &format!("idle-{n}"));
        idle.push(consumer.open().await.unwrap());
        deaf.spawn(stop_reading(&server, &format!("deaf-{n}")).await);
    }
    flood(&server.url(), || (), async || ()).await;
    consume_all(&client, "healthy").await;
    for subscription in client.admin().describe_topic("t").await.unwrap().subscriptions {
        let is_owed_all = subscription.backlog == (PRODUCERS * MESSAGES_EACH) as u64;
        assert!(is_owed_all || subscription.name.as_str() == "healthy", "{subscription:?}");
    }
    assert_within_budget(&server);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_against_a_disk_that_stands_still_stays_within_the_budget() {
    let layout = Layout { brokers: 1, storage: 1, flags: "--memory-budget 256MiB", ..Layout::default() };
    let cluster = Cluster::start(layout).await;
    cluster.run("topic create t --replicas 1 --ack-quorum 1", "").ok();
    let (broker, storage) = (&cluster.brokers[0], &cluster.storage[0]);
    let before = broker.process().memory("VmRSS");
    let thaw = async || {
        let is_backed_up = async || (broker.process().memory("VmRSS") > before + (8 << 20)).then_some(());
        eventually("messages queued in the broker", is_backed_up).await;
        // Given the time, a broker with no bound would take in all the rest.
        tokio::time::sleep(Duration::from_secs(1)).await;
        storage.process().signal(Signal::CONT);
    };
    flood(&cluster.url(), || storage.process().signal(Signal::STOP), thaw).await;
    consume_all(&cluster.client().await, "healthy").await;
    assert_within_budget(broker);
    assert_within_budget(storage);
}
