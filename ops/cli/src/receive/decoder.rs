//! Shows values as JSON, each by the schema that it was written with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use geminga_client::{ErrorCode, Message, SchemaInfo, SchemaVersion, TopicName};
use geminga_schema::Parsed;

use crate::terminal::note;

const TEXT_BYTES_MAX: usize = 1 << 30;

#[derive(Default)]
pub struct Decoder(BTreeMap<(TopicName, SchemaVersion), (Arc<SchemaInfo>, Parsed)>);

impl Decoder {
    /// `None` for a value that is shown as it is. One that does not fit its schema is among those, with a note,
    /// so that it cannot hold up the messages behind it.
    pub async fn text(&mut self, message: &Message, value: &[u8]) -> Result<Option<Vec<u8>>> {
        let as_stored = |why: String| note(format!("note: {why}; printing it as it is stored"));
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
        if !self.0.get(&key).is_some_and(|(known, _)| Arc::ptr_eq(known, &info)) {
            let parsed = Parsed::new(&info.schema)?;
            self.0.insert(key.clone(), (info, parsed));
        }
        let decoded = self.0[&key].1.decode(value, TEXT_BYTES_MAX).unwrap_or_else(|error| {
            as_stored(format!("in message {} of {}, {error}", message.id(), message.topic()));
            None
        });
        Ok(decoded.map(String::into_bytes))
    }
}
