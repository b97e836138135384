//! Checking a schema against a subject's versions.

use geminga_catalog::Demand;
use geminga_catalog::registry::{Registry, Version};
use geminga_schema::registry::Linked;
use serde_json::json;

use crate::backend::Backend;
use crate::proposal::Proposal;
use crate::reply::{Answer, Code, ok};
use crate::request::{Request, Which, subject_name};
use crate::settings::InForce;

/// The most text of earlier versions, with their references, that one schema is checked against.
const CHECKED_BYTES_MAX: usize = 32 << 20;

/// Against one version, or with `None` against those that a registration would be.
pub(crate) async fn test(backend: &Backend, request: &Request, name: &str, number: Option<&str>) -> Answer {
    let (name, registry) = (subject_name(name)?, &backend.registry(request).await?);
    let subject = registry.subject(name).await?;
    let settings = InForce::of(registry, &subject).await?;
    let demand = Demand::on_producer(settings.compatibility);
    let versions: Vec<_> = match number.map(Which::parse).transpose()? {
        None => subject.live().collect(),
        Some(Which::Latest) => subject.live().next_back().into_iter().collect(),
        Some(which @ Which::Number(number)) => {
            let missing = || Code::NoVersion.because(format!("Version {number} not found."));
            vec![which.among(&subject, false).ok_or_else(missing)?]
        }
    };
    let against = demand.against(versions.into_iter()).cloned().collect();
    let proposal = Proposal::of(backend, request, registry, &settings).await?;
    let objection = objection(backend, registry, &proposal, demand, against).await?;
    if request.flag("verbose") {
        return ok(json!({"is_compatible": objection.is_none(), "messages": objection.as_slice()}));
    }
    ok(json!({"is_compatible": objection.is_none()}))
}

/// Why a schema may not follow some versions, if it may not.
pub(crate) async fn objection(
    backend: &Backend,
    registry: &Registry,
    proposal: &Proposal,
    demand: Demand,
    against: Vec<Version>,
) -> Answer<Option<String>> {
    let mut bytes = 0;
    for version in against {
        let sources = registry.sources(&registry.schema(version.guid).await?).await?;
        bytes += sources.bytes();
        if bytes > CHECKED_BYTES_MAX {
            return Ok(Some(format!("the versions to check it against have over {CHECKED_BYTES_MAX} bytes")));
        }
        let new = proposal.linked.clone();
        let check = move || {
            Ok(demand.check_reading(&*new, &Linked::new(&sources)?, version.number.into(), Linked::can_read))
        };
        if let Err(why) = backend.work(check).await? {
            return Ok(Some(why));
        }
    }
    Ok(None)
}
