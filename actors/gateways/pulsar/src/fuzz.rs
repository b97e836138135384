//! Feeds mutated frames to the decoder, and what it lets through to everything that opens a body.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use geminga_entry::Entry;
use geminga_entry::pulsar::metadata::{MessageMetadata, SingleMessageMetadata};
use geminga_entry::pulsar::{Body, Parts};
use geminga_protocol::batch::{Batch, BatchHeader, Packing};
use geminga_protocol::{Origin, Region};
use geminga_runtime::{MemoryPool, Rng};
use prost::Message;
use prost::encoding::{self, WireType};
use tokio::time::Instant;

use crate::commands::{Command, KeyValue, Publish};
use crate::frame::{self, Reader};

/// How many inputs got how far.
#[derive(Debug, Default)]
struct Reached {
    refused: u64,
    commands: u64,
    stored: u64,
    converted: u64,
    unreadable: u64,
}

struct Maker(Rng);

impl Maker {
    fn below(&self, bound: usize) -> usize {
        self.0.below(bound as u64) as usize
    }

    fn maybe<T>(&self, one_in: usize, make: impl FnOnce() -> T) -> Option<T> {
        (self.below(one_in) == 0).then(make)
    }

    fn number(&self) -> u64 {
        let edges =
            [0, 1, 2, 127, 1 << 17, 5 << 20, i32::MAX as u64, u32::MAX.into(), u64::MAX - 1, u64::MAX];
        edges.get(self.below(2 * edges.len())).copied().unwrap_or_else(|| self.0.u64() >> self.below(64))
    }

    fn bytes(&self) -> Bytes {
        let spread = [1, 4, 256][self.below(3)];
        (0..self.below(24)).map(|_| b'A'.wrapping_add(self.below(spread) as u8)).collect()
    }

    fn mutate(&self, bytes: &mut Vec<u8>) {
        for _ in 0..self.maybe(3, || 1 + self.below(3)).unwrap_or(0) {
            let at = self.below(bytes.len());
            match self.below(5) {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(at..at, self.bytes())),
                2 => drop(bytes.splice(at..bytes.len().min(at + 4), (self.number() as u32).to_be_bytes())),
                3 => drop(bytes.splice(at..bytes.len().min(at + 1), self.number().encode_to_vec())),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << self.below(8)),
            }
        }
    }

    fn properties(&self) -> Vec<KeyValue> {
        (0..self.below(3)).map(|_| KeyValue { key: self.bytes(), value: self.bytes() }).collect()
    }

    /// A body with no checksum, so that what is done to it afterwards is not caught by that alone.
    fn body(&self) -> Vec<u8> {
        let (count, first) = (self.maybe(2, || 1 + self.below(6)), self.number());
        let mut plain = if count.is_some() { Vec::new() } else { self.bytes().to_vec() };
        for index in 0..count.unwrap_or(0) {
            let value = self.bytes();
            let single = SingleMessageMetadata {
                properties: self.properties(),
                partition_key: self.maybe(2, || self.bytes()),
                payload_size: value.len() as i32,
                event_time: self.maybe(3, || self.number()),
                partition_key_b64_encoded: self.maybe(4, || true),
                sequence_id: self.maybe(8, || self.number()).or(first.checked_add(index as u64)),
                null_value: self.maybe(5, || true),
                ..Default::default()
            };
            plain.put_u32(single.encoded_len() as u32);
            plain.extend(single.encode_to_vec().into_iter().chain(value));
        }
        self.mutate(&mut plain);
        let packing = Packing::ALL.get(self.below(6));
        let mut payload = packing.map_or(plain.clone(), |packing| packing.pack(&plain).unwrap());
        self.mutate(&mut payload);
        let odd = || self.maybe(20, || self.number() as i32);
        let chunks = self.maybe(8, || self.below(4) as i32);
        let metadata = MessageMetadata {
            sequence_id: first,
            highest_sequence_id: self.maybe(4, || self.number()),
            publish_time: self.number(),
            properties: self.properties(),
            partition_key: self.maybe(2, || self.bytes()),
            compression: odd().or(packing.map(|packing| *packing as i32)),
            uncompressed_size: Some(odd().map_or(plain.len() as u32, |size| size as u32)),
            num_messages_in_batch: odd().or(count.map(|count| count as i32)),
            encryption_keys: Vec::from_iter(self.maybe(30, Bytes::new)),
            uuid: chunks.map(|_| self.bytes()),
            num_chunks_from_msg: odd().or(chunks),
            chunk_id: odd().or(chunks.map(|_| self.below(3) as i32)),
            ..Default::default()
        };
        Parts::new(&metadata, payload.into()).joined()[6..].to_vec()
    }

    /// Any fields at all, since every command's are among them.
    fn fields(&self, depth: usize) -> Vec<u8> {
        let mut out = Vec::new();
        for _ in 0..self.below(5) {
            let tag = 1 + self.below(20) as u32;
            match self.below(3) {
                0 if depth > 0 => encoding::bytes::encode(tag, &self.fields(depth - 1), &mut out),
                1 => encoding::bytes::encode(tag, &self.bytes(), &mut out),
                _ => encoding::uint64::encode(tag, &self.number(), &mut out),
            }
        }
        out
    }

    fn frame(&self) -> Vec<u8> {
        let mut frame = if self.below(2) == 0 {
            let body = self.body();
            [frame::encode(&Command::Send(Publish::default()), body.len()), body].concat()
        } else {
            let (number, mut command) = (Command::NUMBERS[self.below(Command::NUMBERS.len())], Vec::new());
            encoding::encode_key(1, WireType::Varint, &mut command);
            encoding::encode_varint(number.into(), &mut command);
            encoding::bytes::encode(number, &self.fields(2), &mut command);
            let size = command.len() as u32;
            [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &command].concat()
        };
        self.mutate(&mut frame);
        frame
    }
}

fn check_body(body: Bytes, maker: &Maker, reached: &mut Reached) {
    let region: Region = "us".parse().unwrap();
    let origin = Origin { region: region.clone(), epoch: 0 };
    let Ok(entry) = Body::receive(body).and_then(|body| body.into_entry("p".parse().unwrap(), origin, true))
    else {
        return;
    };
    reached.stored += 1;
    let count = entry.envelope.count as usize;
    assert_eq!(Entry::decode(entry.encode()).unwrap(), entry);
    assert!(entry.key_slots().map_or(true, |slots| slots.len() == count));
    assert!(entry.keys().map_or(true, |keys| keys.len() == count));
    Body::receive(entry.pulsar_body(&"eu".parse().unwrap()).unwrap().joined()).unwrap();
    if let Ok(Some(rest)) = entry.after_sequence(entry.envelope.first_sequence) {
        assert_eq!(Entry::decode(rest.encode()).unwrap(), rest);
    }
    let index = maker.below(count);
    let kept = entry.keeping(&[index as u64]);

    let native = entry.native_body();
    assert!(native.len() <= entry.memory_bytes() * 3 / 2);
    let Ok(batch) = Batch::open(&native) else {
        assert!(BatchHeader::parse(&native).is_err(), "only a stand-in does not open");
        reached.unreadable += 1;
        return;
    };
    reached.converted += 1;
    assert_eq!(batch.records().count(), count);
    if entry.envelope.chunk.is_some() {
        return;
    }
    // Whichever way a message goes, it keeps its key and value.
    let record = batch.records().nth(index).unwrap();
    let converted = Entry {
        envelope: geminga_entry::Envelope { format: geminga_entry::Format::Native, ..entry.envelope.clone() },
        body: native,
    };
    for source in [kept.unwrap().unwrap(), converted, entry] {
        let alone =
            Body::receive(source.pulsar_singles(&region).unwrap().take(index as u64).unwrap().body.joined())
                .unwrap();
        let alone = alone.into_entry(source.envelope.producer, source.envelope.origin, false).unwrap();
        let alone = Batch::open(&alone.native_body()).unwrap();
        let found = alone.records().next().unwrap();
        assert_eq!(
            (found.key, found.value, found.publish_time),
            (record.key, record.value, record.publish_time)
        );
    }
}

async fn run(seed: u64, reached: &mut Reached) {
    let (maker, share) = (Maker(Rng::seeded(seed)), MemoryPool::new(64 << 20));
    let input: Vec<u8> = (0..3).flat_map(|_| maker.frame()).collect();
    let mut reader = Reader::new(&input[..], share.clone(), share.clone());
    loop {
        match reader.next().await {
            Ok(Some(frame)) => {
                reached.commands += 1;
                assert!(share.used() > frame.body.len(), "a frame holds credit");
                let again = frame::encode(&frame.command, 0);
                let again = Reader::new(&again[..], MemoryPool::new(1), MemoryPool::new(1))
                    .next()
                    .await
                    .unwrap()
                    .unwrap();
                assert_eq!(frame::encode(&again.command, 0), frame::encode(&frame.command, 0));
                check_body(frame.body, &maker, reached);
            }
            Ok(None) => break,
            Err(_) => break reached.refused += 1,
        }
    }
    assert_eq!(share.used(), 0);
}

/// Runs seeds while `go_on` says so, and names the one that fails.
async fn run_seeds(first: u64, go_on: impl Fn(u64) -> bool) -> Reached {
    struct Blame(u64);
    impl Drop for Blame {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("to replay it: integration/fuzz 1 {}", self.0);
            }
        }
    }
    let mut reached = Reached::default();
    for seed in (first..).take_while(|seed| go_on(*seed)) {
        let _blame = Blame(seed);
        run(seed, &mut reached).await;
    }
    reached
}

#[tokio::test]
async fn no_input_panics_or_changes_a_message() {
    let reached = run_seeds(0, |seed| seed < 4000).await;
    let Reached { refused, commands, stored, converted, unreadable } = reached;
    assert!(
        [refused, commands, stored, converted, unreadable].iter().all(|count| *count > 200),
        "{reached:?}"
    );
}

#[tokio::test]
#[ignore = "run by integration/fuzz"]
async fn for_a_while() {
    let setting = |name| std::env::var(name).ok().and_then(|value| value.parse().ok());
    let (seconds, first) = (setting("FUZZ_SECONDS").unwrap_or(60), setting("FUZZ_SEED").unwrap_or(0));
    let end = Instant::now() + Duration::from_secs(seconds);
    println!("from seed {first}: {:?}", run_seeds(first, |_| Instant::now() < end).await);
}
