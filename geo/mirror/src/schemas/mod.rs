//! Copies a schema registry into the namespace's: each subject's versions under their numbers and ids, which of them
//! are soft-deleted, and the compatibility levels.

mod endpoint;
mod import;

use std::collections::BTreeSet;

use geminga_catalog::registry::{REFERENCES_MAX, SUBJECTS_MAX, Subject, VERSIONS_MAX, WHOLE_REGISTRY};
use geminga_protocol::schema::Compatibility;
use geminga_protocol::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

pub(crate) use self::endpoint::Endpoint;
use self::import::SourceVersion;
use crate::findings::Findings;
use crate::source::Source;

const NAME_BYTES_MAX: usize = 512;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    compatibility_level: Option<String>,
}

/// All its subjects, with the soft-deleted ones.
pub(crate) async fn subjects(endpoint: &Endpoint) -> Result<Vec<String>> {
    let listed = endpoint.get::<Vec<String>>("/subjects?deleted=true").await?;
    let listed = listed.ok_or_else(|| Error::invalid("the registry has no /subjects: check its URL"))?;
    if listed.len() as u64 > SUBJECTS_MAX {
        return Err(Error::invalid(format!("the registry has over {SUBJECTS_MAX} subjects")));
    }
    Ok(listed)
}

/// Gives the count of the versions that are here. Unless it `compares_all`, one that is here already is fetched again
/// only if it is its subject's last.
pub(crate) async fn copy(
    source: &Source,
    endpoint: &Endpoint,
    compares_all: bool,
) -> Result<(u64, Findings)> {
    let mut findings = Findings::default();
    let mut count = 0;
    for name in subjects(endpoint).await? {
        match copy_subject(source, endpoint, &name, compares_all).await {
            Ok(versions) => count += versions,
            Err(error) if error.remedy() == geminga_protocol::Remedy::Retry => return Err(error),
            Err(error) => findings.fail(format_args!("subject {name:.200}"), &error),
        }
    }
    let level = compatibility(endpoint, "/config").await?;
    import::settle(source, WHOLE_REGISTRY, &[], level).await?;
    Ok((count, findings))
}

async fn copy_subject(source: &Source, endpoint: &Endpoint, name: &str, compares_all: bool) -> Result<u64> {
    let path = format!("/subjects/{}/versions", encoded(name)?);
    let all: Option<BTreeSet<u32>> = endpoint.get(&format!("{path}?deleted=true")).await?;
    if all.is_none() && subjects(endpoint).await?.iter().any(|listed| listed == name) {
        return Err(Error::invalid(
            "it is listed and its versions are not found: check any proxy before the registry",
        ));
    }
    let all = all.unwrap_or_default();
    // It is asked second, so that a version which is registered in between is not taken for a deleted one.
    let live: BTreeSet<u32> = endpoint.get(&path).await?.unwrap_or_default();
    if all.len() > VERSIONS_MAX {
        return Err(Error::invalid(format!("it has over {VERSIONS_MAX} versions")));
    }
    let here = subject_here(source, name).await?;
    for number in &all {
        if compares_all || here.version(*number).is_none() || all.last() == Some(number) {
            copy_version(source, endpoint, name, *number).await?;
        }
    }
    if let Some(number) = live.iter().find(|number| here.version(**number).is_some_and(|it| it.deleted)) {
        return Err(Error::invalid(format!(
            "version {number} is deleted here and not there: delete it for good here"
        )));
    }
    let level = compatibility(endpoint, &format!("/config/{}", encoded(name)?)).await?;
    import::settle(source, name, &Vec::from_iter(all.difference(&live).copied()), level).await?;
    Ok(all.len() as u64)
}

/// Copies a version after all that it refers to.
async fn copy_version(source: &Source, endpoint: &Endpoint, name: &str, number: u32) -> Result<()> {
    let mut due = vec![fetch(endpoint, name, number).await?];
    let mut fetched = 1;
    'next: while let Some(version) = due.last() {
        for reference in &version.references {
            if subject_here(source, &reference.subject).await?.version(reference.version).is_none() {
                if fetched > REFERENCES_MAX {
                    return Err(Error::invalid(format!(
                        "version {number} refers to over {REFERENCES_MAX} schemas"
                    )));
                }
                fetched += 1;
                let referenced = fetch(endpoint, &reference.subject, reference.version).await?;
                due.push(referenced);
                continue 'next;
            }
        }
        import::add(source, version).await?;
        due.pop();
    }
    Ok(())
}

async fn fetch(endpoint: &Endpoint, name: &str, number: u32) -> Result<SourceVersion> {
    let found = endpoint.get(&format!("/subjects/{}/versions/{number}?deleted=true", encoded(name)?)).await?;
    let found =
        found.ok_or_else(|| Error::invalid(format!("the registry has no version {number} of {name}")))?;
    Ok(SourceVersion { subject: name.into(), number, ..found })
}

async fn compatibility(endpoint: &Endpoint, path: &str) -> Result<Option<Compatibility>> {
    let level = endpoint.get::<Config>(path).await?.and_then(|config| config.compatibility_level);
    let parse = |level: String| match level.as_str() {
        "NONE" => Ok(Compatibility::Always),
        _ => serde_json::from_value(level.to_lowercase().replace('_', "-").into())
            .map_err(|_| Error::invalid(format!("the compatibility level {level:.60} is unknown"))),
    };
    level.map(parse).transpose()
}

async fn subject_here(source: &Source, name: &str) -> Result<Subject> {
    source.broker.catalog().registry(&source.namespace).await?.subject(name).await
}

fn encoded(name: &str) -> Result<String> {
    if !(1..=NAME_BYTES_MAX).contains(&name.len())
        || name.contains(char::is_control)
        || name == WHOLE_REGISTRY
    {
        return Err(Error::invalid(format!("{name:.60?} cannot be a subject's name here")));
    }
    Ok(utf8_percent_encode(name, NON_ALPHANUMERIC).to_string())
}
