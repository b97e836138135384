//! Each topic's schema versions, numbered by the authority and copied to every region.

mod history;
mod rules;
mod store;

use std::sync::Arc;

use geminga_metadata::{Outcome, retry_conflicts};
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaVersion};
use geminga_protocol::{Error, ErrorCode, Remedy, Result, TopicName};
use geminga_schema::Parsed;

use self::history::VERSIONS_MAX;
pub use self::rules::Demand;
pub(crate) use self::store::SchemaCache;
use crate::catalog::Read;
use crate::{Catalog, Definition, History, Scope, Topic};

/// How many bytes of schemas end a page of them.
const PAGE_BYTES: usize = 1 << 20;

/// A topic and its versions, as of one read.
struct Versions {
    topic: Topic,
    history: History,
}

/// Who brings a schema.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bringer {
    Client,
    Operator,
}

impl Catalog {
    /// The version that a producer with this schema publishes under. A new schema is registered if the topic's
    /// policies allow it, and is otherwise refused with `INCOMPATIBLE_SCHEMA`.
    ///
    /// A known one is found without the global store. A new one is `UNAVAILABLE` while that is away.
    pub async fn producer_schema(&self, topic: &TopicName, schema: &Schema) -> Result<SchemaVersion> {
        let parsed = Parsed::new(schema)?;
        match self.find_version(&self.versions(topic, Read::Cached).await?, &parsed).await? {
            Some(version) => Ok(version),
            None => self.register_schema(topic, schema, &parsed, Bringer::Client).await,
        }
    }

    /// Checks that a consumer with this schema can read the topic, or fails with `INCOMPATIBLE_SCHEMA`. A topic
    /// that has no schema takes this one, if its policy lets clients register.
    pub async fn consumer_schema(&self, topic: &TopicName, schema: &Schema) -> Result<()> {
        let parsed = Parsed::new(schema)?;
        let check = async |versions: &Versions| {
            let demand = Demand::on_consumer(versions.topic.policies.schema_compatibility);
            self.meets(versions, &parsed, demand).await
        };
        let cached = self.versions(topic, Read::Cached).await?;
        if cached.history.latest().is_some() && check(&cached).await.is_ok() {
            return Ok(());
        }
        let mut versions = self.versions(topic, Read::Fresh).await?;
        if versions.history.latest().is_none() && versions.topic.policies.schema_auto_update {
            match self.register_schema(topic, schema, &parsed, Bringer::Client).await {
                // A producer got in first, and a consumer has to meet less than a second producer does.
                Err(error) if error.code() == ErrorCode::INCOMPATIBLE_SCHEMA => {
                    versions = self.versions(topic, Read::Fresh).await?;
                }
                registered => return registered.map(drop),
            }
        }
        check(&versions).await
    }

    /// One version of a topic's schema, even a deleted one, or with `None` the latest. `NOT_FOUND` if there is none.
    pub async fn schema(&self, topic: &TopicName, version: Option<SchemaVersion>) -> Result<SchemaInfo> {
        let mut versions = self.versions(topic, Read::Cached).await?;
        if version.is_none_or(|version| version >= versions.history.next()) {
            versions = self.versions(topic, Read::Fresh).await?;
        }
        let authority = &self.0.authority;
        match version.or(versions.history.latest()) {
            Some(version) if version < versions.history.next() => {
                Ok((*self.version(&versions, version).await?).clone())
            }
            // A message can outrun its schema, which must not then be said not to exist.
            Some(version) if !authority.is_reachable() => Err(Error::unavailable(format!(
                "this region has no version {version} of the schema of {topic} yet, and the global store is away"
            ))),
            Some(version) => Err(Error::new(
                ErrorCode::NOT_FOUND,
                format!("the schema of topic {topic} has no version {version}: list those that it has"),
            )),
            None => Err(no_schema(topic)),
        }
    }

    /// One page of the versions that are not deleted, oldest first. An empty one is the end.
    pub async fn list_schemas(
        &self,
        topic: &TopicName,
        after: Option<SchemaVersion>,
    ) -> Result<Vec<SchemaInfo>> {
        let versions = self.versions(topic, Read::Fresh).await?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        for version in versions.history.live().filter(|version| Some(*version) > after) {
            let info = self.version(&versions, version).await?;
            bytes += info.schema.bytes();
            page.push((*info).clone());
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }

    /// Like [`Catalog::producer_schema`], whatever `schema_auto_update` says. It creates a missing topic if
    /// policy allows.
    pub async fn upload_schema(&self, topic: &TopicName, schema: &Schema) -> Result<SchemaVersion> {
        let parsed = Parsed::new(schema)?;
        self.topic_or_create(topic).await?;
        self.register_schema(topic, schema, &parsed, Bringer::Operator).await
    }

    /// Fails as an upload would, and changes nothing. The answer is the version that the schema is already.
    pub async fn check_schema(&self, topic: &TopicName, schema: &Schema) -> Result<Option<SchemaVersion>> {
        let parsed = Parsed::new(schema)?;
        self.admit(&self.versions(topic, Read::Fresh).await?, &parsed, Bringer::Operator).await
    }

    /// Deletes every version, so that any schema may come next, and answers with the last. Their numbers are not
    /// used again, and [`Catalog::schema`] still finds them for the messages that name them.
    pub async fn delete_schemas(&self, topic: &TopicName) -> Result<SchemaVersion> {
        let (scope, last) = (Scope::Topic(topic.clone()), parking_lot::Mutex::new(0));
        let delete = |old: Option<&Definition>| {
            let mut definition = old.cloned().ok_or_else(|| scope.not_found())?;
            *last.lock() = definition.schemas.latest().ok_or_else(|| no_schema(topic))?;
            definition.schemas.delete_all();
            Ok(Some(definition))
        };
        self.change(&scope, delete).await?;
        Ok(last.into_inner())
    }

    async fn register_schema(
        &self,
        name: &TopicName,
        schema: &Schema,
        parsed: &Parsed,
        bringer: Bringer,
    ) -> Result<SchemaVersion> {
        let scope = Scope::Topic(name.clone());
        retry_conflicts(format!("the schema of {scope}"), || async {
            let versions = self.versions(name, Read::Fresh).await?;
            if let Some(known) = self.admit(&versions, parsed, bringer).await? {
                return Ok(Some(known));
            }
            if !self.0.authority.is_reachable() {
                let message = format!(
                    "topic {name} takes no new schema while the global store is away: use one that it has"
                );
                return Err(Error::unavailable(message));
            }
            let config = self.deciding(&scope).await?;
            let stored = config.get(&scope).await?.ok_or_else(|| scope.not_found())?;
            if stored.value.schemas != versions.history {
                return Ok(None);
            }
            let info = SchemaInfo {
                version: versions.history.next(),
                created: self.0.env.clock.now(),
                schema: schema.clone(),
            };
            let txn = config.append_schema(&scope, &stored, &info, parsed.fingerprint());
            if let Outcome::Committed(_) = txn.commit().await? {
                return self.take_in_change(&scope).await.map(|()| Some(info.version));
            }
            Ok(None)
        })
        .await
    }

    /// The version that a schema is already, or `None` if it may be the next.
    async fn admit(
        &self,
        versions: &Versions,
        parsed: &Parsed,
        bringer: Bringer,
    ) -> Result<Option<SchemaVersion>> {
        if let Some(known) = self.find_version(versions, parsed).await? {
            return Ok(Some(known));
        }
        let Topic {
            name, policies: EffectivePolicies { schema_compatibility, schema_auto_update, .. }, ..
        } = &versions.topic;
        if bringer == Bringer::Client && !schema_auto_update {
            return Err(incompatible(format!(
                "topic {name} has schema_auto_update off, and lacks this schema: upload it first"
            )));
        }
        if versions.history.next() >= VERSIONS_MAX {
            return Err(incompatible(format!(
                "topic {name} has had {VERSIONS_MAX} schemas, which is the most: use a new topic"
            )));
        }
        self.meets(versions, parsed, Demand::on_producer(*schema_compatibility)).await.map(|()| None)
    }

    async fn meets(&self, versions: &Versions, parsed: &Parsed, demand: Demand) -> Result<()> {
        let Topic { name, policies, .. } = &versions.topic;
        for version in demand.against(versions.history.live()) {
            let theirs = Parsed::new(&self.version(versions, version).await?.schema)?;
            demand.check(parsed, &theirs, version).map_err(|why| {
                incompatible(format!(
                    "topic {name} does not take this schema, as {why}: change it, or the topic's \
                     schema_compatibility, which is {}",
                    policies.schema_compatibility
                ))
            })?;
        }
        Ok(())
    }

    async fn find_version(&self, versions: &Versions, parsed: &Parsed) -> Result<Option<SchemaVersion>> {
        let fingerprint = Some(parsed.fingerprint());
        for version in
            versions.history.live().filter(|version| versions.history.fingerprint(*version) == fingerprint)
        {
            if Parsed::new(&self.version(versions, version).await?.schema)?.is_same(parsed) {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }

    /// A fresh read has what other regions registered, unless the global store is away.
    async fn versions(&self, name: &TopicName, read: Read) -> Result<Versions> {
        let (scope, authority) = (Scope::Topic(name.clone()), &self.0.authority);
        if read == Read::Fresh
            && authority.is_reachable()
            && let Err(error) = authority.reconcile(&scope).await
            && error.remedy() == Remedy::Retry
        {
            // The caller tries again, by when it is back or is known to be away.
            return Err(Error::unavailable(error.to_string()));
        }
        let lineage = self.lineage(&scope, read).await?;
        Ok(Versions { topic: self.compose(name, &lineage)?, history: lineage[2].schemas.clone() })
    }

    async fn version(&self, versions: &Versions, version: SchemaVersion) -> Result<Arc<SchemaInfo>> {
        let found = self.0.schemas.get(&self.0.local, versions.topic.id, &versions.history, version).await?;
        found.ok_or_else(|| Scope::Topic(versions.topic.name.clone()).not_found())
    }
}

fn incompatible(message: String) -> Error {
    Error::new(ErrorCode::INCOMPATIBLE_SCHEMA, message)
}

fn no_schema(topic: &TopicName) -> Error {
    Error::new(ErrorCode::NOT_FOUND, format!("topic {topic} has no schema: upload one, or produce with one"))
}
