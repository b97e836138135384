//! Checking a schema against a subject's versions.

use std::cell::Cell;
use std::collections::BTreeSet;

use geminga_catalog::Demand;
use geminga_catalog::registry::{Guid, Registry, Version};
use geminga_schema::registry::Linked;
use serde_json::json;
use tokio::sync::Mutex;

use crate::backend::Backend;
use crate::proposal::Proposal;
use crate::reply::{Answer, Code, ok};
use crate::request::{Request, Which, subject_name};
use crate::settings::InForce;

/// The most text of earlier versions, with their references, that one schema is checked against.
const CHECKED_BYTES_MAX: usize = 32 << 20;
/// What reading a reference from the store counts for, apart from its text.
const REFERENCE_BYTES: usize = 2048;
/// The most steps in all of one schema's comparisons.
const STEPS_MAX: usize = 4_000_000;

/// Against one version, or with `None` against those that a registration would be.
pub(crate) async fn test(backend: &Backend, request: &Request, name: &str, number: Option<&str>) -> Answer {
    let (name, registry) = (subject_name(name)?, &backend.registry(request).await?);
    let subject = registry.subject(name).await?;
    let settings = InForce::of(registry, &subject).await?;
    let versions: Vec<_> = match number.map(Which::parse).transpose()? {
        None => subject.live().collect(),
        Some(Which::Latest) => subject.live().next_back().into_iter().collect(),
        Some(which @ Which::Number(number)) => {
            let missing = || Code::NoVersion.because(format!("Version {number} not found."));
            vec![which.among(&subject, false).ok_or_else(missing)?]
        }
    };
    let proposal = Proposal::of(backend, request, registry, &settings).await?;
    let objection = Check::new(backend, &proposal).objection(registry, &settings, versions).await?;
    if request.flag("verbose") {
        return ok(json!({"is_compatible": objection.is_none(), "messages": objection.as_slice()}));
    }
    ok(json!({"is_compatible": objection.is_none()}))
}

/// The checks of one schema. It remembers what has passed, so asking again costs only what is new.
pub(crate) struct Check<'a> {
    backend: &'a Backend,
    proposal: &'a Proposal,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    passed: BTreeSet<(Guid, &'static str)>,
    bytes: usize,
    steps: usize,
}

impl<'a> Check<'a> {
    pub fn new(backend: &'a Backend, proposal: &'a Proposal) -> Self {
        Self { backend, proposal, progress: Mutex::default() }
    }

    /// Why the schema may not follow these versions, which are oldest first and from `registry`, if it may not.
    pub async fn objection(
        &self,
        registry: &Registry,
        settings: &InForce,
        versions: Vec<&Version>,
    ) -> Answer<Option<String>> {
        let (demand, mut progress) =
            (Demand::on_producer(settings.compatibility), self.progress.lock().await);
        let against: Vec<_> = demand.against(versions.into_iter()).collect();
        for &Version { guid, number, .. } in against {
            if progress.passed.contains(&(guid, settings.level_name())) {
                continue;
            }
            let sources = registry.sources(&registry.schema(guid).await?).await?;
            progress.bytes += sources.bytes() + sources.referenced.len() * REFERENCE_BYTES;
            if progress.bytes > CHECKED_BYTES_MAX || progress.steps > STEPS_MAX {
                let why = "there is too much to check it against: delete old versions, or set a level that is not \
                           transitive";
                return Ok(Some(why.into()));
            }
            let new = self.proposal.linked.clone();
            let compare = move || {
                let (old, steps) = (Linked::new(&sources)?, Cell::new(0));
                let can_read = |reader: &Linked, writer: &Linked| reader.can_read_counting(writer, &steps);
                Ok((demand.check_reading(&*new, &old, number.into(), can_read), steps.get()))
            };
            let (verdict, steps) = self.backend.work(compare).await?;
            if let Err(why) = verdict {
                return Ok(Some(why));
            }
            progress.steps += steps;
            progress.passed.insert((guid, settings.level_name()));
        }
        Ok(None)
    }
}
