//! Namespaces that mirror an outside Kafka. Only the mirror makes and grows their topics.

use geminga_protocol::policy::{Policies, PolicyChange};
use geminga_protocol::{Error, ErrorCode, NamespaceName, Result, TopicName};

use crate::admin::grow;
use crate::catalog::Read;
use crate::{Catalog, Definition, Scope, Topic};

impl Catalog {
    /// The address of the Kafka that a namespace mirrors, if it does. It is served from the cache.
    pub async fn mirror_of(&self, name: &NamespaceName) -> Result<Option<String>> {
        Ok(self.lineage(&Scope::Namespace(name.clone()), Read::Cached).await?[1].policies.mirror_of.clone())
    }

    /// Makes a namespace a mirror, or with `None` an ordinary one.
    pub async fn set_mirror_of(&self, name: &NamespaceName, source: Option<&str>) -> Result<()> {
        let scope = Scope::Namespace(name.clone());
        let set = |old: Option<&Definition>| {
            let mut definition = old.cloned().ok_or_else(|| scope.not_found())?;
            definition.policies.mirror_of = source.map(String::from);
            Ok(Some(definition))
        };
        self.change(&scope, set).await
    }

    /// A topic if it exists, and the id of the outside topic that it copies. It is served from the cache.
    pub async fn mirrored_topic(&self, name: &TopicName) -> Result<Option<(Topic, Option<String>)>> {
        let lineage = self.local_lineage(&Scope::Topic(name.clone()), Read::Cached).await?;
        let Some(definition) = lineage.get(2) else { return Ok(None) };
        Ok(Some((self.compose(name, &lineage)?, definition.mirrored_from.clone())))
    }

    /// Creates or updates the copy of the outside topic with this id. It has at least `partitions` afterwards.
    pub async fn put_mirrored_topic(
        &self,
        name: &TopicName,
        source_id: &str,
        partitions: u32,
        change: &PolicyChange,
    ) -> Result<()> {
        let scope = Scope::Topic(name.clone());
        let put = |old: Option<&Definition>| {
            let mut definition = match old {
                Some(old) if old.mirrored_from.as_deref() == Some(source_id) => old.clone(),
                Some(_) => return Err(scope.already_exists()),
                None => Definition {
                    mirrored_from: Some(source_id.into()),
                    ..self.new_topic(None, Policies::default())
                },
            };
            definition.policies.apply(change)?;
            let is_more = definition.topic.is_some_and(|shape| shape.partitions < partitions);
            grow(&mut definition, is_more.then_some(partitions));
            Ok(Some(definition))
        };
        self.change(&scope, put).await
    }

    pub(crate) async fn check_may_grow(&self, name: &TopicName, partitions: Option<u32>) -> Result<()> {
        let Some(partitions) = partitions else { return Ok(()) };
        match self.mirrored_topic(name).await? {
            Some((topic, _)) if topic.partitions < partitions => {
                refuse(&name.namespace(), &topic.policies.mirror_of, "gets its partitions only from there")
            }
            _ => Ok(()),
        }
    }
}

/// Fails unless `source` is empty. `what` says what a mirror does not do.
pub(crate) fn refuse(namespace: &NamespaceName, source: &str, what: &str) -> Result<()> {
    if source.is_empty() {
        return Ok(());
    }
    let message = format!(
        "namespace {namespace} mirrors the Kafka at {source}, and {what} until `geminga mirror cut-over {namespace}`"
    );
    Err(Error::new(ErrorCode::BUSY, message))
}

/// Fails if a request sets or unsets the policy that only a mirror may.
pub(crate) fn check_left_alone(set: &Policies, unset: &[String]) -> Result<()> {
    if set.mirror_of.is_some() || unset.iter().any(|name| name == "mirror_of") {
        return Err(Error::invalid("mirror_of cannot be changed as a policy: use `geminga mirror`"));
    }
    Ok(())
}
