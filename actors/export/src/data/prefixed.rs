//! Picks the decoder of each value that has the schema registry's prefix. One batch may have values of many schemas.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_client::Client;
use geminga_client::registry::Registry;
use geminga_protocol::{Error, ErrorCode, Result, TopicName};
use geminga_schema::registry::{Linked, SchemaId, split_prefix};
use parking_lot::Mutex;

use super::{Decoder, avro};

/// How many decoders are kept. Beyond it they start over.
const KEPT_MAX: usize = 64;
/// A value that gives this much text as bare Avro with no fault is taken to be that.
const TRIED_BYTES_MAX: usize = 1 << 20;

/// What a value's prefix says: its schema, and for Protobuf which of the file's messages it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Writing {
    pub id: SchemaId,
    pub message_path: Vec<usize>,
}

/// How a value is read.
pub(crate) enum Choice {
    /// As the others of its batch are.
    Usual,
    Own(Arc<Decoder>),
    /// That is known after [`Prefixed::fetch`] of this id.
    Unknown(SchemaId),
}

pub(crate) struct Prefixed {
    pub registry: Registry<Linked>,
    decoders: Mutex<BTreeMap<Writing, Arc<Decoder>>>,
}

impl Prefixed {
    pub fn new(client: &Client, topic: &TopicName) -> Self {
        Self { registry: client.registry(topic.clone(), Linked::new), decoders: Mutex::default() }
    }

    pub async fn fetch(&self, id: SchemaId) -> Result<()> {
        self.registry.listed(id).await.map(drop)
    }

    /// `usual` reads the values that name no schema.
    pub fn choose(&self, value: &[u8], usual: &Decoder) -> Choice {
        let Some((id, payload)) = split_prefix(value) else { return Choice::Usual };
        let Some(named) = self.registry.at_hand(id) else { return Choice::Unknown(id) };
        // Bare Avro may well begin with a zero, and the user has said that the values are that.
        let is_bare = || {
            let tried = usual.avro.as_ref().map(|avro| avro.decode(value, TRIED_BYTES_MAX));
            tried.is_some_and(|tried| tried.err().is_none_or(|error| error.code() == ErrorCode::TOO_LARGE))
        };
        let Some(schema) = named.filter(|_| !is_bare()) else { return Choice::Usual };
        let decoder = schema.and_then(|schema| {
            let message_path = schema.message_path(payload).unwrap_or_default();
            self.decoder(Writing { id, message_path }, schema)
        });
        Choice::Own(
            decoder.unwrap_or_else(|fault| Arc::new(Decoder { fault: Some(fault), ..Decoder::default() })),
        )
    }

    pub fn decoder(&self, writing: Writing, schema: Arc<Linked>) -> Result<Arc<Decoder>> {
        let mut decoders = self.decoders.lock();
        if let Some(known) = decoders.get(&writing) {
            return Ok(known.clone());
        }
        let no_message = || Error::invalid(format!("the value names no message of schema {}", writing.id));
        let parts = schema.outline(&writing.message_path).ok_or_else(no_message)?;
        let (written, type_name) =
            (Some(avro::shape_of_parts(&parts, false)), parts.last().and_then(|own| avro::name_of(own, "")));
        if decoders.len() >= KEPT_MAX {
            decoders.clear();
        }
        let prefixed = Some((writing.clone(), schema));
        let decoder = Decoder { prefixed, type_name, written, ..Decoder::default() };
        Ok(decoders.entry(writing).or_insert(Arc::new(decoder)).clone())
    }
}
