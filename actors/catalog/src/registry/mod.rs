//! Each namespace's schema registry, as Confluent's clients know it: subjects, their versions, and schemas with ids.
//!
//! It is decided by the authority and copied to every region, as other configuration is. A store has a schema by the
//! time that a subject there lists it.
//!
//! An id is made from the schema's hash and not from a counter. So a store that is restored cannot give an id to a
//! second schema, and gives a schema that is registered again the id that it had.

mod carry;
mod erase;
mod ids;
mod store;
mod subject;
mod writer;

use geminga_protocol::registry::{SchemaId, SchemaIds, Sources};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicName};
use parking_lot::Mutex;

pub(crate) use self::erase::note_end;
pub use self::store::{REFERENCES_MAX, Registry, SOURCES_BYTES_MAX};
pub use self::subject::{Stamp, VERSIONS_MAX};
pub use self::writer::Writer;
use crate::catalog::Read;
pub use crate::format::registry::{Guid, Mode, Reference, Schema, Subject, Totals, Use, Version};
use crate::{Catalog, Scope};

/// The subject that holds the settings of the whole registry. Confluent reserves this name too.
pub const WHOLE_REGISTRY: &str = "__GLOBAL";

/// The most subjects in one registry.
pub const SUBJECTS_MAX: u64 = 20_000;
/// The most versions of them all.
pub const VERSIONS_IN_ALL_MAX: u64 = 50_000;
/// The most text of their schemas.
pub const BYTES_MAX: u64 = 128 << 20;

/// The ids of the registry that was last asked for them. A listing of flights asks once for each topic.
#[derive(Default)]
pub(crate) struct IdCache(Mutex<Option<(State, Vec<SchemaId>)>>);

/// A registry's place, and the digest of its subjects.
type State = (String, u64);

impl IdCache {
    async fn of(&self, registry: &Registry) -> Result<Vec<SchemaId>> {
        let state = (registry.place.clone(), registry.totals.digest);
        if let Some((_, ids)) = self.0.lock().as_ref().filter(|(known, _)| *known == state) {
            return Ok(ids.clone());
        }
        let ids = registry.ids().await?;
        *self.0.lock() = Some((state, ids.clone()));
        Ok(ids)
    }
}

impl Catalog {
    /// The region's copy of a registry, with what other regions have registered unless the global store is away.
    pub async fn registry(&self, namespace: &NamespaceName) -> Result<Registry> {
        Ok(self.caught_up_registry(namespace).await?.0)
    }

    /// The schema with an id. `subject` says which is meant if the id has two.
    ///
    /// A message can outrun its schema, so while the global store is away an unknown one is `UNAVAILABLE`.
    pub async fn registry_schema(
        &self,
        namespace: &NamespaceName,
        id: SchemaId,
        subject: Option<&str>,
    ) -> Result<(Registry, Guid)> {
        let find = |registry: Registry| async move {
            Ok(registry.guid_of(id, subject).await?.map(|it| (registry, it)))
        };
        self.find_in_registry(namespace, &format!("id {id}"), find).await
    }

    /// Likewise for the id of the schema with a GUID.
    pub async fn registry_id(&self, namespace: &NamespaceName, guid: Guid) -> Result<(Registry, SchemaId)> {
        let find =
            |registry: Registry| async move { Ok(registry.id_of(guid).await?.map(|it| (registry, it))) };
        self.find_in_registry(namespace, &format!("GUID {guid}"), find).await
    }

    /// The ids that a topic's values can name.
    pub async fn registry_ids(&self, topic: &TopicName) -> Result<SchemaIds> {
        let registry = self.registry(&topic.namespace()).await?;
        let of_topic = registry.subject(&subject_of(topic)).await?.live().map(|version| version.id).collect();
        Ok(SchemaIds { all: self.0.registry_ids.of(&registry).await?, of_topic })
    }

    /// The schema that a topic's value names, with all that it refers to.
    pub async fn registry_sources(&self, topic: &TopicName, id: SchemaId) -> Result<Sources> {
        let (registry, guid) = self.registry_schema(&topic.namespace(), id, Some(&subject_of(topic))).await?;
        registry.sources(&registry.schema(guid).await?).await
    }

    /// The copy of a registry in which changes are decided. [`Catalog::take_in_subject`] must follow a change.
    pub async fn registry_writer(&self, namespace: &NamespaceName) -> Result<Writer> {
        let (scope, authority) = (Scope::Namespace(namespace.clone()), &self.0.authority);
        if !authority.is_reachable() {
            return Err(Error::unavailable(format!(
                "the schema registry of {namespace} cannot change while the global store is away: the schemas that it \
                 has can be used"
            )));
        }
        let config = self.deciding(&scope).await?;
        // A global store that was restored must have this region's versions again before it numbers another.
        authority.reconcile_registry(namespace, None).await?;
        config.registry(namespace).await?.map(Writer::new).ok_or_else(|| scope.not_found())
    }

    /// Makes a subject's change that was just committed visible in this region.
    pub async fn take_in_subject(&self, namespace: &NamespaceName, subject: &str) -> Result<()> {
        self.0.authority.reconcile_registry(namespace, Some(subject)).await.map_err(|error| {
            let message =
                format!("subject {subject} was changed, but this region has yet to take that in: {error}");
            Error::new(ErrorCode::OUTCOME_UNKNOWN, message)
        })
    }

    /// What marks a change to a subject that is made now.
    pub fn registry_stamp(&self) -> Stamp {
        Stamp { time: self.0.env.clock.now(), random: self.0.env.rng.u64() }
    }

    async fn local_registry(&self, namespace: &NamespaceName) -> Result<Registry> {
        let scope = Scope::Namespace(namespace.clone());
        self.lineage(&scope, Read::Cached).await?;
        self.0.local.registry(namespace).await?.ok_or_else(|| scope.not_found())
    }

    /// Also says whether it could be brought up to date.
    async fn caught_up_registry(&self, namespace: &NamespaceName) -> Result<(Registry, bool)> {
        let authority = &self.0.authority;
        let is_current =
            authority.is_reachable() && authority.reconcile_registry(namespace, None).await.is_ok();
        Ok((self.local_registry(namespace).await?, is_current))
    }

    async fn find_in_registry<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        namespace: &NamespaceName,
        what: &str,
        find: impl Fn(Registry) -> F,
    ) -> Result<T> {
        if let Some(found) = find(self.local_registry(namespace).await?).await? {
            return Ok(found);
        }
        let (registry, is_current) = self.caught_up_registry(namespace).await?;
        find(registry).await?.ok_or_else(|| {
            if is_current {
                Error::new(
                    ErrorCode::NOT_FOUND,
                    format!("the registry of {namespace} has no schema with the {what}"),
                )
            } else {
                Error::unavailable(format!(
                    "this region has no schema with the {what} yet, and the global store is away"
                ))
            }
        })
    }
}

/// Where Confluent's serializers register a topic's values, unless they are told otherwise.
fn subject_of(topic: &TopicName) -> String {
    format!("{}-value", topic.local_name())
}
