//! DescribeConfigs, and the configs that CreateTopics reports.

use std::collections::BTreeSet;

use geminga_catalog::kafka::{self, Values};
use geminga_protocol::policy::{EffectivePolicies, Policies, PolicyChange};
use geminga_security::Action;

use super::table::{CONFIGS, Config, on_topic};
use super::{BOOLEAN, BROKER, GROUP, INT, LIST, LONG, STRING, TOPIC, groups};
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::configs::{
    DescribeConfigsRequest, DescribeConfigsResponse, DescribedConfig, DescribedResource, Synonym,
};
use crate::messages::topics::CreatedConfig;
use crate::session::{Session, node_id};
use crate::wire::{Malformed, Parsed};

/// A description is far larger than the name that asks for it.
const DESCRIBED_MAX: usize = 20_000;

/// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
pub(super) const DEFAULT: i8 = 5;

pub(super) struct Row {
    pub name: &'static str,
    pub value: String,
    pub kind: i8,
    pub is_fixed: bool,
    pub source: i8,
}

pub(crate) async fn describe(
    session: &Session,
    request: Request<DescribeConfigsRequest>,
) -> Parsed<DescribeConfigsResponse> {
    let DescribeConfigsRequest { mut resources, include_synonyms, .. } = request.body;
    if resources.len() > DESCRIBED_MAX {
        return Err(Malformed("it names too many resources"));
    }
    // Each is described once, so that a reply is no larger than the topics are many.
    let mut seen = BTreeSet::new();
    resources.retain(|resource| seen.insert((resource.resource_type, resource.resource_name.clone())));
    let allowed = session.may(Action::Describe).await;
    let mut results = Vec::new();
    for resource in resources {
        let name = &resource.resource_name;
        let rows = match (resource.resource_type, allowed.clone()) {
            (TOPIC, Ok(())) => topic_rows(session, name).await,
            (BROKER, Ok(())) => broker_rows(session, name).await,
            (GROUP, Ok(())) => groups::rows(session, name).await,
            (GROUP, Err(refusal)) => Err(refusal.denied_as(Code::GroupAuthorizationFailed)),
            (TOPIC, Err(refusal)) => Err(refusal),
            (BROKER, Err(refusal)) => Err(refusal.denied_as(Code::ClusterAuthorizationFailed)),
            _ => Err(Refusal::new(Code::InvalidRequest, "only topics, groups and brokers have configs")),
        };
        let wanted = resource.configuration_keys.unwrap_or_default();
        let is_wanted = |row: &Row| wanted.is_empty() || wanted.iter().any(|name| name == row.name);
        results.push(DescribedResource {
            error_code: code_of(&rows),
            error_message: message_of(&rows),
            resource_type: resource.resource_type,
            resource_name: resource.resource_name,
            configs: rows
                .into_iter()
                .flatten()
                .filter(is_wanted)
                .map(|row| described(row, include_synonyms))
                .collect(),
        });
    }
    Ok(DescribeConfigsResponse { results, ..Default::default() })
}

fn described(row: Row, with_synonyms: bool) -> DescribedConfig {
    let synonym = || Synonym { name: row.name.into(), value: Some(row.value.clone()), source: row.source };
    DescribedConfig {
        synonyms: with_synonyms.then(synonym).into_iter().collect(),
        name: row.name.into(),
        value: Some(row.value),
        read_only: row.is_fixed,
        is_default: row.source == DEFAULT,
        config_source: row.source,
        config_type: row.kind,
        ..Default::default()
    }
}

/// The configs of a topic on which `set` is set, as CreateTopics reports them.
pub(crate) fn of_new_topic(set: &Policies, in_force: &EffectivePolicies) -> Vec<CreatedConfig> {
    let created = |row: Row| CreatedConfig {
        name: row.name.into(),
        value: Some(row.value),
        read_only: row.is_fixed,
        config_source: row.source,
        is_sensitive: false,
    };
    rows_of(set, in_force).into_iter().map(created).collect()
}

async fn topic_rows(session: &Session, name: &str) -> Result<Vec<Row>, Refusal> {
    let topic = session.broker.catalog().describe_topic(&session.topic_name(name)?).await;
    let topic = topic.map_err(Refusal::for_admin)?;
    Ok(rows_of(&topic.policies, &topic.effective))
}

fn rows_of(set: &Policies, in_force: &EffectivePolicies) -> Vec<Row> {
    let source = |is_set| if is_set { SET_ON_TOPIC } else { DEFAULT };
    let of_policies = |config: &Config| Row {
        name: config.name,
        value: config.value(in_force),
        kind: config.kind,
        is_fixed: config.set.is_none(),
        source: source(sets_any(set, config.policies)),
    };
    let verbatim = |config: &kafka::Config| Row {
        name: config.name,
        value: config.value(in_force).into(),
        kind: kind_of(config),
        is_fixed: false,
        source: source(set.kafka_configs.as_ref().is_some_and(|set| set.contains_key(config.name))),
    };
    on_topic().map(of_policies).chain(kafka::CONFIGS.iter().map(verbatim)).collect()
}

fn kind_of(config: &kafka::Config) -> i8 {
    match config.values {
        Values::Boolean => BOOLEAN,
        Values::Int(..) => INT,
        Values::Long(_) => LONG,
        Values::OneOf(_) | Values::Release => STRING,
        Values::Replicas => LIST,
    }
}

fn sets_any(set: &Policies, names: &[&str]) -> bool {
    let (mut without, mut change) = (set.clone(), PolicyChange::default());
    change.unset = names.iter().map(|name| (*name).into()).collect();
    without.apply(&change).is_ok() && without != *set
}

/// An empty name asks for what has been set for all brokers at run time, which is nothing.
async fn broker_rows(session: &Session, name: &str) -> Result<Vec<Row>, Refusal> {
    if name.is_empty() {
        return Ok(Vec::new());
    }
    let broker = session.broker.brokers().into_iter().find(|broker| node_id(broker).to_string() == name);
    let broker =
        broker.ok_or_else(|| Refusal::new(Code::InvalidRequest, format!("there is no broker {name}")))?;
    let namespace = session.broker.catalog().describe_namespace(&session.namespace).await;
    let defaults = namespace.map_err(Refusal::for_admin)?.effective;
    let of_policies = CONFIGS.iter().map(|config| (config.on_broker, config.kind, config.value(&defaults)));
    let verbatim = kafka::CONFIGS.iter().filter(|config| !config.on_broker.is_empty());
    let verbatim = verbatim.map(|config| (config.on_broker, kind_of(config), config.value(&defaults).into()));
    let rack = session.broker.zone_of(&broker).map(|zone| ("broker.rack", STRING, zone));
    let ids = ["broker.id", "node.id"].map(|id| (id, INT, name.to_owned()));
    let values = of_policies.chain(verbatim).chain(ids).chain(rack);
    Ok(values.map(|(name, kind, value)| Row { name, value, kind, is_fixed: true, source: DEFAULT }).collect())
}
