//! Where schemas are kept: a record each, which never changes.
//!
//! A store has a version's record by the time that the topic's definition there lists it.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use geminga_metadata::{Txn, Versioned};
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaVersion};
use geminga_protocol::{Error, ErrorCode, Result, TopicId};
use parking_lot::Mutex;

use crate::format::StoredSchema;
use crate::{Config, Definition, History, Scope};

const CACHED_BYTES_MAX: usize = 16 << 20;
/// What a cached schema costs apart from its own bytes.
const OVERHEAD_BYTES: usize = 256;
/// A list carries the values, and etcd's answer is at most 4 MiB.
const LISTED_MAX: usize = 4;

fn prefix(topic: TopicId) -> String {
    format!("schemas/{topic}/")
}

/// With the fingerprint in it, a copy that is never listed cannot take the place of one that is.
fn key(topic: TopicId, history: &History, version: SchemaVersion) -> Option<String> {
    Some(format!("{}{version}-{:016x}", prefix(topic), history.fingerprint(version)?))
}

fn key_in(definition: &Definition, version: SchemaVersion) -> Option<String> {
    key(definition.topic?.id, &definition.schemas, version)
}

impl Config {
    /// A transaction that adds the next version to a topic, if its definition is still `old`.
    pub(super) fn append_schema(
        &self,
        scope: &Scope,
        old: &Versioned<Definition>,
        info: &SchemaInfo,
        fingerprint: u64,
    ) -> Txn {
        let mut new = old.value.clone();
        new.schemas.push(fingerprint);
        let Schema { kind, data, properties, .. } = info.schema.clone();
        let stored = StoredSchema { kind, base64: STANDARD.encode(data), properties, created: info.created };
        key_in(&new, info.version)
            .iter()
            .fold(self.put(scope, Some(old), &new), |txn, key| txn.put(key, &stored))
    }

    /// Copies in the schemas that must be here before `new` replaces `old`, from another store and the
    /// definition that was read there. False if that has changed since.
    pub async fn copy_schemas(
        &self,
        scope: &Scope,
        (from, source): (&Self, Option<&Definition>),
        old: Option<&Definition>,
        new: &Definition,
    ) -> Result<bool> {
        for version in 0..new.schemas.next() {
            let here = old.and_then(|old| key_in(old, version));
            let Some(key) = key_in(new, version).filter(|key| Some(key) != here.as_ref()) else { continue };
            let Some(there) = source.and_then(|source| key_in(source, version)) else { return Ok(false) };
            match from.metadata.get::<StoredSchema>(&there).await? {
                Some(stored) => self.metadata.txn().put(&key, &stored.value).commit().await.map(drop)?,
                None if from.get(scope).await?.map(|stored| stored.value).as_ref() != source => {
                    return Ok(false);
                }
                None => return Err(damaged(&there)),
            }
        }
        Ok(true)
    }

    /// Removes the schemas of a topic that is deleted.
    pub(crate) async fn remove_schemas(&self, topic: TopicId) -> Result<()> {
        let prefix = prefix(topic);
        loop {
            let page = self.metadata.list_keys(&prefix, None, LISTED_MAX).await?;
            if page.items.is_empty() {
                return Ok(());
            }
            let delete = |txn: Txn, (name, _): &(String, _)| txn.delete(&format!("{prefix}{name}"));
            page.items.iter().fold(self.metadata.txn(), delete).commit().await.map(drop)?;
        }
    }
}

/// The schemas that were used lately, by key, and their size. It starts over when it is full.
#[derive(Default)]
pub(crate) struct SchemaCache(Mutex<(BTreeMap<String, Arc<SchemaInfo>>, usize)>);

impl SchemaCache {
    /// `None` if the topic has been deleted since `history` was read.
    pub(super) async fn get(
        &self,
        config: &Config,
        topic: TopicId,
        history: &History,
        version: SchemaVersion,
    ) -> Result<Option<Arc<SchemaInfo>>> {
        let Some(key) = key(topic, history, version) else { return Ok(None) };
        if let Some(cached) = self.0.lock().0.get(&key) {
            return Ok(Some(cached.clone()));
        }
        let Some(stored) = config.metadata.get::<StoredSchema>(&key).await? else { return Ok(None) };
        let StoredSchema { kind, base64, properties, created } = stored.value;
        let data = STANDARD.decode(base64).map_err(|_| damaged(&key))?;
        let info = Arc::new(SchemaInfo {
            version,
            created,
            schema: Schema::new(kind, data).with_properties(properties),
        });
        let mut cache = self.0.lock();
        if cache.1 > CACHED_BYTES_MAX {
            *cache = Default::default();
        }
        cache.1 += OVERHEAD_BYTES + info.schema.bytes();
        cache.0.insert(key, info.clone());
        Ok(Some(info))
    }
}

fn damaged(key: &str) -> Error {
    Error::new(
        ErrorCode::DAMAGED,
        format!("the schema record at {key} is missing or damaged: restore it from a backup"),
    )
}
