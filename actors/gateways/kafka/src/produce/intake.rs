//! Checks the batches of one request, holds them to their topics' configs, and bounds the work that this takes.

use bytes::Bytes;
use geminga_catalog::kafka::{self, Config};
use geminga_entry::kafka::{Body, Breach, Codec, Rules, Times};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{Error, ErrorCode};

use crate::errors::{Code, Refusal};

const ZSTD_VERSION_MIN: i16 = 7;
/// The most that is decompressed for one request. sarama fills one to 100 MiB before it compresses.
const OPENED_BYTES_MAX: usize = 128 << 20;
/// Other tasks get a turn after this many bytes have been checked or decompressed.
const BYTES_BETWEEN_YIELDS: usize = 256 << 10;

pub(super) struct Intake {
    version: i16,
    /// How much more may be decompressed.
    room: usize,
    bytes_since_yield: usize,
}

impl Intake {
    pub fn new(version: i16) -> Self {
        Self { version, room: OPENED_BYTES_MAX, bytes_since_yield: 0 }
    }

    pub async fn receive(&mut self, batch: Bytes) -> Result<Body, Refusal> {
        let body =
            self.work(batch.len(), |room| Body::receive_within(batch, room)).await.map_err(unreadable)?;
        match body.codec == Codec::Zstd && self.version < ZSTD_VERSION_MIN {
            true => Err(Refusal::new(Code::UnsupportedCompressionType, "zstd needs version 7 of Produce")),
            false => Ok(body),
        }
    }

    /// The batch as it is to be stored.
    pub async fn conform(&mut self, body: Body, rules: &Rules, now: i64) -> Result<Body, Refusal> {
        let copied = if rules.times == Times::Append { body.stored_bytes() } else { 0 };
        self.work(copied, |room| rules.apply(body, now, room)).await.map_err(|breach| match breach {
            Breach::Size(bytes) => Refusal::new(
                Code::MessageTooLarge,
                format!(
                    "a batch of {bytes} bytes is over the topic's max.message.bytes of {}",
                    rules.bytes_max
                ),
            ),
            Breach::Time(time) => Refusal::new(
                Code::InvalidTimestamp,
                format!(
                    "the timestamp {time} is further from the broker's {now} than the topic's configs allow"
                ),
            ),
            Breach::Unreadable(error) => unreadable(error),
        })
    }

    /// Does work on `bytes`, and on what it takes from the room.
    async fn work<T>(&mut self, bytes: usize, work: impl FnOnce(&mut usize) -> T) -> T {
        if self.bytes_since_yield >= BYTES_BETWEEN_YIELDS {
            self.bytes_since_yield = 0;
            tokio::task::yield_now().await;
        }
        let room_before = self.room;
        let done = work(&mut self.room);
        self.bytes_since_yield += bytes + (room_before - self.room);
        done
    }
}

fn unreadable(error: Error) -> Refusal {
    match error.code() {
        ErrorCode::DAMAGED => Refusal::new(Code::CorruptMessage, error.to_string()),
        ErrorCode::INVALID => Refusal::new(Code::InvalidRecord, error.to_string()),
        _ => error.into(),
    }
}

/// What a topic's configs ask. The catalog has checked their values.
pub(super) fn rules(policies: &EffectivePolicies) -> Rules {
    let bound = |config: Config| {
        let value = policies.kafka_configs.get(config.name)?;
        value.parse().ok().filter(|bound| *bound < i64::MAX)
    };
    let either = bound(kafka::TIMESTAMP_DIFFERENCE_MAX);
    let times =
        match (bound(kafka::TIMESTAMP_BEFORE_MAX).or(either), bound(kafka::TIMESTAMP_AFTER_MAX).or(either)) {
            _ if kafka::TIMESTAMP_TYPE.value(policies) == "LogAppendTime" => Times::Append,
            (None, None) => Times::Any,
            (before, after) => {
                Times::Within { before_ms: before.unwrap_or(i64::MAX), after_ms: after.unwrap_or(i64::MAX) }
            }
        };
    let codec = match kafka::COMPRESSION.value(policies) {
        "uncompressed" => Some(Codec::None),
        "gzip" => Some(Codec::Gzip),
        "snappy" => Some(Codec::Snappy),
        "lz4" => Some(Codec::Lz4),
        "zstd" => Some(Codec::Zstd),
        _ => None,
    };
    Rules { bytes_max: kafka::MESSAGE_BYTES_MAX.value(policies).parse().unwrap_or(usize::MAX), codec, times }
}
