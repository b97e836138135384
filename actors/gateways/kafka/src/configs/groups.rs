//! The configs of a group, which has them whether or not it exists.

use geminga_catalog::{GROUP_CONFIGS, GroupConfig, GroupValues};
use geminga_protocol::SubscriptionName;

use super::alter::edited;
use super::describe::{DEFAULT, Row};
use super::{BOOLEAN, INT, STRING};
use crate::errors::{Code, Refusal};
use crate::messages::configs::ConfigEdit;
use crate::session::Session;

/// The source of a value that is set.
const SET_ON_GROUP: i8 = 8;

fn group_name(name: &str) -> Result<SubscriptionName, Refusal> {
    name.parse()
        .map_err(|_| Refusal::new(Code::InvalidRequest, "a group's id is 1 to 255 bytes of printable text"))
}

pub(super) async fn rows(session: &Session, name: &str) -> Result<Vec<Row>, Refusal> {
    let configs = session.broker.catalog().group_configs_fresh(&session.namespace, &group_name(name)?).await;
    let configs = configs.map_err(Refusal::for_admin)?;
    let row = |config: &GroupConfig| Row {
        name: config.name,
        value: configs.value(config).into(),
        kind: match config.values {
            GroupValues::Between(..) => INT,
            GroupValues::Boolean => BOOLEAN,
            GroupValues::OneOf(_) | GroupValues::Start => STRING,
        },
        is_fixed: false,
        source: if configs.0.contains_key(config.name) { SET_ON_GROUP } else { DEFAULT },
    };
    Ok(GROUP_CONFIGS.iter().map(row).collect())
}

/// With `replaces`, each config that is not named goes back to its default.
pub(super) async fn alter(
    session: &Session,
    name: &str,
    edits: &[ConfigEdit],
    replaces: bool,
    only_check: bool,
) -> Result<(), Refusal> {
    let mut changes = Vec::new();
    if replaces {
        changes.extend(GROUP_CONFIGS.iter().map(|config| (config.name.to_owned(), None)));
    }
    for edit in edits {
        let refuse =
            |why| Refusal::new(Code::InvalidConfig, format!("group config {:.100} {why}", edit.name));
        changes.push((edit.name.clone(), edited(edit, "", false).map_err(refuse)?));
    }
    let (catalog, name) = (session.broker.catalog(), group_name(name)?);
    catalog
        .edit_group_configs(&session.namespace, &name, &changes, only_check)
        .await
        .map_err(Refusal::for_admin)
}
