//! Shows values as JSON, each by the schema that it was written with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use geminga_client::registry::Registry;
use geminga_client::{Client, ErrorCode, Message, SchemaInfo, SchemaVersion, TopicName};
use geminga_schema::Parsed;
use geminga_schema::registry::{Linked, SchemaId, split_prefix};

use crate::terminal::note;

const TEXT_BYTES_MAX: usize = 1 << 30;

pub struct Decoder {
    client: Client,
    versions: BTreeMap<(TopicName, SchemaVersion), (Arc<SchemaInfo>, Parsed)>,
    registries: BTreeMap<TopicName, Registry<Linked>>,
}

impl Decoder {
    pub fn new(client: Client) -> Self {
        Self { client, versions: BTreeMap::new(), registries: BTreeMap::new() }
    }

    /// For a value with the schema registry's prefix. `None` for one that only begins as those do, or that cannot be
    /// decoded whole.
    pub async fn prefixed(&mut self, message: &Message, value: &[u8]) -> Option<(SchemaId, Vec<u8>)> {
        let ((id, payload), topic) = (split_prefix(value)?, message.topic());
        let open = || self.client.registry(topic.clone(), Linked::new);
        let named = self.registries.entry(topic.clone()).or_insert_with(open).latest(id).await;
        let schema = named.unwrap_or_else(|error| Some(Err(error)))?;
        match schema.and_then(|schema| schema.decode(payload, TEXT_BYTES_MAX)) {
            Ok(text) => Some((id, text.into_bytes())),
            Err(error) => {
                as_stored(format!("in message {} of {topic}, {error}", message.id()));
                None
            }
        }
    }

    /// `None` for a value that is shown as it is. One that does not fit its schema is among those, with a note,
    /// so that it cannot hold up the messages behind it.
    pub async fn text(&mut self, message: &Message, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let info = match message.schema().await {
            Ok(Some(info)) => info,
            Ok(None) => return Ok(None),
            Err(error) if error.code() == ErrorCode::NOT_FOUND => {
                as_stored(error.to_string());
                return Ok(None);
            }
            Err(error) => return Err(error.into()),
        };
        let key = (message.topic().clone(), info.version);
        // A topic that is deleted and made again numbers its schemas anew.
        if !self.versions.get(&key).is_some_and(|(known, _)| Arc::ptr_eq(known, &info)) {
            let parsed = Parsed::new(&info.schema)?;
            self.versions.insert(key.clone(), (info, parsed));
        }
        let decoded = self.versions[&key].1.decode(value, TEXT_BYTES_MAX).unwrap_or_else(|error| {
            as_stored(format!("in message {} of {}, {error}", message.id(), message.topic()));
            None
        });
        Ok(decoded.map(String::into_bytes))
    }
}

fn as_stored(why: String) {
    note(format!("note: {why}; printing it as it is stored"));
}
