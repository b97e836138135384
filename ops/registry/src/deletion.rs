//! Deleting versions and subjects: softly, which keeps their ids readable, and then for good.

use geminga_catalog::registry::Version;

use crate::backend::{Backend, Draft};
use crate::reply::{Answer, Code, no_subject, ok};
use crate::request::{Request, Which, subject_name};
use crate::settings::InForce;

pub(crate) async fn version(backend: &Backend, request: &Request, name: &str, number: &str) -> Answer {
    let (name, which, is_permanent) = (subject_name(name)?, Which::parse(number)?, request.flag("permanent"));
    let decide = |mut draft: Draft| async move {
        let version = which.of(name, &draft.subject, is_permanent || which != Which::Latest)?.clone();
        let it = format!("Subject '{name}' Version {}", version.number);
        if version.deleted && !is_permanent {
            return Err(Code::VersionSoftDeleted.because(format!("{it} was soft deleted. {AGAIN}")));
        }
        if !version.deleted && is_permanent {
            return Err(Code::VersionNotSoftDeleted.because(format!("{it} {NOT_YET}")));
        }
        remove(&mut draft, name, std::slice::from_ref(&version), is_permanent).await?;
        draft.decided(version.number)
    };
    ok(backend.change(request, name, decide).await?)
}

pub(crate) async fn subject(backend: &Backend, request: &Request, name: &str) -> Answer {
    let (name, is_permanent) = (subject_name(name)?, request.flag("permanent"));
    let decide = |mut draft: Draft| async move {
        let (all, live) = (draft.subject.versions().to_vec(), Vec::from_iter(draft.subject.live().cloned()));
        let doomed = match (is_permanent, live.is_empty()) {
            _ if all.is_empty() => return Err(no_subject(name)),
            (false, true) => {
                return Err(
                    Code::SubjectSoftDeleted.because(format!("Subject '{name}' was soft deleted. {AGAIN}"))
                );
            }
            (true, false) => {
                return Err(Code::SubjectNotSoftDeleted.because(format!("Subject '{name}' {NOT_YET}")));
            }
            (false, false) => live,
            (true, true) => all,
        };
        let numbers = remove(&mut draft, name, &doomed, is_permanent).await?;
        draft.decided(numbers)
    };
    ok(backend.change(request, name, decide).await?)
}

const AGAIN: &str = "Set permanent=true to delete permanently";
const NOT_YET: &str = "was not deleted first before being permanently deleted";

/// Gives their numbers. A subject's settings go with its last version.
async fn remove(draft: &mut Draft, name: &str, doomed: &[Version], is_permanent: bool) -> Answer<Vec<u32>> {
    InForce::of(&draft.registry, &draft.subject).await?.check_writable(name)?;
    let numbers: Vec<_> = doomed.iter().map(|version| version.number).collect();
    for version in doomed {
        // A soft-deleted schema still reads stored values, and needs its references for that.
        let stays = |(subject, referrer): &(String, Version)| {
            (is_permanent || !referrer.deleted) && (subject != name || !numbers.contains(&referrer.number))
        };
        if let Some((subject, referrer)) =
            draft.registry.referrers(name, version).await?.into_iter().find(stays)
        {
            return Err(Code::Referenced.because(format!(
                "One or more references exist to version {} of {name}: delete version {} of {subject} first{}",
                version.number, referrer.number, if is_permanent { ", with permanent=true" } else { "" }
            )));
        }
    }
    if is_permanent {
        draft.subject.purge(&numbers);
    } else {
        draft.subject.delete(&numbers);
    }
    if draft.subject.versions().is_empty() {
        draft.subject.configure(None, None, draft.stamp);
        draft.subject.set_mode(None, draft.stamp);
    }
    Ok(numbers)
}
