//! Messages that are larger than an entry.

use geminga_client::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use geminga_client::limits::MESSAGE_BYTES_MAX;
use geminga_client::{Bytes, ChunkOverflow};
use geminga_protocol::batch::{BatchBuilder, Compression, Draft};
use geminga_protocol::messaging::*;
use geminga_protocol::rpc::{self, Connection, Payload, ServiceId, Tcp};

use super::*;

/// Bytes in which a chunk that is out of place shows.
fn large(seed: u8, megabytes: usize) -> Vec<u8> {
    (0..megabytes * 1000)
        .map(|block| [seed.wrapping_add((block % 251) as u8); 1000])
        .collect::<Vec<_>>()
        .concat()
}

/// A producer that sends one chunk at a time. Its message is its number, in two chunks.
pub struct Chunker(Connection<MessagingClient>, u64, u64);

impl Chunker {
    pub async fn open(url: &str, number: u64) -> Self {
        let link: Connection<MessagingClient> = rpc::connect(&Tcp, url, ServiceId::MESSAGING).await.unwrap();
        let topic: geminga_client::TopicName = "t".parse().unwrap();
        let topic_id = link.lookup(rpc::context(), topic.clone(), true).await.unwrap().unwrap().topic_id;
        let request = OpenProducer {
            partition: PartitionRef { topic, topic_id, index: 0 },
            name: format!("p{number}").parse().unwrap(),
            instance: Instance { id: number, attempt: 0 },
            access: AccessMode::Shared,
            epoch: None,
        };
        link.open_producer(rpc::context(), Handle(0), request).await.unwrap().unwrap();
        Self(link, number, 0)
    }

    pub async fn send(&mut self, index: u32) -> Receipt {
        let request = self.request(index);
        self.call(vec![request]).await.unwrap().remove(0).unwrap()
    }

    async fn call(
        &self,
        requests: Vec<Publish>,
    ) -> geminga_client::Result<Vec<geminga_client::Result<Receipt>>> {
        self.0.publish(rpc::context(), Handle(0), requests).await.unwrap()
    }

    fn request(&mut self, index: u32) -> Publish {
        let mut batch = BatchBuilder::with_capacity(0);
        let value = if index == 0 { " ".into() } else { self.1.to_string() };
        batch.push(&Draft { value: Some(value.as_bytes()), ..Draft::default() });
        let request = Publish {
            turn: self.2,
            acks: Acks::All,
            deliver_at: None,
            chunk: Some(Chunk { message: self.1, index, count: 2, total_bytes: 2 }),
            regions: None,
            schema: None,
            traces: Default::default(),
            batch: Payload(batch.finish(Compression::None)),
        };
        self.2 += 1;
        request
    }
}

#[tokio::test]
async fn a_call_of_several_batches_stores_those_before_its_first_bad_one() {
    let rig = Rig::start(false).await;
    let mut chunker = Chunker::open(&rig.region.url(), 7).await;
    let requests = Vec::from([0, 1, 2, 0].map(|index| chunker.request(index)));
    let too_many = chunker.call(vec![requests[0].clone(); PUBLISHES_MAX + 1]).await;
    assert_eq!(too_many.unwrap_err().code(), ErrorCode::INVALID);

    let answers = chunker.call(requests).await.unwrap();
    let codes: Vec<_> =
        answers.iter().map(|answer| answer.as_ref().err().map(|error| error.code())).collect();
    assert_eq!(codes, [None, None, Some(ErrorCode::INVALID), Some(ErrorCode::DETACHED)]);
    assert_eq!(rig.read().await, [" 7"]);
}

/// Stores the first chunks of messages 1 to 3, and then their last.
async fn interleave(rig: &mut Rig) {
    for index in 0..2 {
        for number in 1..=3 {
            let mut chunker = Chunker::open(&rig.region.url(), number).await;
            assert_eq!(chunker.send(0).await == Receipt::Duplicate, index == 1);
            if index == 1 {
                chunker.send(1).await;
            }
        }
        rig.fault().await;
    }
}

rule! {
    async fn large_messages_of_two_producers_arrive_whole_on_every_type(rig) {
        let values = [large(1, 11), large(2, 11)];
        let publish = async |rig: &Rig, name: &str, value: &[u8]| {
            let producer = rig.client.producer::<Bytes>("t").name(name).open().await.unwrap();
            let sent = producer.message(value).key(name).header("h", name).sequence(1).send().await.unwrap().await;
            producer.close().await.unwrap();
            sent.unwrap()
        };
        futures::join!(publish(rig, "0", &values[0]), publish(rig, "1", &values[1]));
        rig.fault().await;
        assert_eq!(publish(rig, "0", &values[0]).await, Sent::Duplicate);

        for kind in [Exclusive, Failover, Shared, KeyShared] {
            let name = format!("{kind:?}");
            let mut consumer = rig.client.consumer::<Bytes>("t", &name).kind(kind).start(Position::Earliest).open().await.unwrap();
            for _ in 0..2 {
                let delivery = within(consumer.receive()).await.unwrap();
                assert_eq!(delivery.header("h"), delivery.key());
                assert!(delivery.bytes().unwrap() == Some(&values[usize::from(delivery.key() == Some(b"1"))]));
                delivery.ack();
            }
            consumer.close().await.unwrap();
            assert_eq!(rig.admin.describe_subscription("t", &name).await.unwrap().backlog, 0);
        }
    }

    async fn at_its_cap_a_consumer_asks_again_later(rig) {
        interleave(rig).await;
        let builder = rig.consumer(Shared).pending_chunked(2, 1 << 20, ChunkOverflow::Redeliver).prefetch_messages(1);
        let mut consumer = builder.nack_backoff(Duration::from_millis(50), Duration::from_secs(1)).open().await.unwrap();
        let mut numbers = finish(&mut consumer, 3).await;
        numbers.sort();
        assert_eq!((numbers, rig.subscription().await.backlog), (vec![1, 2, 3], 0));
        assert!(consumer.stats().chunked_deferred > 0);
    }

    async fn at_its_cap_a_consumer_drops_the_oldest(rig) {
        interleave(rig).await;
        let mut consumer = rig.consumer(Exclusive).pending_chunked(2, 1 << 20, ChunkOverflow::Drop).open().await.unwrap();
        assert_eq!((finish(&mut consumer, 2).await, consumer.stats().chunked_dropped), (vec![2, 3], 1));
        assert_eq!(rig.subscription().await.backlog, 0);
    }

    async fn a_seek_to_between_a_messages_chunks_keeps_that_message(rig) {
        let mut chunker = Chunker::open(&rig.region.url(), 1).await;
        chunker.send(0).await;
        rig.singly(7..9).await;
        chunker.send(1).await;
        rig.fault().await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        consumer.seek(Position::Offset(2)).await.unwrap();
        assert_eq!(finish(&mut consumer, 3).await, [7, 8, 1]);
    }

    async fn a_cumulative_ack_and_a_seek_leave_interleaved_messages_whole(rig) {
        interleave(rig).await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        let held = take(&mut consumer, 3).await;
        held[0].ack_cumulative().unwrap();
        consumer.close().await.unwrap();
        rig.fault().await;
        let mut consumer = rig.consumer(Exclusive).open().await.unwrap();
        assert_eq!(finish(&mut consumer, 2).await, [2, 3]);
        consumer.seek(Position::Id(held[2].id())).await.unwrap();
        assert_eq!(finish(&mut consumer, 1).await, [3]);
    }

    async fn the_chunks_of_a_producer_that_died_expire(rig) {
        rig.create(1, |policies| policies.chunk_expiry_ms = Some(1000)).await;
        Chunker::open(&rig.region.url(), 1).await.send(0).await;
        rig.batch(5..6).await;
        rig.fault().await;
        let mut consumer = rig.consumer(Shared).open().await.unwrap();
        assert_eq!(finish(&mut consumer, 1).await, [5]);
        eventually("the chunk was dropped and counted", async || {
            let subscription = rig.partition().await.subscriptions.remove(0);
            ((subscription.backlog, subscription.dropped_chunks) == (0, 1)).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_200_mb_message_goes_through_a_shared_subscription_and_past_a_consumer_that_leaves() {
    let rig = Rig::start(false).await;
    let value = large(3, 200);
    let open = || rig.client.consumer::<Bytes>("t", "s").kind(Shared).open();
    let (mut a, mut b) = (open().await.unwrap(), open().await.unwrap());
    let producer = rig.client.producer::<Bytes>("t").open().await.unwrap();
    producer.send(&value).await.unwrap().await.unwrap();

    let first_was_a = within(async {
        tokio::select! { _ = a.receive() => true, _ = b.receive() => false }
    })
    .await;
    let (leaving, mut staying) = if first_was_a { (a, b) } else { (b, a) };
    leaving.close().await.unwrap();
    let delivery = within(staying.receive()).await.unwrap();
    assert!(delivery.bytes().unwrap() == Some(&value));
    delivery.ack_durably().await.unwrap();
    assert_eq!(rig.subscription().await.backlog, 0);

    // Zeroed pages that nobody reads cost no memory.
    let too_large = vec![0; MESSAGE_BYTES_MAX as usize + 1];
    assert_eq!(
        producer.send(&too_large).await.err().map(|error| error.reason().code()),
        Some(ErrorCode::TOO_LARGE)
    );
}
