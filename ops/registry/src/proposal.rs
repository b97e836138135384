//! A schema that a request brings: checked, linked with its references, and in the spelling that the registry keeps.

use std::collections::BTreeSet;
use std::sync::Arc;

use geminga_catalog::registry::{Guid, REFERENCES_MAX, Reference, Registry, Schema};
use geminga_protocol::registry::{Format, SchemaId, Sources};
use geminga_protocol::schema::SCHEMA_BYTES_MAX;
use geminga_schema::registry::Linked;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::backend::Backend;
use crate::reply::{Answer, Code};
use crate::request::{NAME_BYTES_MAX, Request, Which, subject_name};
use crate::settings::InForce;

/// The body of a registration, a look-up or a test.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Given {
    schema: Option<String>,
    schema_type: Option<String>,
    references: Option<Vec<GivenReference>>,
    id: Option<i32>,
    version: Option<i32>,
    metadata: Option<Box<RawValue>>,
    rule_set: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct GivenReference {
    name: String,
    subject: String,
    version: i32,
}

impl Given {
    /// Clients send 0 or -1 for none.
    pub fn id(&self) -> Option<SchemaId> {
        self.id.filter(|id| *id > 0).map(i32::unsigned_abs)
    }
}

pub(crate) struct Proposal {
    pub schema: Schema,
    pub guid: Guid,
    pub linked: Arc<Linked>,
    /// The id and the version that it asks for.
    pub id: Option<SchemaId>,
    pub number: Option<u32>,
}

impl Proposal {
    pub async fn of(
        backend: &Backend,
        request: &Request,
        registry: &Registry,
        settings: &InForce,
    ) -> Answer<Self> {
        let given: Given = request.json()?;
        let (id, number) = (given.id(), given.version.filter(|number| *number > 0).map(i32::unsigned_abs));
        // A rule may be what encrypts a field, so it is never dropped in silence.
        for (field, value) in [("metadata", &given.metadata), ("ruleSet", &given.rule_set)] {
            if value
                .as_ref()
                .is_some_and(|value| value.get().len() > NAME_BYTES_MAX || !is_unset_text(value.get()))
            {
                return Err(
                    Code::InvalidSchema.because(format!("Geminga has no data contracts: leave {field} out"))
                );
            }
        }
        let format = match given.schema_type.as_deref().unwrap_or_default() {
            "" => Format::Avro,
            name => serde_json::from_value(name.into()).map_err(|_| {
                Code::InvalidSchema
                    .because(format!("schemaType is AVRO, JSON or PROTOBUF, and not {name:.60}"))
            })?,
        };
        let text = given.schema.filter(|text| !text.trim().is_empty());
        let text = text.ok_or_else(|| Code::InvalidSchema.because("the schema is empty"))?;
        check_size(&text)?;
        let normalize = request.flag("normalize") || settings.normalize;
        let mut references = resolve(registry, format, given.references.unwrap_or_default()).await?;
        // In Avro one may use the types of those before it.
        if normalize && format != Format::Avro {
            references.sort();
        }
        let schema = Schema { format, text, references };
        let sources = registry.sources(&schema).await?;
        let respelt =
            backend.work(move || Ok(Sources { text: Linked::canonical(&sources, normalize)?, ..sources }));
        let sources = respelt.await?;
        check_size(&sources.text)?;
        let schema = Schema { text: sources.text.clone(), ..schema };
        let linked = Arc::new(backend.work(move || Linked::new(&sources)).await?);
        Ok(Self { guid: schema.guid(), schema, linked, id, number })
    }
}

async fn resolve(registry: &Registry, format: Format, given: Vec<GivenReference>) -> Answer<Vec<Reference>> {
    if given.len() > REFERENCES_MAX {
        return Err(Code::SchemaTooLarge.because(format!("a schema has at most {REFERENCES_MAX} references")));
    }
    let (mut references, mut names) = (Vec::new(), BTreeSet::new());
    for GivenReference { name, subject, version } in given {
        let invalid = |why: &str| Code::InvalidSchema.because(format!("the reference {name:.200} {why}"));
        if !(1..=NAME_BYTES_MAX).contains(&name.len())
            || name.contains(char::is_control)
            || !names.insert(name.clone())
        {
            return Err(invalid(&format!(
                "must have a name of its own, of 1 to {NAME_BYTES_MAX} printable bytes"
            )));
        }
        let (subject, which) = (subject_name(&subject)?, Which::parse(&version.to_string())?);
        let stored = registry.subject(subject).await?;
        let found = which.among(&stored, which != Which::Latest);
        let found = found
            .ok_or_else(|| invalid(&format!("names version {version} of {subject}, which does not exist")))?;
        if registry.schema(found.guid).await?.format != format {
            return Err(invalid(&format!("is not {format}")));
        }
        references.push(Reference { name, subject: subject.into(), version: found.number, guid: found.guid });
    }
    Ok(references)
}

fn check_size(text: &str) -> Answer<()> {
    if text.len() > SCHEMA_BYTES_MAX {
        let message = format!("a schema is at most {SCHEMA_BYTES_MAX} bytes, and this has {}", text.len());
        return Err(Code::SchemaTooLarge.because(message));
    }
    Ok(())
}

fn is_unset_text(json: &str) -> bool {
    serde_json::from_str(json).is_ok_and(|value| is_unset(&value))
}

/// Whether a value is how a client says that it has none.
pub(crate) fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
        _ => false,
    }
}
