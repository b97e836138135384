//! What consumers put into the bytes that a classic group passes on. Every version of either kind begins alike.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Buf;

/// The protocol type of a group whose members are consumers.
pub const CONSUMER: &str = "consumer";

/// The topics in a consumer's metadata, or `None` if it is something else.
pub(super) fn subscribed_topics(mut metadata: &[u8]) -> Option<BTreeSet<String>> {
    let _version = metadata.try_get_i16().ok()?;
    array(&mut metadata, string)
}

/// The partitions in a consumer's share, or `None` if it is something else.
pub fn assigned_partitions(mut share: &[u8]) -> Option<BTreeMap<String, Vec<u32>>> {
    let _version = share.try_get_i16().ok()?;
    array(&mut share, |topic| Some((string(topic)?, array(topic, |index| index.try_get_u32().ok())?)))
}

/// It grows as items are read, whatever the count says.
fn array<T, C: FromIterator<T>>(bytes: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<C> {
    let count = bytes.try_get_i32().ok()?;
    (0..count).map(|_| item(bytes)).collect()
}

fn string(bytes: &mut &[u8]) -> Option<String> {
    let length = bytes.try_get_u16().ok()?;
    let text = bytes.split_off(..usize::from(length))?;
    std::str::from_utf8(text).ok().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_is_passed_over_and_what_is_cut_short_is_nothing() {
        let share = b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\x05\0\0\0\x07more";
        assert_eq!(assigned_partitions(share), Some([("t".into(), vec![5, 7])].into()));
        assert_eq!(subscribed_topics(share), Some(["t".into()].into()));
        assert!((0..share.len() - 4).all(|length| assigned_partitions(&share[..length]).is_none()));
        assert_eq!(subscribed_topics(b"\0\0\x7f\xff\xff\xff\0\x01t"), None);
    }
}
