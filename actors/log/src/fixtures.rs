//! Entries and settings that the unit tests share.

use geminga_entry::{Entry, Envelope};
use geminga_protocol::batch::{BatchBuilder, BatchHeader, Compression, Draft};
use geminga_protocol::{Origin, Timestamp};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub fn origin(region: &str) -> Origin {
    Origin { region: region.parse().unwrap(), epoch: 1 }
}

/// A batch of producer `p` in region `us`, with a message per key.
pub fn batch(first_sequence: u64, keys: &[u8]) -> Entry {
    let mut builder = BatchBuilder::with_capacity(0);
    for (sequence, key) in (first_sequence..).zip(keys) {
        let (key, value) = (Some(std::slice::from_ref(key)), Some(&b"value"[..]));
        builder.push(&Draft { sequence, key, value, publish_time: Timestamp(sequence), ..Draft::default() });
    }
    let body = builder.finish(Compression::None);
    let envelope = Envelope::native(&BatchHeader::parse(&body).unwrap(), "p".parse().unwrap(), origin("us"));
    Entry { envelope, body }
}
