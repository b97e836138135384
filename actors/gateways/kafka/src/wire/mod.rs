//! Kafka's primitive types, which are big-endian, and the macro that makes messages of them. In the "flexible" layout
//! of later versions a length is a varint of one more, and each structure ends with tagged fields.

mod field;
pub(crate) mod message;
mod read;
mod write;

pub use self::field::{Field, Nullable, Records, Uuid};
pub use self::read::{Malformed, Parsed, Reader};
pub(crate) use self::write::Output;
pub use self::write::Writer;

/// Which fields a message has, and how their lengths are written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub version: i16,
    pub is_flexible: bool,
}

/// Something for each of some partitions, by the name of their topic.
pub(crate) type Topics<T> = Vec<(String, Vec<T>)>;

/// The same topics, with something else for each partition.
pub(crate) fn map_partitions<T, U>(
    topics: impl IntoIterator<Item = (String, Vec<T>)>,
    mut map: impl FnMut(T) -> U,
) -> impl Iterator<Item = (String, Vec<U>)> {
    topics.into_iter().map(move |(name, partitions)| (name, partitions.into_iter().map(&mut map).collect()))
}
