//! Kafka's primitive types, which are big-endian. In the "flexible" layout of later versions a length is a varint of
//! one more, and each structure ends with tagged fields.

mod read;
mod write;

pub(crate) use self::read::{Malformed, Parsed, Reader};
pub(crate) use self::write::{Output, Writer};

/// Something for each of some partitions, by the name of their topic.
pub(crate) type Topics<T> = Vec<(String, Vec<T>)>;
