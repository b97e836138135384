//! Pulsar's names for topics, partitions and places in them, which its protocol and its admin routes share.

use crc_fast::CrcAlgorithm;
use geminga_protocol::messaging::Position;
use geminga_protocol::{ClientName, Error, Result, SubscriptionName, TopicName};

use crate::Topic;

const PARTITION: &str = "-partition-";
/// In a topic's own name, this and two hexadecimal digits stand for a byte that only its Pulsar name can have.
const ESCAPE: &str = "=x";
/// What the names end in that clients make of a topic's and a subscription's.
const DERIVED: [&str; 2] = ["-DLQ", "-RETRY"];
const TOPIC_BYTES_MAX: usize = 249;
const LABEL_BYTES_MAX: usize = 255;

/// The topic that a name stands for, and its partition N if the name is `T-partition-N`.
///
/// Pulsar's names are any text of any length, so `orders-my app-DLQ` is the topic `orders-my=x20app-DLQ`.
pub fn split_name(text: &str) -> Result<(TopicName, Option<u32>)> {
    let split = text.rsplit_once(PARTITION).filter(|(_, index)| !index.starts_with('+'));
    let (name, partition) = match split.and_then(|(topic, index)| Some((topic, index.parse().ok()?))) {
        Some((topic, index)) => (topic, Some(index)),
        None => (text, None),
    };
    let path = ["persistent://", "non-persistent://"].iter().find_map(|scheme| name.strip_prefix(scheme));
    let path = path.unwrap_or(name);
    let local = path.splitn(3, '/').nth(2).unwrap_or(path);
    let is_derived = DERIVED.iter().any(|end| local.ends_with(end));
    // Any other name with a further slash has a cluster in it, or lacks a part.
    if local.contains('/') && (local == path || !is_derived) {
        return Ok((name.parse()?, partition));
    }
    let (front, escaped) = (&name[..name.len() - local.len()], escaped(local));
    // A name that ends in a checksum is not listed as it was written, so a pattern would miss it. But a client that
    // is refused the name of its dead-letter topic tells nobody.
    if escaped.len() > TOPIC_BYTES_MAX && !is_derived {
        return Err(Error::invalid(format!(
            "the topic's name is too long: the limit is {TOPIC_BYTES_MAX} bytes, in which each one outside \
             a-z A-Z 0-9 . _ - = : counts as 4"
        )));
    }
    Ok((format!("{front}{}", shortened(&escaped, TOPIC_BYTES_MAX)).parse()?, partition))
}

/// The subscription that a name of any length stands for.
pub fn subscription_name(text: &str) -> Result<SubscriptionName> {
    shortened(text, LABEL_BYTES_MAX).parse()
}

/// Likewise a producer or consumer. Clients name a dead-letter producer after its topic and its subscription.
pub fn client_name(text: &str) -> Result<ClientName> {
    shortened(text, LABEL_BYTES_MAX).parse()
}

fn escaped(local: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-=:".contains(&byte);
    let write = |byte| if is_plain(byte) { char::from(byte).into() } else { format!("{ESCAPE}{byte:02X}") };
    local.bytes().map(write).collect()
}

fn unescaped(name: &str) -> Option<String> {
    let mut parts = name.split(ESCAPE);
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// A text that is too long ends in its checksum instead.
fn shortened(text: &str, bytes_max: usize) -> String {
    if text.len() <= bytes_max {
        return text.into();
    }
    let end = format!("-{:016x}", crc_fast::checksum(CrcAlgorithm::Crc64Nvme, text.as_bytes()));
    format!("{}{end}", &text[..text.floor_char_boundary(bytes_max - end.len())])
}

/// A topic's name as Pulsar's clients wrote it, with its scheme.
pub fn full_name(topic: &TopicName) -> String {
    let own = if topic.is_persistent() { format!("persistent://{topic}") } else { topic.to_string() };
    let is_its = |name: &String| *name == own || split_name(name) == Ok((topic.clone(), None));
    unescaped(&own).filter(is_its).unwrap_or(own)
}

/// A partition's full name, which is the topic's own unless that is partitioned.
pub fn partition_name(topic: &Topic, index: u32) -> String {
    let name = full_name(&topic.name);
    if topic.partitioned { format!("{name}{PARTITION}{index}") } else { name }
}

/// The full name of each partition.
pub fn partition_names(topic: &Topic) -> impl Iterator<Item = String> {
    (0..topic.partitions).map(|index| partition_name(topic, index))
}

/// The ledger of a topic's message ids, given [`crate::Catalog::earlier_namesakes`]. An id's entry is an offset.
///
/// Clients drop what is not above the last id that they had, even if the topic was made again in between.
pub fn ledger(earlier_namesakes: u64) -> i64 {
    earlier_namesakes.try_into().unwrap_or(i64::MAX - 1)
}

/// Where a message id is in a topic whose own ledger is `own`. An id of an earlier topic of that name comes before
/// all its messages. One that was saved from Pulsar is refused, since its entry is no offset here.
pub fn position(ledger: i64, entry: i64, own: i64) -> Result<Position> {
    match (ledger, entry) {
        (_, 0..) if ledger == own => Ok(Position::Offset(entry as u64)),
        _ if ledger <= own => Ok(Position::Earliest),
        (i64::MAX, _) => Ok(Position::Latest),
        _ => Err(Error::invalid(format!(
            "message id {ledger}:{entry} is not one of Geminga's: start from a publish time instead"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_at_the_end_names_a_partition() {
        let parse = |text| split_name(text).map(|(topic, partition)| (topic.to_string(), partition));
        assert_eq!(parse("persistent://a/b/t-partition-12"), Ok(("a/b/t".into(), Some(12))));
        assert_eq!(parse("t-partition-0-s-DLQ"), Ok(("public/default/t-partition-0-s-DLQ".into(), None)));
        assert_eq!(parse("non-persistent://a/b/t"), Ok(("non-persistent://a/b/t".into(), None)));
        assert!(parse("t-partition-99999999999").is_err());
        assert_eq!(parse("t-partition-+1"), Ok(("public/default/t-partition-=x2B1".into(), None)));
    }

    #[test]
    fn any_text_names_a_topic_and_is_listed_as_it_was_written() {
        for local in ["t-my app@x+é-DLQ", "t-a/b-RETRY", "year=2024", "a=x41", "a=xyz"] {
            let name = format!("persistent://a/b/{local}");
            assert_eq!(full_name(&split_name(&name).unwrap().0), name);
        }
        let [one, other] = ["a-DLQ", "b-DLQ"].map(|end| split_name(&("é".repeat(300) + end)).unwrap().0);
        assert!(one != other && split_name(&full_name(&one)).unwrap().0 == one);
        let too_long = "é".repeat(32);
        for refused in [&too_long, "", "a/b", "a/b-DLQ", "persistent://tenant/cluster/namespace/t", "a b/c/t"]
        {
            assert!(split_name(refused).is_err(), "{refused}");
        }
    }
}
