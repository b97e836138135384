//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

mod table;

use geminga_protocol::policy::{EffectivePolicies, Policies, PolicyChange};
use geminga_security::Action;

use self::table::{CLEANUP_POLICY, CONFIGS, Config};
use crate::api::{Api, Request};
use crate::errors::{Code, Refusal};
use crate::session::{Session, node_id};
use crate::wire::{Malformed, Parsed, Reader, Writer};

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

/// A change to one config.
pub(crate) struct Edit {
    name: String,
    operation: i8,
    value: Option<String>,
}

impl Edit {
    pub fn read_set(body: &mut Reader) -> Parsed<Self> {
        Ok(Self { name: body.string()?, operation: SET, value: body.nullable_string()? })
    }

    fn read(body: &mut Reader) -> Parsed<Self> {
        Ok(Self { name: body.string()?, operation: body.i8()?, value: body.nullable_string()? })
    }
}

fn on_topic() -> impl Iterator<Item = &'static Config> {
    CONFIGS.iter().filter(|config| !config.name.is_empty())
}

/// What edits do to a topic that has these policies.
pub(crate) fn change(present: &EffectivePolicies, edits: &[Edit]) -> Result<PolicyChange, Refusal> {
    let mut change = PolicyChange::default();
    for Edit { name, operation, value } in edits {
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

pub(crate) async fn alter(session: &Session, mut request: Request) -> Parsed<Writer> {
    let replaces = request.api == Api::AlterConfigs;
    let read = if replaces { Edit::read_set } else { Edit::read };
    let resources = request.body.array(|body| Ok((body.i8()?, body.string()?, body.array(read)?)))?;
    let only_check = request.body.bool()?;
    let (allowed, mut outcomes) = (session.may(Action::Admin).await, Vec::new());
    for (kind, name, edits) in resources {
        let outcome = match kind {
            TOPIC if allowed.is_err() => allowed.clone(),
            TOPIC => alter_topic(session, &name, &edits, replaces, only_check).await,
            _ => Err(Refusal::new(
                Code::InvalidRequest,
                "only a topic's configs can be changed: set defaults with `geminga namespace update`",
            )),
        };
        outcomes.push((kind, name, outcome));
    }
    let mut out = Writer::default();
    out.throttle().array(outcomes, |out, (kind, name, outcome)| {
        out.outcome(&outcome).i8(kind).string(&name);
    });
    Ok(out)
}

/// With `replaces`, each config that is not named goes back to its default.
async fn alter_topic(
    session: &Session,
    name: &str,
    edits: &[Edit],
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

pub(crate) async fn describe(session: &Session, mut request: Request) -> Parsed<Writer> {
    let resources =
        request.body.array(|body| Ok((body.i8()?, body.string()?, body.nullable_array(Reader::string)?)))?;
    if resources.len() > DESCRIBED_MAX {
        return Err(Malformed("it names too many resources"));
    }
    let version = request.version;
    let with_synonyms = version >= 1 && request.body.bool()?;
    let (allowed, mut out) = (session.may(Action::Describe).await, Writer::default());
    out.throttle().i32(resources.len() as i32);
    for (kind, name, wanted) in resources {
        let rows = match (kind, allowed.clone()) {
            (TOPIC, Ok(())) => topic_rows(session, &name).await,
            (BROKER, Ok(())) => broker_rows(session, &name).await,
            (TOPIC, Err(refusal)) => Err(refusal),
            (BROKER, Err(refusal)) => Err(refusal.denied_as(Code::ClusterAuthorizationFailed)),
            _ => Err(Refusal::new(Code::InvalidRequest, "only topics and brokers have configs")),
        };
        out.outcome(&rows).i8(kind).string(&name);
        let wanted = wanted.unwrap_or_default();
        let is_wanted = |row: &Row| wanted.is_empty() || wanted.iter().any(|name| name == row.name);
        out.array(rows.into_iter().flatten().filter(is_wanted), |out, row| {
            let is_secret = false;
            out.string(row.name).string(&row.value).bool(row.is_fixed);
            if version == 0 {
                out.bool(row.source == DEFAULT).bool(is_secret);
                return;
            }
            out.i8(row.source).bool(is_secret);
            out.array(with_synonyms.then_some(row), |out, row| {
                out.string(row.name).string(&row.value).i8(row.source);
            });
        });
    }
    Ok(out)
}

async fn topic_rows(session: &Session, name: &str) -> Result<Vec<Row>, Refusal> {
    let topic = session.broker.catalog().describe_topic(&session.topic_name(name)?).await;
    let topic = topic.map_err(Refusal::for_admin)?;
    let row = |config: &Config| Row {
        name: config.name,
        value: (config.show)(&topic.effective),
        is_fixed: config.set.is_none(),
        source: if sets_any(&topic.policies, config.policies) { SET_ON_TOPIC } else { DEFAULT },
    };
    Ok(on_topic().map(row).collect())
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
