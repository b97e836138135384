//! The routes that only read.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use geminga_catalog::registry::{Guid, Registry, Subject, Version};
use geminga_protocol::registry::Format;
use geminga_protocol::{Error, ErrorCode};
use geminga_schema::registry::Linked;
use serde_json::{Value, json};

use crate::backend::Backend;
use crate::reply::{Answer, Code, Refusal, as_it_is, no_subject, ok};
use crate::request::{Request, Which, subject_name};

const ALL: usize = usize::MAX;
/// How many schemas are listed if the request gives no limit, as in Confluent's.
const SCHEMAS_USUALLY: usize = 1000;
/// The most text in one list of schemas.
const LISTED_BYTES_MAX: usize = 16 << 20;

/// The subjects that have a version and whose names start with `prefix`, in order.
pub(crate) async fn all_subjects(registry: &Registry, prefix: &str) -> Answer<Vec<(String, Subject)>> {
    let (start, mut subjects) = (registry.subjects_prefix() + prefix, Vec::new());
    let mut pages = registry.subjects(&start);
    while let Some(page) = pages.try_next().await? {
        let listed = page.items.into_iter().filter(|(_, stored)| !stored.value.versions().is_empty());
        subjects.extend(listed.map(|(rest, stored)| (format!("{prefix}{rest}"), stored.value)));
    }
    Ok(subjects)
}

/// Tools ask for every context, or for the default one. There is only that.
fn prefix_of(request: &Request) -> &str {
    let prefix = request.parameter("subjectprefix").unwrap_or_default();
    [":*:", ":.:"].iter().find_map(|context| prefix.strip_prefix(context)).unwrap_or(prefix)
}

pub(crate) async fn subjects(backend: &Backend, request: &Request) -> Answer {
    let subjects = all_subjects(&backend.registry(request).await?, prefix_of(request)).await?;
    let wanted = subjects.iter().filter(|(_, subject)| request.wants(subject.live().next().is_none()));
    ok(request.page(wanted.map(|(name, _)| name), ALL)?)
}

pub(crate) async fn versions(backend: &Backend, request: &Request, name: &str) -> Answer {
    let name = subject_name(name)?;
    let subject = backend.registry(request).await?.subject(name).await?;
    let wanted = subject.versions().iter().filter(|version| request.wants(version.deleted));
    let numbers: Vec<_> = wanted.map(|version| version.number).collect();
    if numbers.is_empty() && subject.live().next().is_none() {
        return Err(no_subject(name));
    }
    ok(request.page(numbers, ALL)?)
}

pub(crate) async fn version(
    backend: &Backend,
    request: &Request,
    (name, number): (&str, &str),
    rest: &[&str],
) -> Answer {
    let (name, which, registry) =
        (subject_name(name)?, Which::parse(number)?, &backend.registry(request).await?);
    let subject = registry.subject(name).await?;
    let version = which.of(name, &subject, request.flag("deleted") || rest == ["referencedby"])?;
    match rest {
        [] => ok(describe_version(backend, request, registry, name, version).await?),
        ["schema"] => text_alone(describe(backend, request, registry, version.guid).await?),
        ["referencedby"] => {
            let referrers = registry.referrers(name, version).await?;
            let ids: BTreeSet<_> =
                referrers.iter().filter(|(_, it)| !it.deleted).map(|(_, it)| it.id).collect();
            ok(request.page(ids, ALL)?)
        }
        _ => Err(request.lacking()),
    }
}

pub(crate) async fn schemas(backend: &Backend, request: &Request) -> Answer {
    // Each schema would have to be linked for it.
    if request.parameter("format").is_some() {
        return Err(Code::Malformed.because("a list of schemas takes no format: fetch each by its id"));
    }
    let registry = &backend.registry(request).await?;
    let (subjects, mut wanted) = (all_subjects(registry, prefix_of(request)).await?, Vec::new());
    let each = if request.flag("latestonly") { 1 } else { ALL };
    for (name, subject) in &subjects {
        let versions: Vec<_> =
            subject.versions().iter().filter(|version| request.wants(version.deleted)).collect();
        wanted.extend(versions[versions.len().saturating_sub(each)..].iter().map(|version| (name, *version)));
    }
    let (mut listed, mut bytes) = (Vec::new(), 0);
    for (name, version) in request.page(wanted, SCHEMAS_USUALLY)? {
        let described = describe_version(backend, request, registry, name, version).await?.to_string();
        bytes += described.len();
        if bytes > LISTED_BYTES_MAX {
            let message =
                format!("the list is over {LISTED_BYTES_MAX} bytes: ask for parts with offset and limit");
            return Err(Code::TooMuch.because(message));
        }
        listed.push(described);
    }
    Ok(as_it_is(format!("[{}]", listed.join(","))))
}

pub(crate) async fn by_id(backend: &Backend, request: &Request, id: &str, rest: &[&str]) -> Answer {
    let missing = || Code::NoSchema.because(format!("Schema {id:.60} not found"));
    let id = id.parse().map_err(|_| missing())?;
    if let [list @ ("subjects" | "versions")] = rest {
        let mut versions = backend.registry(request).await?.versions_with(id).await?;
        if versions.is_empty() {
            return Err(missing());
        }
        versions.retain(|(_, version)| request.wants(version.deleted));
        if *list == "subjects" {
            return ok(request.page(versions.iter().map(|(name, _)| name).collect::<BTreeSet<_>>(), ALL)?);
        }
        return ok(request
            .page(versions.iter().map(|(name, it)| json!({"subject": name, "version": it.number})), ALL)?);
    }
    let subject = request.parameter("subject").and_then(|name| subject_name(name).ok());
    let (registry, guid) =
        backend.catalog.registry_schema(&request.namespace, id, subject).await.map_err(no_schema)?;
    match rest {
        [] => ok(describe(backend, request, &registry, guid).await?),
        ["schema"] => text_alone(describe(backend, request, &registry, guid).await?),
        _ => Err(request.lacking()),
    }
}

pub(crate) async fn by_guid(backend: &Backend, request: &Request, guid: &str) -> Answer {
    let guid = guid.parse().map_err(|error| Code::NoSchema.because(error))?;
    let (registry, id) = backend.catalog.registry_id(&request.namespace, guid).await.map_err(no_schema)?;
    let mut described = describe(backend, request, &registry, guid).await?;
    described["id"] = id.into();
    ok(described)
}

pub(crate) async fn describe_version(
    backend: &Backend,
    request: &Request,
    registry: &Registry,
    name: &str,
    version: &Version,
) -> Answer<Value> {
    let mut described = describe(backend, request, registry, version.guid).await?;
    described["subject"] = name.into();
    described["version"] = version.number.into();
    described["id"] = version.id.into();
    if version.deleted {
        described["deleted"] = true.into();
    }
    Ok(described)
}

/// Avro's type and an empty list of references are left out, as the oldest clients expect.
async fn describe(backend: &Backend, request: &Request, registry: &Registry, guid: Guid) -> Answer<Value> {
    let schema = registry.schema(guid).await.map_err(no_schema)?;
    let text = match (request.parameter("format"), schema.format) {
        (Some("serialized"), Format::Protobuf) => {
            let sources = registry.sources(&schema).await?;
            backend.work(move || Ok(Linked::new(&sources)?.descriptor())).await?
        }
        (Some("resolved"), Format::Avro) if !schema.references.is_empty() => {
            return Err(
                Code::Malformed.because("Geminga has no format resolved: fetch each of the references")
            );
        }
        _ => None,
    };
    let mut described = json!({"guid": guid, "schema": text.unwrap_or(schema.text)});
    if schema.format != Format::Avro {
        described["schemaType"] = json!(schema.format);
    }
    if !schema.references.is_empty() {
        let mut references = Vec::new();
        for reference in &schema.references {
            let version = registry.present_number(reference).await?;
            references
                .push(json!({"name": reference.name, "subject": reference.subject, "version": version}));
        }
        described["references"] = references.into();
    }
    Ok(described)
}

fn text_alone(described: Value) -> Answer {
    Ok(as_it_is(described["schema"].as_str().unwrap_or_default().into()))
}

fn no_schema(error: Error) -> Refusal {
    if error.code() == ErrorCode::NOT_FOUND { Code::NoSchema.because(error) } else { error.into() }
}
