//! Sends mutated requests to a server, and feeds mutated batches to everything that opens one.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use geminga_entry::kafka::{BatchWriter, Body, Codec, Placed, Record, Rules, Times};
use geminga_entry::{Entry, Envelope, Format};
use geminga_gateway_kafka::testing::{Choices, Message, apis};
use geminga_integration::{PATIENCE, Signal};
use geminga_protocol::batch::Batch;
use geminga_protocol::{Origin, Timestamp};
use geminga_runtime::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

const API_VERSIONS: i16 = 18;
/// Fetch, JoinGroup, SyncGroup and ShareFetch, which may rightly wait for long.
const WAITING: [i16; 4] = [1, 11, 14, 78];

const WORDS: &[&str] =
    &["t", "t", "t", "u", "", "a/b", "-1", "1", "compact", "cleanup.policy", "retention.ms", "PLAIN"];

const CONFIG_NAMES: &[&str] = &[
    "cleanup.policy",
    "compression.type",
    "leader.replication.throttled.replicas",
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    "message.timestamp.type",
    "min.cleanable.dirty.ratio",
];
const CONFIG_VALUES: &[&str] = &["zstd", "LogAppendTime", "0:1,", "*", "NaN", "9223372036854775807"];

/// How many inputs got how far.
#[derive(Debug, Default)]
struct Reached {
    answered: u64,
    closed: u64,
    refused: u64,
    converted: u64,
    conformed: u64,
}

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&self, from: &[T]) -> T {
        from[self.0.below(from.len() as u64) as usize]
    }

    fn word(&self) -> Option<&'static [u8]> {
        (self.0.below(30) > 0).then(|| self.pick(WORDS).as_bytes())
    }

    /// Spoils one input in three.
    fn spoil(&self, bytes: &mut Vec<u8>, from: usize) {
        let at = from + self.0.below((bytes.len() - from) as u64) as usize;
        let to = bytes.len().min(at + self.pick(&[0, 1, 1, 4, usize::MAX / 2]));
        if self.0.below(3) == 0 {
            bytes.splice(at..to, self.0.u64().to_be_bytes().into_iter().take(self.pick(&[0, 1, 1, 4])));
        }
    }

    /// Its size and checksum fit, so that what was done to it is not caught by those alone.
    fn batch(&self) -> Vec<u8> {
        let count = 1 + self.0.below(5) as u32;
        let mut writer = BatchWriter::new(count);
        for index in 0..count {
            (0..self.0.below(3)).for_each(|_| writer.header(self.word().unwrap_or_default(), self.word()));
            writer.push(index, self.integer(8), self.word(), self.word());
        }
        let mut batch = writer.finish(self.pick(&Codec::ALL)).unwrap().to_vec();
        if self.0.below(2) == 0 {
            let mut producer = &mut batch[43..];
            [8, 2, 4].into_iter().for_each(|bytes| producer.put_int(self.integer(bytes), bytes));
        }
        self.spoil(&mut batch, 21);
        let (size, sum) = (batch.len() as u32 - 12, crc_fast::crc32_iscsi(&batch[21..]));
        (&mut batch[8..]).put_u32(size);
        (&mut batch[17..]).put_u32(sum);
        batch
    }
}

impl Choices for Dice {
    /// An integer that is small as a rule, and otherwise at an edge of `bytes`.
    fn integer(&self, bytes: usize) -> i64 {
        let max = i64::MAX >> (64 - 8 * bytes);
        self.pick(&[0, 0, 0, 0, 0, 1, 1, 2, 4, -1, -1, -2, 10_000.min(max), max, -max - 1])
    }

    fn count(&self) -> usize {
        self.pick(&[0, 0, 1, 1, 1, 3])
    }

    fn is_null(&self, field: &str) -> bool {
        // Most of what a producer can do needs it to have no transactional id.
        self.0.below(8) < if field == "transactional_id" { 5 } else { 2 }
    }

    fn text(&self) -> String {
        self.pick(self.pick(&[WORDS, WORDS, WORDS, WORDS, CONFIG_NAMES, CONFIG_VALUES])).into()
    }

    fn bytes(&self, field: &str) -> Vec<u8> {
        if field == "records" { self.batch() } else { self.text().into() }
    }
}

fn open(placed: &Placed) -> geminga_entry::kafka::Opened {
    Body::parse([&placed.front[..], &placed.rest].concat().into()).unwrap().open().unwrap()
}

/// A topic's rules refuse a batch, or store the same records in the form that they ask for.
fn check_rules(dice: &Dice, body: &Body, reached: &mut Reached) {
    let now = dice.integer(8).max(0);
    let within = Times::Within { before_ms: dice.integer(8).max(0), after_ms: dice.integer(8).max(0) };
    let rules = Rules {
        bytes_max: dice.pick(&[100, usize::MAX, usize::MAX]),
        codec: dice.pick(&[None, Some(dice.pick(&Codec::ALL))]),
        times: dice.pick(&[Times::Any, Times::Append, within]),
    };
    let mut room = usize::MAX;
    let (Ok(stored), Ok(sent)) = (rules.apply(body.clone(), now, &mut room), body.open()) else { return };
    reached.conformed += 1;
    assert!(stored.stored_bytes() <= rules.bytes_max && stored.codec == rules.codec.unwrap_or(body.codec));
    let entry = stored.into_entry("p".parse().unwrap(), Origin { region: "us".parse().unwrap(), epoch: 0 });
    assert_eq!(entry.body[17..21], crc_fast::crc32_iscsi(&entry.body[21..]).to_be_bytes());
    let time = |own| if rules.times == Times::Append { now } else { own };
    let expected = sent.records().map(|record| (record.key, record.value, time(record.time)));
    assert!(open(&entry.kafka_batch()).records().map(|it| (it.key, it.value, it.time)).eq(expected));
}

fn check_batch(dice: &Dice, reached: &mut Reached) {
    let origin = Origin { region: "us".parse().unwrap(), epoch: 0 };
    let Ok(body) = Body::receive(dice.batch().into()) else { return reached.refused += 1 };
    check_rules(dice, &body, reached);
    let is_broken_inside = body.codec != Codec::None && body.open().is_err();
    let entry = body.into_entry("p".parse().unwrap(), origin.clone());
    let count = entry.envelope.count as usize;
    assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    assert!(entry.key_slots().map_or(true, |slots| slots.len() == count));
    assert!(
        entry.first_published(Timestamp(1), 0).map_or(true, |it| it.is_none_or(|(at, _)| at < count as u64))
    );
    let native = entry.native_body();
    if is_broken_inside {
        return assert!(Batch::open(&native).is_err(), "its readers are told");
    }
    Batch::open(&native).expect("a batch that was accepted opens");
    reached.converted += 1;

    // Whichever way a message goes, it keeps its key and value.
    let index = dice.0.below(count as u64);
    let original = open(&entry.kafka_batch());
    let original = original.records().nth(index as usize).unwrap();
    let converted =
        Entry { envelope: Envelope { format: Format::Native, ..entry.envelope.clone() }, body: native };
    let single = entry.pulsar_singles(&origin.region).unwrap().take(index).unwrap().body.joined();
    let single = geminga_entry::pulsar::Body::receive(single).unwrap();
    let single = single.into_entry(entry.envelope.producer.clone(), origin, false).unwrap();
    let thinned = [&entry, &converted].map(|entry| entry.keeping(&[index]).unwrap().unwrap());
    for way in thinned.iter().chain([&single]) {
        let is_same = |found: &Record<'_>| {
            (found.key, found.value, found.time.max(0))
                == (original.key, original.value, original.time.max(0))
        };
        assert!(open(&way.kafka_batch()).records().map(|found| is_same(&found)).eq([true]));
    }
}

fn frame(key: i16, version: i16, correlation: i32, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.len() as u32);
    frame.put_i16(key);
    frame.put_i16(version);
    frame.put_i32(correlation);
    frame.put_i16(-1);
    frame.put_slice(body);
    frame
}

/// Sends a frame, and then asks for the versions, since not every frame has a reply. Returns the last reply.
async fn exchange(socket: &mut TcpStream, first: &[u8]) -> std::io::Result<Bytes> {
    socket.write_all(&[first, &frame(API_VERSIONS, 0, 1, &[])].concat()).await?;
    loop {
        let mut reply = vec![0; socket.read_u32().await? as usize];
        socket.read_exact(&mut reply).await?;
        if reply.starts_with(&1u32.to_be_bytes()) {
            return Ok(reply.into());
        }
    }
}

/// Runs seeds while `go_on` says so.
async fn run_seeds(first: u64, go_on: impl Fn(u64) -> bool) -> Reached {
    let mut server = super::server();
    let connect = async || TcpStream::connect(server.kafka_address(0)).await.unwrap();
    let (mut socket, mut reached) = (connect().await, Reached::default());
    let served = apis();

    for seed in (first..).take_while(|seed| go_on(*seed)) {
        let (dice, replay) = (Dice(Rng::seeded(seed)), format!("to replay it: integration/fuzz 1 {seed}"));
        let checked = std::panic::AssertUnwindSafe(|| (0..4).for_each(|_| check_batch(&dice, &mut reached)));
        std::panic::catch_unwind(checked).expect(&replay);

        // A third of them are Produce.
        let any = || dice.0.below(served.len() as u64) as usize;
        let (key, versions) = served[dice.pick(&[0, any(), any()])].clone();
        let version = dice.pick(&Vec::from_iter(versions));
        let [request, _] = Message::pair(key, version);
        let header_tags: &[u8] = if request.is_flexible() { &[0] } else { &[] };
        let mut body = [header_tags, &request.example(&dice).bytes].concat();
        dice.spoil(&mut body, 0);
        let patience = if WAITING.contains(&key) { Duration::from_millis(50) } else { PATIENCE };
        match timeout(patience, exchange(&mut socket, &frame(key, version, 0, &body))).await {
            Ok(Ok(_)) => {
                reached.answered += 1;
                continue;
            }
            Ok(Err(_)) => reached.closed += 1,
            Err(_) => assert!(WAITING.contains(&key), "API {key} was never answered: {replay}"),
        }
        assert!(!server.process().stderr().contains("panicked"), "{replay}");
        socket = connect().await;
    }
    let ended = server.stop(Signal::TERM);
    assert!(ended.code == Some(0) && !ended.stderr.contains("panicked"), "{}", ended.stderr);
    reached
}

#[tokio::test]
async fn no_input_panics_hangs_or_changes_a_message() {
    let reached = run_seeds(0, |seed| seed < 2000).await;
    let Reached { answered, closed, refused, converted, conformed } = reached;
    assert!(
        [answered, closed, refused, converted, conformed].iter().all(|count| *count > 200),
        "{reached:?}"
    );
}

#[tokio::test]
#[ignore = "run by integration/fuzz"]
async fn for_a_while() {
    let [seconds, first] =
        ["FUZZ_SECONDS", "FUZZ_SEED"].map(|name| std::env::var(name).unwrap().parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    println!("from seed {first}: {:?}", run_seeds(first, |_| Instant::now() < end).await);
}
