//! OffsetCommit and OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};

use geminga_broker::{Group, GroupInfo};
use geminga_protocol::TopicName;
use geminga_protocol::admin::Commit;

use super::{failure, identity, open, reply};
use crate::api::Request;
use crate::errors::Code;
use crate::session::Session;
use crate::wire::{Parsed, Reader, Topics, Writer};

/// Something for each partition, by its topic's Kafka name. A partition that is named twice counts once.
type Partitions<T> = BTreeMap<String, BTreeMap<i32, T>>;
type Position = Result<Option<Commit>, Code>;

pub(super) async fn commit(session: &Session, mut request: Request) -> Parsed<Writer> {
    let (body, version) = (&mut request.body, request.version);
    let (name, generation, who) = (body.string()?, body.i32()?, identity(body, version >= 7)?);
    if (2..=4).contains(&version) {
        let _retention_ms = body.i64()?;
    }
    let commits = distinct(body.topics(|body| {
        let (index, offset) = (body.i32()?, body.i64()?);
        if version == 1 {
            let _time = body.i64()?;
        }
        if version >= 6 {
            let _leader_epoch = body.i32()?;
        }
        Ok((index, Commit { offset, metadata: body.nullable_string()?.unwrap_or_default() }))
    })?);

    let mut codes = filled(&commits, Code::UnknownTopicOrPartition);
    let commits = resolve(session, commits);
    let places: Vec<_> = commits.iter().map(|(topic, index, _)| (topic.clone(), *index)).collect();
    let store = async { Ok(open(session, &name).await?.commit(&who, generation, commits).await?) };
    match store.await {
        Ok(stored) => {
            place(&mut codes, places, stored.into_iter().map(|it| it.map_or_else(failure, |()| Code::None)))
        }
        Err(code) => codes = filled(&codes, code),
    }
    let mut out = reply(version >= 3);
    write(&mut out, codes, |out, code| _ = out.code(code));
    Ok(out)
}

pub(super) async fn fetch(session: &Session, mut request: Request) -> Parsed<Writer> {
    let mut out = request.reply();
    let (body, version) = (&mut request.body, request.version);
    let name = body.string()?;
    let wanted = body.nullable_array(|topic| {
        let wanted = (topic.string()?, topic.array(|body| Ok((body.i32()?, ())))?);
        topic.tags().map(|()| wanted)
    })?;
    let wanted = wanted.map(distinct);
    let find = async {
        let group = open(session, &name).await?;
        let found = match &wanted {
            Some(wanted) => {
                let subscribed = subscribed(group.members().await, &request.client_id);
                positions(session, &group, wanted.clone(), &subscribed).await
            }
            None => all_positions(session, &group).await?,
        };
        // Clients retry only if the whole request has failed.
        let is_early =
            found.values().flat_map(BTreeMap::values).any(|at| *at == Err(Code::CoordinatorLoadInProgress));
        if is_early { Err(Code::CoordinatorLoadInProgress) } else { Ok(found) }
    };
    let (code, found) = match find.await {
        Ok(found) => (Code::None, found),
        Err(code) if version >= 2 => (code, Partitions::new()),
        Err(code) => (code, filled(&wanted.unwrap_or_default(), Err(code))),
    };
    if version >= 3 {
        out.throttle();
    }
    write(&mut out, found, |out, position| {
        let commit = position.as_ref().ok().and_then(Option::as_ref);
        out.i64(commit.map_or(-1, |commit| commit.offset));
        if version >= 5 {
            // No leader epoch.
            out.i32(-1);
        }
        out.string(commit.map_or("", |commit| &commit.metadata)).code(position.err().unwrap_or_default());
    });
    if version >= 2 {
        out.code(code);
    }
    out.tags();
    Ok(out)
}

/// The topics that a group's members with this client id read.
fn subscribed(group: GroupInfo, client_id: &str) -> BTreeSet<String> {
    if group.protocol_type != "consumer" {
        return BTreeSet::new();
    }
    let members = group.members.into_iter().filter(|member| member.client_id == client_id);
    // Most members say the same, and every version of what they say begins alike.
    let distinct: BTreeSet<_> = members.map(|member| member.metadata).collect();
    let topics = |metadata| {
        let mut metadata = Reader::new(metadata);
        let _version = metadata.i16()?;
        metadata.array(Reader::string)
    };
    distinct.into_iter().flat_map(|metadata| topics(metadata).unwrap_or_default()).collect()
}

/// As in Kafka, a partition that does not exist has no commit, and that is no error.
///
/// The request names no member. In the topics to which its client is `subscribed` it counts as a member's start, and
/// elsewhere as a look, such as a lag monitor takes.
async fn positions(
    session: &Session,
    group: &Group<'_>,
    wanted: Partitions<()>,
    subscribed: &BTreeSet<String>,
) -> Partitions<Position> {
    let mut found = filled(&wanted, Ok(None));
    let (starts, looks): (Vec<_>, Vec<_>) = resolve(session, wanted)
        .into_iter()
        .map(|(topic, index, ())| (topic, index))
        .partition(|(topic, _)| subscribed.contains(topic.local_name()));
    let translate = |position: geminga_protocol::Result<_>| match position.map_err(failure) {
        Err(Code::UnknownTopicOrPartition) => Ok(None),
        position => position,
    };
    let (started, seen) = futures::join!(group.start(starts.clone()), group.positions(looks.clone()));
    place(&mut found, starts, started.into_iter().map(translate));
    place(&mut found, looks, seen.into_iter().map(translate));
    found
}

async fn all_positions(session: &Session, group: &Group<'_>) -> Result<Partitions<Position>, Code> {
    let topics = group.topics().await.map_err(failure)?;
    let whole = |topic: geminga_catalog::Topic| {
        (topic.name.local_name().into(), (0..topic.partitions as i32).map(|index| (index, ())).collect())
    };
    let mut found =
        positions(session, group, topics.into_iter().map(whole).collect(), &BTreeSet::new()).await;
    found.values_mut().for_each(|partitions| partitions.retain(|_, position| *position != Ok(None)));
    found.retain(|_, partitions| !partitions.is_empty());
    Ok(found)
}

fn distinct<T>(topics: Topics<(i32, T)>) -> Partitions<T> {
    let mut distinct = Partitions::new();
    topics.into_iter().for_each(|(name, partitions)| distinct.entry(name).or_default().extend(partitions));
    distinct
}

/// The same partitions, each with `value`.
fn filled<T, U: Clone>(partitions: &Partitions<T>, value: U) -> Partitions<U> {
    let fill = |of: &BTreeMap<i32, T>| of.keys().map(|index| (*index, value.clone())).collect();
    partitions.iter().map(|(name, of)| (name.clone(), fill(of))).collect()
}

/// Those partitions that could exist, by the broker's names.
fn resolve<T>(session: &Session, partitions: Partitions<T>) -> Vec<(TopicName, u32, T)> {
    let mut resolved = Vec::new();
    for (name, partitions) in partitions {
        let Ok(topic) = session.topic_name(&name) else { continue };
        let numbered = |(index, value): (i32, T)| Some((topic.clone(), index.try_into().ok()?, value));
        resolved.extend(partitions.into_iter().filter_map(numbered));
    }
    resolved
}

/// Puts the broker's answers, which are in the order of `places`, under Kafka's names.
fn place<T>(partitions: &mut Partitions<T>, places: Vec<(TopicName, u32)>, answers: impl Iterator<Item = T>) {
    for ((topic, index), answer) in places.into_iter().zip(answers) {
        partitions.get_mut(topic.local_name()).map(|of| of.insert(index as i32, answer));
    }
}

fn write<T>(out: &mut Writer, partitions: Partitions<T>, mut rest: impl FnMut(&mut Writer, T)) {
    out.array(partitions, |out, (name, partitions)| {
        out.string(&name).array(partitions, |out, (index, value)| {
            rest(out.i32(index), value);
            out.tags();
        });
        out.tags();
    });
}
