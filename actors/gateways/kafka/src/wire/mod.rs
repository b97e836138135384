//! Kafka's primitive types, in the layout that is not "flexible": big-endian, with fixed-size lengths.

mod read;
mod write;

pub(crate) use self::read::{Malformed, Parsed, Reader};
pub(crate) use self::write::{Output, Writer};

/// Something for each of some partitions, by the name of their topic.
pub(crate) type Topics<T> = Vec<(String, Vec<T>)>;
