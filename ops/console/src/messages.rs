//! A page of a partition's messages, with the start of each key, header and value as text.

use geminga_client::registry::Registry;
use geminga_client::{Bytes, Message, Position};
use geminga_protocol::{Offset, Result, TopicName};
use geminga_schema::Parsed;
use geminga_schema::registry::{Linked, split_prefix};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Backend;

const PAGE_OFFSETS: u64 = 25;
const VALUE_BYTES_SHOWN: usize = 4096;
const NAME_BYTES_SHOWN: usize = 256;
const HEADERS_SHOWN: usize = 16;
/// A chunked message above this is not joined, since that would be in the node's memory.
const JOINED_BYTES_MAX: u64 = 8 << 20;
const DECODED_BYTES_MAX: usize = 64 << 10;
const JSON_BYTES_MAX: usize = 512 << 10;

impl Backend {
    /// Without `from`, the newest.
    pub(crate) async fn messages(
        &self,
        topic: &TopicName,
        partition: u32,
        from: Option<Offset>,
    ) -> Result<Value> {
        let held = self.client.admin().describe_partition(topic.as_str(), partition).await?;
        let (start, end) = (held.start_offset, held.stable_offset.unwrap_or(held.end_offset));
        let from = from.unwrap_or(end.saturating_sub(PAGE_OFFSETS)).clamp(start, end);
        let to = (from + PAGE_OFFSETS).min(end);
        let reader = self.client.reader::<Bytes>(topic.as_str()).partitions([partition]);
        let mut reader =
            reader.start(Position::Offset(from)).joined_bytes_max(JOINED_BYTES_MAX).open().await?;
        let (mut messages, registry) = (Vec::new(), self.client.registry(topic.clone(), Linked::new));
        while let Some(message) = reader.receive().await?.filter(|message| message.offset() < to) {
            // A reader starts early enough to get a chunked message whole.
            if message.offset() >= from {
                messages.push(describe(&message, &registry).await);
            }
        }
        let older = (from > start).then(|| from.saturating_sub(PAGE_OFFSETS).max(start));
        let newer = (to < end).then_some(to);
        Ok(json!({"messages": messages, "start": start, "end": end, "older": older, "newer": newer}))
    }
}

async fn describe(message: &Message, registry: &Registry<Linked>) -> Value {
    let (value, problem) = match message.bytes() {
        Ok(Some(value)) => (Some(value_of(message, value, registry).await), None),
        Ok(None) => (None, None),
        Err(error) => (None, Some(error.to_string())),
    };
    let brief = |bytes: &[u8]| Excerpt::of(bytes, NAME_BYTES_SHOWN);
    let headers = message.headers().take(HEADERS_SHOWN);
    let headers: Vec<_> = headers.map(|(name, value)| (brief(name.as_bytes()), value.map(brief))).collect();
    json!({
        "offset": message.offset(),
        "id": message.id().to_string(),
        "publish_time": message.publish_time(),
        "key": message.key().map(brief),
        "more_headers": message.headers().count() - headers.len(),
        "headers": headers,
        "value": value,
        "problem": problem,
    })
}

/// A value that does not fit its schema is shown as it is stored.
async fn value_of(message: &Message, value: &[u8], registry: &Registry<Linked>) -> Excerpt {
    match decoded(message, value, registry).await {
        Some(json) => Excerpt { form: "decoded", ..Excerpt::of(json.as_bytes(), VALUE_BYTES_SHOWN) },
        None => Excerpt::of(value, VALUE_BYTES_SHOWN),
    }
}

async fn decoded(message: &Message, value: &[u8], registry: &Registry<Linked>) -> Option<String> {
    if value.len() > DECODED_BYTES_MAX {
        return None;
    }
    if let Some(info) = message.schema().await.ok()? {
        return Parsed::new(&info.schema).ok()?.decode(value, JSON_BYTES_MAX).ok()?;
    }
    let (id, payload) = split_prefix(value)?;
    registry.listed(id).await.ok()??.ok()?.decode(payload, JSON_BYTES_MAX).ok()
}

#[derive(Debug, PartialEq, Serialize)]
struct Excerpt {
    form: &'static str,
    shown: String,
    /// The size of the whole.
    bytes: usize,
    cut: bool,
}

impl Excerpt {
    /// At most `room` bytes of text.
    fn of(whole: &[u8], room: usize) -> Self {
        let (form, shown, cut) = match str::from_utf8(whole) {
            Ok(text) => ("text", text[..text.floor_char_boundary(room)].into(), text.len() > room),
            Err(_) => {
                let digits: Vec<_> = whole.iter().take(room / 3).map(|byte| format!("{byte:02x}")).collect();
                ("hex", digits.join(" "), whole.len() > digits.len())
            }
        };
        Self { form, shown, bytes: whole.len(), cut }
    }
}

#[cfg(test)]
mod tests {
    use super::Excerpt;

    #[test]
    fn text_is_cut_between_characters_and_other_bytes_are_hex() {
        let excerpt = |form, shown: &str, bytes, cut| Excerpt { form, shown: shown.into(), bytes, cut };
        assert_eq!(Excerpt::of("aé".as_bytes(), 3), excerpt("text", "aé", 3, false));
        assert_eq!(Excerpt::of("aé".as_bytes(), 2), excerpt("text", "a", 3, true));
        assert_eq!(Excerpt::of(b"\xff\x00\x10", 6), excerpt("hex", "ff 00", 3, true));
    }
}
