//! Checks every served version of every message against `kafka-protocol`, which is generated from Kafka's own schemas.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use geminga_gateway_kafka::testing::{Choices, Described, Message, apis};
use geminga_runtime::Rng;
use kafka_protocol::messages::{ApiKey, RequestKind, ResponseKind};

const SEEDS: u64 = 40;

struct Dice(Rng);

impl Choices for Dice {
    fn integer(&self, bytes: usize) -> i64 {
        self.0.u64() as i64 >> (64 - 8 * bytes)
    }

    fn count(&self) -> usize {
        self.0.below(3) as usize
    }

    fn is_null(&self, _field: &str) -> bool {
        self.0.below(3) == 0
    }

    /// Some are long enough that a flexible length takes two bytes.
    fn text(&self) -> String {
        format!("é{}", self.0.below(1000)).repeat([0, 1, 1, 1, 50][self.0.below(5) as usize])
    }

    /// Some are long enough to be shared and not copied.
    fn bytes(&self, _field: &str) -> Vec<u8> {
        let times = if self.0.below(10) == 0 { 300 } else { 8 };
        format!("{:08}", self.0.below(1000)).repeat(times).into()
    }
}

/// Each version of each API that is served.
fn served() -> impl Iterator<Item = (ApiKey, i16)> {
    apis().into_iter().flat_map(|(key, versions)| versions.map(move |it| (key.try_into().unwrap(), it)))
}

/// Kafka 4 dropped the oldest versions, so its schemas lack them.
fn is_known(api: ApiKey, version: i16) -> bool {
    assert!(version <= api.valid_versions().max, "{api:?} has no version {version}");
    version >= api.valid_versions().min
}

/// Fails unless the other codec gives the same names to the same values, and has the same defaults.
fn assert_same_fields(ours: &[Described], theirs: &impl Debug, context: &str) {
    let theirs = format!("{theirs:?}").replace("Some(", "");
    let mut rest = theirs.as_str();
    for Described { name, value, is_sent } in ours {
        let label = format!(" {name}: ");
        let is_scalar = value.parse::<i64>().is_ok() || value.parse::<bool>().is_ok();
        let has_default_to_compare = is_scalar && theirs.contains(&label);
        if !is_sent && !has_default_to_compare {
            continue;
        }
        (_, rest) = rest.split_once(&label).unwrap_or_else(|| panic!("{context}: no {name} in {theirs}"));
        assert!(rest.starts_with(value), "{context}: {name} is {value}, and not so in {theirs}");
    }
}

#[test]
fn every_message_means_the_same_to_another_codec_in_both_directions() {
    for (api, version) in served().filter(|(api, version)| is_known(*api, *version)) {
        let [request, response] = Message::pair(api as i16, version);
        assert_eq!(request.is_flexible(), api.request_header_version(version) == 2, "{api:?} v{version}");
        for seed in 0..SEEDS {
            let dice = Dice(Rng::seeded(seed));
            macro_rules! check {
                ($ours:ident, $theirs:ident) => {
                    let context = format!("{api:?} v{version} {}, seed {seed}", stringify!($ours));
                    let example = $ours.example(&dice);
                    let mut bytes = Bytes::from(example.bytes.clone());
                    let theirs = $theirs::decode(api, &mut bytes, version).expect(&context);
                    assert_same_fields(&example.fields, &theirs, &context);
                    let mut again = BytesMut::new();
                    theirs.encode(&mut again, version).expect(&context);
                    assert_eq!(again, example.bytes, "{context}");
                    assert_eq!($ours.recode(again.freeze()), Ok(example.bytes), "{context}");
                };
            }
            check!(request, RequestKind);
            check!(response, ResponseKind);
        }
    }
}

#[test]
fn a_message_that_is_cut_short_is_refused_and_one_that_is_spoilt_does_not_panic() {
    for (api, version) in served() {
        for message in Message::pair(api as i16, version) {
            for seed in 0..SEEDS {
                let dice = Dice(Rng::seeded(seed));
                let mut bytes = message.example(&dice).bytes;
                assert_eq!(message.recode(bytes.clone().into()).as_ref(), Ok(&bytes));
                if bytes.is_empty() {
                    continue;
                }
                let at = dice.0.below(bytes.len() as u64) as usize;
                assert!(
                    message.recode(bytes[..at].to_vec().into()).is_err(),
                    "{api:?} v{version}, seed {seed}"
                );
                bytes[at] = dice.0.u64() as u8;
                drop(message.recode(bytes.into()));
            }
        }
    }
}

#[test]
fn unknown_tagged_fields_are_passed_over() {
    let [heartbeat, _] = Message::pair(ApiKey::Heartbeat as i16, 4);
    let fields = [2, b'g', 0, 0, 0, 7, 2, b'm', 0];
    let tagged = [&fields[..], &[2, 5, 3, 1, 2, 3, 0x81, 1, 0]].concat();
    assert_eq!(heartbeat.recode(tagged.into()), Ok([&fields[..], &[0]].concat()));
}

#[test]
fn a_request_has_a_bounded_number_of_items_in_all_its_arrays() {
    let [fetch, _] = Message::pair(ApiKey::OffsetFetch as i16, 1);
    let with_partitions = |count: i32| {
        let topic = [&[0, 0][..], &count.to_be_bytes(), &vec![0; 4 * count as usize]].concat();
        fetch.recode([&[0, 0, 0, 0, 0, 2][..], &topic, &topic].concat().into()).map(drop)
    };
    assert_eq!(with_partitions(65_535), Ok(()));
    assert_eq!(with_partitions(65_536), Err("it has too many items".into()));
}

#[test]
fn tagged_fields_count_as_items() {
    let [heartbeat, _] = Message::pair(ApiKey::Heartbeat as i16, 4);
    let fields = [2, b'g', 0, 0, 0, 7, 2, b'm', 0];
    // As a varint, 131,073.
    let tagged = [&fields[..], &[0x81, 0x80, 0x08], &[5, 0].repeat(131_073)].concat();
    assert_eq!(heartbeat.recode(tagged.into()), Err("it has too many items".into()));
}
