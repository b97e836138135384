//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

mod table;

use std::collections::BTreeSet;

use geminga_protocol::policy::{EffectivePolicies, Policies, PolicyChange};
use geminga_security::Action;

use self::table::{CLEANUP_POLICY, CONFIGS, Config};
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::configs::{
    AlterConfigsRequest, AlterConfigsResponse, AlteredResource, ConfigEdit, ConfigToSet,
    DescribeConfigsRequest, DescribeConfigsResponse, DescribedConfig, DescribedResource,
    IncrementalAlterConfigsRequest, ResourceToEdit, Synonym,
};
use crate::messages::topics::CreatedConfig;
use crate::session::{Session, node_id};
use crate::wire::{Malformed, Parsed};

/// A description is far larger than the name that asks for it.
const DESCRIBED_MAX: usize = 20_000;

/// The kinds of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// Where a value comes from.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

/// The operations.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub(crate) fn as_edits(configs: Vec<ConfigToSet>) -> Vec<ConfigEdit> {
    configs
        .into_iter()
        .map(|ConfigToSet { name, value }| ConfigEdit { name, config_operation: SET, value })
        .collect()
}

fn on_topic() -> impl Iterator<Item = &'static Config> {
    CONFIGS.iter().filter(|config| !config.name.is_empty())
}

/// What edits do to a topic that has these policies.
pub(crate) fn change(present: &EffectivePolicies, edits: &[ConfigEdit]) -> Result<PolicyChange, Refusal> {
    let mut change = PolicyChange::default();
    for ConfigEdit { name, config_operation: operation, value } in edits {
        let refuse = |why: String| Refusal::new(Code::InvalidConfig, format!("topic config {name} {why}"));
        let config = on_topic().find(|config| config.name == name).ok_or_else(|| {
            let known: Vec<_> = on_topic().filter(|config| config.set.is_some()).map(|it| it.name).collect();
            refuse(format!("is not supported: leave it out. Geminga has {}", known.join(", ")))
        })?;
        let now = (config.show)(present);
        let value = match (*operation, value.as_deref().map(str::trim)) {
            (DELETE, _) => {
                change.unset.extend(config.policies.iter().map(|policy| (*policy).into()));
                continue;
            }
            (_, None) => return Err(refuse("needs a value".into())),
            (SET, Some(value)) => value.to_owned(),
            (APPEND, Some(value)) if name == CLEANUP_POLICY => format!("{now},{value}"),
            (SUBTRACT, Some(value)) if name == CLEANUP_POLICY => {
                let stays = |word: &&str| !value.split(',').any(|gone| gone.trim() == *word);
                now.split(',').filter(stays).collect::<Vec<_>>().join(",")
            }
            _ => return Err(refuse("is not a list: set it or delete it".into())),
        };
        match config.set {
            Some(set) => set(&mut change.set, &value)
                .map_err(|valid| refuse(format!("must be {valid}, not {value:?}")))?,
            None if value == now => {}
            None => return Err(refuse(format!("is {now}, and cannot be made {value}: leave it out"))),
        }
    }
    Ok(change)
}

/// Answers AlterConfigs.
pub(crate) async fn replace(
    session: &Session,
    request: Request<AlterConfigsRequest>,
) -> AlterConfigsResponse {
    let resources = request.body.resources.into_iter().map(|resource| ResourceToEdit {
        resource_type: resource.resource_type,
        resource_name: resource.resource_name,
        configs: as_edits(resource.configs),
    });
    alter(session, resources.collect(), true, request.body.validate_only).await
}

/// Answers IncrementalAlterConfigs.
pub(crate) async fn edit(
    session: &Session,
    request: Request<IncrementalAlterConfigsRequest>,
) -> AlterConfigsResponse {
    alter(session, request.body.resources, false, request.body.validate_only).await
}

async fn alter(
    session: &Session,
    resources: Vec<ResourceToEdit>,
    replaces: bool,
    only_check: bool,
) -> AlterConfigsResponse {
    let allowed = session.may(Action::Admin).await;
    let mut responses = Vec::new();
    for ResourceToEdit { resource_type, resource_name, configs } in resources {
        let outcome = match resource_type {
            TOPIC if allowed.is_err() => allowed.clone(),
            TOPIC => alter_topic(session, &resource_name, &configs, replaces, only_check).await,
            _ => Err(Refusal::new(
                Code::InvalidRequest,
                "only a topic's configs can be changed: set defaults with `geminga namespace update`",
            )),
        };
        let (error_code, error_message) = (code_of(&outcome), message_of(&outcome));
        responses.push(AlteredResource { error_code, error_message, resource_type, resource_name });
    }
    AlterConfigsResponse { responses, ..Default::default() }
}

/// With `replaces`, each config that is not named goes back to its default.
async fn alter_topic(
    session: &Session,
    name: &str,
    edits: &[ConfigEdit],
    replaces: bool,
    only_check: bool,
) -> Result<(), Refusal> {
    let (catalog, name) = (session.broker.catalog(), session.topic_name(name)?);
    let mut change = change(&catalog.topic_fresh(&name).await.map_err(Refusal::for_admin)?.policies, edits)?;
    if replaces {
        change.unset = on_topic().flat_map(|config| config.policies).map(|policy| (*policy).into()).collect();
    }
    let done = match only_check {
        true => catalog.check_topic(&name, None, &change).await,
        false => catalog.update_topic(&name, None, &change).await,
    };
    done.map_err(Refusal::for_admin)
}

struct Row {
    name: &'static str,
    value: String,
    is_fixed: bool,
    source: i8,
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
            (TOPIC, Err(refusal)) => Err(refusal),
            (BROKER, Err(refusal)) => Err(refusal.denied_as(Code::ClusterAuthorizationFailed)),
            _ => Err(Refusal::new(Code::InvalidRequest, "only topics and brokers have configs")),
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
    let row = |config: &Config| Row {
        name: config.name,
        value: (config.show)(in_force),
        is_fixed: config.set.is_none(),
        source: if sets_any(set, config.policies) { SET_ON_TOPIC } else { DEFAULT },
    };
    on_topic().map(row).collect()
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
    if !session.broker.brokers().iter().any(|broker| node_id(broker).to_string() == name) {
        return Err(Refusal::new(Code::InvalidRequest, format!("there is no broker {name}")));
    }
    let namespace = session.broker.catalog().describe_namespace(&session.namespace).await;
    let defaults = namespace.map_err(Refusal::for_admin)?.effective;
    let values = CONFIGS.iter().map(|config| (config.on_broker, (config.show)(&defaults)));
    let values = values.chain([("broker.id", name.to_owned())]);
    Ok(values.map(|(name, value)| Row { name, value, is_fixed: true, source: DEFAULT }).collect())
}
