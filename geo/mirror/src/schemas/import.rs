//! Writes what an outside registry has into the namespace's. It never changes what a number or an id stands for.

use geminga_catalog::registry::{BYTES_MAX, SUBJECTS_MAX, VERSIONS_IN_ALL_MAX, VERSIONS_MAX};
use geminga_catalog::registry::{REFERENCES_MAX, Reference, Registry, Schema, Subject};
use geminga_metadata::retry_conflicts;
use geminga_protocol::registry::{Format, SchemaId, Sources};
use geminga_protocol::schema::{Compatibility, SCHEMA_BYTES_MAX};
use geminga_protocol::{Error, Result};
use geminga_schema::registry::Linked;
use serde::Deserialize;
use serde_json::Value;

use crate::source::Source;

/// One version, as Confluent's API gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SourceVersion {
    #[serde(skip)]
    pub subject: String,
    #[serde(skip)]
    pub number: u32,
    pub id: SchemaId,
    pub schema: String,
    #[serde(default)]
    pub schema_type: Format,
    #[serde(default)]
    pub references: Vec<SourceReference>,
    #[serde(default)]
    pub rule_set: Value,
}

#[derive(Deserialize)]
pub(super) struct SourceReference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

/// Adds a version whose references are here, unless it is here already.
pub(super) async fn add(source: &Source, version: &SourceVersion) -> Result<()> {
    let SourceVersion { subject: name, number, id, .. } = version;
    let catalog = source.broker.catalog();
    let local = catalog.registry(&source.namespace).await?;
    let schema = &schema_of(&local, version).await?;
    let guid = schema.guid();
    let has_it = |subject: &Subject| match subject.version(*number) {
        Some(here) if (here.id, here.guid) != (*id, guid) => Err(Error::invalid(format!(
            "version {number} of {name} has another schema or id here: delete it for good here"
        ))),
        here => Ok(here.is_some()),
    };
    if has_it(&local.subject(name).await?)? {
        return Ok(());
    }
    let attempt = || async {
        let mut writer = catalog.registry_writer(&source.namespace).await?;
        let old = writer.registry().subject(name).await?;
        if has_it(&old)? {
            return Ok(Some(()));
        }
        if writer.registry().meanings(*id).await?.iter().any(|meaning| *meaning != guid) {
            return Err(Error::invalid(format!(
                "the id {id} stands for another schema here: delete that for good"
            )));
        }
        let totals = writer.registry().totals();
        if old.versions().len() >= VERSIONS_MAX
            || totals.versions >= VERSIONS_IN_ALL_MAX
            || totals.bytes + schema.text.len() as u64 > BYTES_MAX
            || (totals.subjects >= SUBJECTS_MAX && !old.is_in_use())
        {
            return Err(Error::invalid("the registry here is full: delete some of its schemas for good"));
        }
        let mut new = old.clone();
        new.add(*number, *id, guid, catalog.registry_stamp());
        let is_written =
            writer.put_schema(guid, schema).await? && writer.put_subject(name, &old, &new).await?;
        Ok(is_written.then_some(()))
    };
    retry_conflicts("the schema registry", attempt).await?;
    catalog.take_in_subject(&source.namespace, name).await
}

/// Soft-deletes some versions of a subject, and sets its compatibility level.
pub(super) async fn settle(
    source: &Source,
    name: &str,
    deleted: &[u32],
    level: Option<Compatibility>,
) -> Result<()> {
    let catalog = source.broker.catalog();
    let settled = |old: &Subject| {
        let mut new = old.clone();
        new.delete(deleted);
        new.configure(level, old.normalize(), catalog.registry_stamp());
        new
    };
    let here = catalog.registry(&source.namespace).await?.subject(name).await?;
    if settled(&here) == here {
        return Ok(());
    }
    let attempt = || async {
        let mut writer = catalog.registry_writer(&source.namespace).await?;
        let old = writer.registry().subject(name).await?;
        Ok(writer.put_subject(name, &old, &settled(&old)).await?.then_some(()))
    };
    retry_conflicts("the schema registry", attempt).await?;
    catalog.take_in_subject(&source.namespace, name).await
}

/// The schema in the spelling that the registry keeps, so that a serializer which registers it again gets the same id.
async fn schema_of(registry: &Registry, version: &SourceVersion) -> Result<Schema> {
    let refuse =
        |why: &str| Error::invalid(format!("version {} of {} {why}", version.number, version.subject));
    // A rule may be what encrypts a field, so it is never dropped in silence.
    let mut rules = version.rule_set.as_object().into_iter().flat_map(|set| set.values());
    if rules.any(|list| list.as_array().is_some_and(|list| !list.is_empty())) {
        return Err(refuse("has a rule set, and Geminga has no data contracts"));
    }
    let is_in_range = |number: u32| (1..=i32::MAX as u32).contains(&number);
    if !is_in_range(version.number) || !is_in_range(version.id) {
        return Err(refuse("has a number or an id that is out of range"));
    }
    if version.schema.len() > SCHEMA_BYTES_MAX || version.references.len() > REFERENCES_MAX {
        return Err(refuse("is too large, or has too many references"));
    }
    let mut references = Vec::new();
    for SourceReference { name, subject, version: number } in &version.references {
        let guid = registry.subject(subject).await?.version(*number).map(|found| found.guid);
        let guid = guid.ok_or_else(|| refuse("refers to a version that is not here"))?;
        references.push(Reference { name: name.clone(), subject: subject.clone(), version: *number, guid });
    }
    let schema = Schema { format: version.schema_type, text: version.schema.clone(), references };
    let sources = registry.sources(&schema).await?;
    let respell = move || {
        let sources = Sources { text: Linked::canonical(&sources, false)?, ..sources };
        Linked::new(&sources).map(|_| sources.text)
    };
    let respelt = tokio::task::spawn_blocking(respell).await.map_err(|_| refuse("cannot be read"))?;
    let text = respelt.map_err(|error| refuse(&format!("is not valid here: {error}")))?;
    if text.len() > SCHEMA_BYTES_MAX {
        return Err(refuse("is too large"));
    }
    Ok(Schema { text, ..schema })
}
