//! How a [`Reading`] travels between nodes: as a tagged message, so that it can gain fields.

use geminga_protocol::Timestamp;
use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Reading;

/// A [`Reading`], as a field of another tagged message.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct TaggedReading {
    #[prost(uint64, tag = "1")]
    time: u64,
    #[prost(uint64, tag = "2")]
    wall: u64,
    #[prost(uint64, tag = "3")]
    watched_since: u64,
    #[prost(uint64, tag = "4")]
    machine: u64,
    #[prost(bool, tag = "5")]
    confirmed: bool,
}

impl From<Reading> for TaggedReading {
    fn from(Reading { time, wall, watched_since, machine, confirmed }: Reading) -> Self {
        Self { time: time.0, wall: wall.0, watched_since: watched_since.0, machine, confirmed }
    }
}

impl From<TaggedReading> for Reading {
    fn from(TaggedReading { time, wall, watched_since, machine, confirmed }: TaggedReading) -> Self {
        Self {
            time: Timestamp(time),
            wall: Timestamp(wall),
            watched_since: Timestamp(watched_since),
            machine,
            confirmed,
        }
    }
}

/// Within a message that is not tagged itself, a reading is the bytes of its tagged form.
impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        TaggedReading::from(*self).encode_to_vec().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        TaggedReading::decode(&bytes[..]).map(Self::from).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_keeps_its_bytes() {
        let [time, wall, watched_since] = [1, 2, 3].map(Timestamp);
        let reading = Reading { time, wall, watched_since, machine: 4, confirmed: true };
        let golden = [8, 1, 16, 2, 24, 3, 32, 4, 40, 1];
        assert_eq!(TaggedReading::from(reading).encode_to_vec(), golden);
        assert_eq!(TaggedReading::decode(&golden[..]).map(Reading::from), Ok(reading));
    }
}
