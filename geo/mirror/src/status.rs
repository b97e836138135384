//! Adds the brokers' reports up to a mirror's status.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use geminga_protocol::admin::{MirrorSource, MirrorState, MirrorStatus};
use geminga_protocol::{Error, NamespaceName, Result};
use tokio::time::timeout;

use crate::findings::Kind;
use crate::format::Report;
use crate::kafka::partitions::Bound;
use crate::plan::Plan;
use crate::source::Source;
use crate::store::Store;

/// A broker whose figures are older than this is stuck.
const AGE_MAX: Duration = Duration::from_secs(60);
const SOURCE_WAIT: Duration = Duration::from_secs(5);

/// The status of a mirror that has no figures.
pub(crate) fn bare(namespace: &NamespaceName, state: MirrorState, settings: &MirrorSource) -> MirrorStatus {
    MirrorStatus {
        namespace: namespace.clone(),
        state,
        source: settings.brokers.join(","),
        topic_pattern: settings.topics.clone(),
        registry: settings.registry.as_ref().map(|registry| registry.url.clone()),
        topics: 0,
        partitions: 0,
        lag: None,
        lag_by_topic: BTreeMap::new(),
        groups: 0,
        schemas: 0,
        as_of: None,
        problems: Vec::new(),
        notes: Vec::new(),
    }
}

/// Each live broker, with its report on this run if it has made one.
pub(crate) async fn current_reports(
    source: &Source,
    store: &Store,
    run: u64,
) -> Result<BTreeMap<String, Option<Report>>> {
    let mut stored = store.reports(&source.namespace).await?;
    let with_report = |broker: String| {
        let report = stored.remove(&broker).filter(|report| report.run == run);
        (broker, report)
    };
    Ok(source.broker.brokers().into_iter().map(with_report).collect())
}

/// Fills in the status of a mirror that is being followed.
pub(crate) async fn fill(status: &mut MirrorStatus, source: &Source, store: &Store, run: u64) -> Result<()> {
    let reports = current_reports(source, store, run).await?;
    let (mut problems, mut notes) = (BTreeSet::new(), BTreeSet::new());
    let (mut heard, mut ends, mut lag) = (0, 0u64, 0u64);
    for (broker, report) in &reports {
        let Some(report) = report else { continue };
        status.topics = status.topics.max(report.topics);
        status.partitions = status.partitions.max(report.partitions);
        status.groups = status.groups.max(report.groups);
        status.schemas = status.schemas.max(report.schemas);
        status.as_of = status.as_of.into_iter().chain(report.as_of).min();
        problems.extend(report.problems.iter().cloned());
        notes.extend(report.notes.iter().cloned());
        if report.as_of.is_some_and(|as_of| source.env.clock.now().since(as_of) > AGE_MAX) {
            let message = format!("broker {broker} has not got through its partitions for over {AGE_MAX:?}");
            problems.insert(Kind::Retrying.problem(message));
        }
        heard += report.messages.partitions;
        ends = ends.saturating_add(report.messages.ends);
        lag = lag.saturating_add(report.messages.lag);
        for (topic, behind) in &report.messages.lag_by_topic {
            let sum = status.lag_by_topic.entry(topic.clone()).or_default();
            *sum = sum.saturating_add(*behind);
        }
    }

    // The reports are a moment old. By the source's present ends, a lag of 0 means that all earlier writes are here.
    let mut is_known = reports.values().all(|report| report.as_ref().is_some_and(|it| it.as_of.is_some()));
    let silent = |_| Err(Error::unavailable(format!("it does not answer within {SOURCE_WAIT:?}")));
    match timeout(SOURCE_WAIT, source_ends(source)).await.unwrap_or_else(silent) {
        Ok((plan, source_ends)) => {
            status.topics = plan.topics.len() as u64;
            status.partitions = plan.partitions();
            lag = lag.max(source_ends.saturating_sub(ends));
            problems.extend(plan.findings.iter().filter(|it| !Kind::Retrying.is_of(it)).cloned());
        }
        Err(error) => {
            is_known = false;
            problems.insert(Kind::Retrying.problem(format_args!("cannot read Kafka's offsets: {error}")));
        }
    }
    status.lag = Some(lag).filter(|_| is_known && heard == status.partitions);
    status.state = match status.lag {
        _ if !problems.is_empty() => MirrorState::Impaired,
        Some(_) => MirrorState::Following,
        None => MirrorState::Starting,
    };
    status.problems = problems.into_iter().collect();
    status.notes = notes.into_iter().collect();
    Ok(())
}

/// The source's topics now, and the sum of their partitions' ends.
async fn source_ends(source: &Source) -> Result<(Plan, u64)> {
    let plan = Plan::read(source).await?;
    let ends = plan.offsets(source, plan.places(), Bound::End).await?;
    Ok((plan, ends.into_values().fold(0, u64::saturating_add)))
}
