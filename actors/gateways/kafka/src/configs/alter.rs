//! AlterConfigs and IncrementalAlterConfigs, and the configs of CreateTopics.

use std::collections::BTreeSet;

use geminga_catalog::kafka::{self, Values};
use geminga_protocol::policy::{EffectivePolicies, KAFKA_CONFIG, PolicyChange};
use geminga_security::Action;

use super::table::{Config, on_topic};
use super::{GROUP, LIST, TOPIC, groups};
use crate::api::Request;
use crate::errors::{Code, Refusal, code_of, message_of};
use crate::messages::configs::{
    AlterConfigsRequest, AlterConfigsResponse, AlteredResource, ConfigEdit, ConfigToSet,
    IncrementalAlterConfigsRequest, ResourceToEdit,
};
use crate::session::Session;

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

/// What edits do to a topic that has these policies.
pub(crate) fn change(present: &EffectivePolicies, edits: &[ConfigEdit]) -> Result<PolicyChange, Refusal> {
    let mut change = PolicyChange::default();
    let mut named = BTreeSet::new();
    for edit in edits {
        let name = &edit.name;
        if !named.insert(name) {
            return Err(Refusal::new(Code::InvalidRequest, format!("topic config {name} is named twice")));
        }
        let done = if let Some(config) = on_topic().find(|config| config.name == name) {
            edit_policies(config, edit, present, &mut change)
        } else if let Some(config) = kafka::CONFIGS.iter().find(|config| config.name == name) {
            edit_verbatim(config, edit, present, &mut change)
        } else {
            Err("is unknown: check its spelling".into())
        };
        done.map_err(|why| Refusal::new(Code::InvalidConfig, format!("topic config {name} {why}")))?;
    }
    Ok(change)
}

fn edit_policies(
    config: &Config,
    edit: &ConfigEdit,
    present: &EffectivePolicies,
    change: &mut PolicyChange,
) -> Result<(), String> {
    let now = config.value(present);
    change.unset.push(format!("{KAFKA_CONFIG}{}", config.spelling()));
    let Some(value) = edited(edit, &now, config.kind == LIST)? else {
        change.unset.extend(config.policies.iter().map(|policy| (*policy).into()));
        return Ok(());
    };
    let Some(set) = config.set else {
        return if value == now {
            Ok(())
        } else {
            Err(format!("is {now}, and cannot be made {value}: leave it out"))
        };
    };
    set(&mut change.set, &value).map_err(|valid| format!("must be {valid}, not {value:?}"))?;
    if kafka::check(&config.spelling(), &value).is_ok() && config.shown_after(present, &value)? != value {
        change.set.kafka_configs.get_or_insert_default().insert(config.spelling(), value);
    }
    Ok(())
}

fn edit_verbatim(
    config: &kafka::Config,
    edit: &ConfigEdit,
    present: &EffectivePolicies,
    change: &mut PolicyChange,
) -> Result<(), String> {
    match edited(edit, config.value(present), matches!(config.values, Values::Replicas))? {
        Some(value) => {
            kafka::check(config.name, &value)?;
            change.set.kafka_configs.get_or_insert_default().insert(config.name.into(), value);
        }
        None => change.unset.push(format!("{KAFKA_CONFIG}{}", config.name)),
    }
    Ok(())
}

/// A value after an edit, or `None` if that deletes it.
pub(super) fn edited(edit: &ConfigEdit, now: &str, is_list: bool) -> Result<Option<String>, &'static str> {
    fn items(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
    fn without<'a>(list: &'a str, other: &'a str) -> impl Iterator<Item = &'a str> {
        let other: BTreeSet<_> = items(other).collect();
        items(list).filter(move |item| !other.contains(item))
    }
    let list: Vec<_> = match (edit.config_operation, edit.value.as_deref().map(str::trim)) {
        (DELETE, _) => return Ok(None),
        (_, None) => return Err("needs a value"),
        (SET, Some(value)) => return Ok(Some(value.into())),
        (APPEND, Some(more)) if is_list => items(now).chain(without(more, now)).collect(),
        (SUBTRACT, Some(gone)) if is_list => without(now, gone).collect(),
        _ => return Err("is not a list: set it or delete it"),
    };
    Ok(Some(list.join(",")))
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
            GROUP if allowed.is_err() => {
                allowed.clone().map_err(|it| it.denied_as(Code::GroupAuthorizationFailed))
            }
            GROUP => groups::alter(session, &resource_name, &configs, replaces, only_check).await,
            _ => Err(Refusal::new(
                Code::InvalidRequest,
                "only a topic's or a group's configs can be changed: set defaults with `geminga namespace update`",
            )),
        };
        let (error_code, error_message) = (code_of(&outcome), message_of(&outcome));
        responses.push(AlteredResource { error_code, error_message, resource_type, resource_name });
    }
    AlterConfigsResponse { responses, ..Default::default() }
}

/// The policies that hold a topic's configs.
pub(super) fn all_policies() -> Vec<String> {
    let own = on_topic().flat_map(|config| config.policies).copied();
    own.chain(["kafka_configs"]).map(String::from).collect()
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
        change.unset = all_policies();
    }
    let done = match only_check {
        true => catalog.check_topic(&name, None, &change).await,
        false => catalog.update_topic(&name, None, &change).await,
    };
    done.map_err(Refusal::for_admin)
}
