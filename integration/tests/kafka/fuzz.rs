//! Sends mutated requests to a server, and feeds mutated batches to everything that opens one.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use geminga_entry::kafka::{BatchWriter, Body, Codec, Placed, Record};
use geminga_entry::{Entry, Envelope, Format};
use geminga_integration::{PATIENCE, Signal};
use geminga_protocol::batch::Batch;
use geminga_protocol::{Origin, Timestamp};
use geminga_runtime::Rng;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

const API_VERSIONS: i16 = 18;
/// Fetch, JoinGroup and SyncGroup, which may rightly wait for long.
const WAITING: [i16; 3] = [1, 11, 14];

/// Each API's request. A field is a letter, with the versions that have it if not all do: `b`, `h`, `i` and `q`
/// are integers of 1 to 8 bytes, `s` is a string, `n` is one that is usually null, `y` is bytes and `r` is a batch.
/// Brackets are an array.
const LAYOUTS: &[(i16, &str)] = &[
    (0, "n3-7 h i [ s [ i r ] ]"),
    (1, "i i i i b i7-11 i7-11 [ s [ i i9-11 q q5-11 i ] ]"),
    (2, "i b2-5 [ s [ i i4-5 q ] ]"),
    (3, "[ s ] b4-8 b8-8 b8-8"),
    (8, "s i s n7-7 q2-4 [ s [ i q i6-7 n ] ]"),
    (9, "s [ s [ i ] ]"),
    (10, "s b1-2"),
    (11, "s i i1-5 s n5-5 s [ s y ]"),
    (12, "s i s n3-3"),
    (13, "s s0-2 [ s n ]"),
    (14, "s i s n3-3 [ s y ]"),
    (15, "[ s ] b3-4"),
    (16, ""),
    (17, "s"),
    (18, ""),
    (19, "[ s i h [ i [ i ] ] [ s s ] ] i b"),
    (20, "[ s ] i"),
    (21, "[ s [ i q ] ] i"),
    (22, "n i"),
    (32, "[ b s [ s ] ] b"),
    (33, "[ b s [ s s ] ] b"),
    (36, "y"),
    (37, "[ s i [ [ i ] ] ] i b"),
    (42, "[ s ]"),
    (44, "[ b s [ s b s ] ] b"),
];
const WORDS: &[&str] =
    &["t", "t", "t", "u", "", "a/b", "-1", "1", "compact", "cleanup.policy", "retention.ms", "PLAIN"];

/// How many inputs got how far.
#[derive(Debug, Default)]
struct Reached {
    answered: u64,
    closed: u64,
    refused: u64,
    converted: u64,
}

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&self, from: &[T]) -> T {
        from[self.0.below(from.len() as u64) as usize]
    }

    /// An integer that is small as a rule, and otherwise at an edge of `bytes`.
    fn integer(&self, bytes: usize) -> i64 {
        let max = i64::MAX >> (64 - 8 * bytes);
        self.pick(&[0, 0, 0, 0, 0, 1, 1, 2, 4, -1, -1, -2, 10_000.min(max), max, -max - 1])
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

    /// Writes fields up to a closing bracket.
    fn fields(&self, layout: &mut std::str::SplitWhitespace<'_>, version: i16, out: &mut Vec<u8>) {
        while let Some(field) = layout.next().filter(|field| *field != "]") {
            let (kind, versions) = field.split_at(1);
            let lacks =
                |(from, to): (&str, &str)| !(from.parse().unwrap()..=to.parse().unwrap()).contains(&version);
            let mut sized = |length_bytes, field: Option<&[u8]>| {
                out.put_int(field.map_or(-1, |field| field.len() as i64), length_bytes);
                out.put_slice(field.unwrap_or_default());
            };
            match kind {
                _ if versions.split_once('-').is_some_and(lacks) => {}
                "s" => sized(2, self.word()),
                "n" => sized(2, self.word().filter(|_| self.0.below(8) == 0)),
                "y" => sized(4, self.word()),
                "r" => sized(4, Some(&self.batch())),
                "[" => {
                    let count = self.pick(&[0, 0, 1, 1, 1, 3]);
                    out.put_i32(count);
                    (0..count).for_each(|_| self.fields(&mut layout.clone(), version, out));
                    self.fields(layout, version, &mut Vec::new());
                }
                integer => {
                    let bytes = 1 << "bhiq".find(integer).unwrap();
                    out.put_int(self.integer(bytes), bytes);
                }
            }
        }
    }
}

fn open(placed: &Placed) -> geminga_entry::kafka::Opened {
    Body::parse([&placed.front[..], &placed.rest].concat().into()).unwrap().open().unwrap()
}

fn check_batch(dice: &Dice, reached: &mut Reached) {
    let origin = Origin { region: "us".parse().unwrap(), epoch: 0 };
    let Ok(body) = Body::receive(dice.batch().into()) else { return reached.refused += 1 };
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
    let table = exchange(&mut socket, &[]).await.unwrap().split_off(10);
    let served: Vec<_> = table.chunks(6).map(|mut api| [(); 3].map(|()| api.get_i16())).collect();

    for seed in (first..).take_while(|seed| go_on(*seed)) {
        let (dice, replay) = (Dice(Rng::seeded(seed)), format!("to replay it: integration/fuzz 1 {seed}"));
        let checked = std::panic::AssertUnwindSafe(|| (0..4).for_each(|_| check_batch(&dice, &mut reached)));
        std::panic::catch_unwind(checked).expect(&replay);

        let [key, oldest, newest] = dice.pick(&[served[0], dice.pick(&served), dice.pick(&served)]);
        let version = oldest + dice.0.below((newest - oldest + 1) as u64) as i16;
        let (_, layout) = LAYOUTS.iter().find(|(of, _)| *of == key).expect("every API has a layout here");
        let mut body = Vec::new();
        dice.fields(&mut layout.split_whitespace(), version, &mut body);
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
    let Reached { answered, closed, refused, converted } = reached;
    assert!([answered, closed, refused, converted].iter().all(|count| *count > 200), "{reached:?}");
}

#[tokio::test]
#[ignore = "run by integration/fuzz"]
async fn for_a_while() {
    let [seconds, first] =
        ["FUZZ_SECONDS", "FUZZ_SEED"].map(|name| std::env::var(name).unwrap().parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    println!("from seed {first}: {:?}", run_seeds(first, |_| Instant::now() < end).await);
}
