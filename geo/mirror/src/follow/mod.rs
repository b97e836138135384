//! One broker's part in following a mirror: a loop for each thing that is copied, and one that reports on them.

mod anchor;
mod board;
mod commits;
mod copy;
mod messages;
mod pull;

use std::sync::Arc;
use std::time::Duration;

use geminga_broker::Broker;
use geminga_protocol::{NamespaceName, Result};
use geminga_runtime::{Env, watch};
use tokio::time::{Instant, sleep};

use self::board::{Board, Part};
use self::commits::Commits;
use self::messages::Messages;
use crate::control::running_region;
use crate::findings::Findings;
use crate::format::Mirror;
use crate::plan::Plan;
use crate::schemas;
use crate::source::Source;
use crate::store::Store;
use crate::topics::Topics;

const REST_MIN: Duration = Duration::from_millis(500);
const REST_MAX: Duration = Duration::from_secs(10);
const SCHEMAS_REST: Duration = Duration::from_secs(2);
const CONFIGS_EVERY: Duration = Duration::from_secs(5);

/// The latest plan, or `None` while there is nothing to go by.
type Plans = watch::Sender<Option<Arc<Plan>>>;

pub(crate) async fn follow(broker: Broker, env: Env, store: Store, namespace: NamespaceName, mirror: Mirror) {
    let board = Board::new(broker.clone(), env.clone(), store, namespace.clone(), mirror.run);
    let source = match Source::new(broker, env, namespace, &mirror.source, Some(mirror.cluster_id.clone())) {
        Ok(source) => source,
        Err(error) => {
            board.post(Part::Plan, Err(error));
            return board.publish().await;
        }
    };
    let plans = Plans::new(None);
    futures::join!(
        keep_planning(&source, &mirror, &plans, &board),
        keep_copying_topics(&source, &plans, &board),
        keep_copying_messages(&source, &plans, &board),
        keep_copying_commits(&source, &plans, &board),
        keep_copying_schemas(&source, &plans, &board),
        board.publish(),
    );
}

async fn keep_planning(source: &Source, mirror: &Mirror, plans: &Plans, board: &Board) {
    loop {
        let began = Instant::now();
        match plan_if_due(source, mirror).await {
            Ok(Some(plan)) => {
                board.edit(|report| {
                    (report.topics, report.partitions) = (plan.topics.len() as u64, plan.partitions())
                });
                board.post(Part::Plan, Ok(plan.findings.clone()));
                plans.send_replace(Some(plan.into()));
            }
            Ok(None) => {
                plans.send_replace(None);
                board.clear();
            }
            // The leaders of the last plan may still answer, and each fetch is checked by itself.
            Err(error) => board.post(Part::Plan, Err(error)),
        }
        rest(began).await;
    }
}

async fn plan_if_due(source: &Source, mirror: &Mirror) -> Result<Option<Plan>> {
    let Source { broker, namespace, .. } = source;
    let is_due = broker.catalog().mirror_of(namespace).await?.is_some()
        && running_region(broker, namespace, mirror) == *broker.catalog().region();
    if is_due { Plan::read(source).await.map(Some) } else { Ok(None) }
}

async fn keep_copying_topics(source: &Source, plans: &Plans, board: &Board) {
    let mut topics = Topics::default();
    let mut last: Option<(Instant, Arc<Plan>)> = None;
    loop {
        let plan = latest(plans).await;
        let began = Instant::now();
        let lacks_partitions = plan.topics.values().any(|pair| {
            pair.here.as_ref().is_none_or(|topic| (topic.partitions as usize) < pair.there.leaders.len())
        });
        let is_news =
            |(at, known): &(Instant, Arc<Plan>)| at.elapsed() >= CONFIGS_EVERY || known.listed != plan.listed;
        if !is_first(source) {
            board.post(Part::Topics, Ok(Findings::default()));
        } else if lacks_partitions || last.as_ref().is_none_or(is_news) {
            board.post(Part::Topics, topics.copy(source, &plan).await);
            last = Some((Instant::now(), plan));
        }
        rest(began).await;
    }
}

async fn keep_copying_messages(source: &Source, plans: &Plans, board: &Board) {
    let mut messages = Messages::new(source);
    loop {
        let plan = latest(plans).await;
        let as_of = source.env.clock.now();
        match messages.round(source, &plan).await {
            Ok((progress, findings)) => {
                board.edit(|report| (report.messages, report.as_of) = (progress, Some(as_of)));
                board.post(Part::Messages, Ok(findings));
            }
            Err(error) => {
                board.post(Part::Messages, Err(error));
                sleep(REST_MIN).await;
            }
        }
    }
}

async fn keep_copying_commits(source: &Source, plans: &Plans, board: &Board) {
    let mut commits = Commits::default();
    loop {
        let plan = latest(plans).await;
        let began = Instant::now();
        let findings = commits.copy(source, &plan).await.map(|pass| {
            board.edit(|report| (report.commits_digest, report.groups) = (pass.digest, pass.groups));
            pass.findings
        });
        board.post(Part::Commits, findings);
        rest(began).await;
    }
}

async fn keep_copying_schemas(source: &Source, plans: &Plans, board: &Board) {
    let Some(endpoint) = &source.registry else { return };
    let mut has_compared_all = false;
    loop {
        latest(plans).await;
        let began = Instant::now();
        let pass = match is_first(source) {
            true => schemas::copy(source, endpoint, !has_compared_all).await,
            false => Ok(Default::default()),
        };
        has_compared_all = pass.as_ref().is_ok_and(|(_, findings)| findings.iter().next().is_none());
        let findings = pass.map(|(count, findings)| {
            board.edit(|report| report.schemas = count);
            findings
        });
        board.post(Part::Schemas, findings);
        sleep(SCHEMAS_REST.max(4 * began.elapsed())).await;
    }
}

async fn latest(plans: &Plans) -> Arc<Plan> {
    let mut changes = plans.subscribe();
    loop {
        if let Some(plan) = changes.borrow_and_update().clone() {
            return plan;
        }
        // The sender outlives this call.
        drop(changes.changed().await);
    }
}

/// Whether this broker does what is done once for the region. It does no harm if two think so.
fn is_first(source: &Source) -> bool {
    source.broker.brokers().first().is_some_and(|first| first == source.broker.address())
}

/// The longer a pass has taken, the longer the wait, so that a large source is not kept busy.
async fn rest(began: Instant) {
    sleep((4 * began.elapsed()).clamp(REST_MIN, REST_MAX)).await;
}
