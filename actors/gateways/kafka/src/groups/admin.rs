//! DescribeGroups, ListGroups and DeleteGroups.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use geminga_broker::{GroupInfo, Phase};
use geminga_security::Action;

use super::{failure, open, reply};
use crate::api::Request;
use crate::errors::Code;
use crate::session::Session;
use crate::wire::{Parsed, Reader, Writer};

/// The protocol type of a group that has commits and no members.
const CONSUMER: &str = "consumer";
/// Says that the operations which the client may perform are not listed.
const OPERATIONS_OMITTED: i32 = i32::MIN;
/// A partition reads all its registrations after a deletion, and deletions that come together share a reading.
const DELETIONS_AT_ONCE: usize = 32;

pub(super) async fn describe(session: &Session, mut request: Request) -> Parsed<Writer> {
    let mut groups = Vec::new();
    for name in names(&mut request.body)? {
        let described = async { Ok(open(session, &name).await?.describe().await?) }.await;
        groups.push((name, described));
    }
    let mut out = reply(request.version >= 1);
    out.array(groups, |out, (name, described): (_, Result<GroupInfo, Code>)| {
        let (code, state, mut info) = match described {
            Ok(info) if info.phase == Phase::Empty => {
                (Code::None, state(info.phase), GroupInfo { protocol_type: CONSUMER.into(), ..info })
            }
            Ok(info) => (Code::None, state(info.phase), info),
            Err(Code::GroupIdNotFound) => (Code::None, "Dead", GroupInfo::default()),
            Err(code) => (code, "", GroupInfo::default()),
        };
        // Until a generation is stable, these are partly the last one's.
        if info.phase != Phase::Stable {
            info.protocol.clear();
            info.members.iter_mut().for_each(|member| (member.metadata, member.share) = Default::default());
        }
        out.code(code).string(&name).string(state).string(&info.protocol_type).string(&info.protocol);
        out.array(info.members, |out, member| {
            out.string(&member.who.member);
            if request.version >= 4 {
                out.nullable_string(member.who.instance.as_deref());
            }
            out.string(&member.client_id).string(&member.host);
            out.i32(member.metadata.len() as i32).share(member.metadata);
            out.i32(member.share.len() as i32).share(member.share);
        });
        if request.version >= 3 {
            out.i32(OPERATIONS_OMITTED);
        }
    });
    Ok(out)
}

/// Clients ask every broker, and each lists the groups that it coordinates.
pub(super) async fn list(session: &Session, mut request: Request) -> Parsed<Writer> {
    let (mut out, version) = (request.reply(), request.version);
    let states = if version >= 4 { request.body.array(Reader::string)? } else { Vec::new() };
    let listed = match session.may(Action::Describe).await {
        Ok(()) => session.broker.groups(&session.namespace).await.map_err(failure),
        Err(refusal) if refusal.code == Code::TopicAuthorizationFailed => Ok(Default::default()),
        Err(_) => Err(Code::CoordinatorNotAvailable),
    };
    if version >= 1 {
        out.throttle();
    }
    out.code(listed.as_ref().err().copied().unwrap_or_default());
    let wanted: Vec<_> = [Phase::Empty, Phase::PreparingRebalance, Phase::CompletingRebalance, Phase::Stable]
        .into_iter()
        .filter(|phase| states.is_empty() || states.iter().any(|it| it.eq_ignore_ascii_case(state(*phase))))
        .collect();
    let listed = listed.unwrap_or_default().into_iter().filter(|(_, (phase, _))| wanted.contains(phase));
    out.array(listed, |out, (name, (phase, protocol_type))| {
        out.string(name.as_str()).string(if phase == Phase::Empty { CONSUMER } else { &protocol_type });
        if version >= 4 {
            out.string(state(phase));
        }
        out.tags();
    });
    out.tags();
    Ok(out)
}

pub(super) async fn delete(session: &Session, mut request: Request) -> Parsed<Writer> {
    let delete = |name: String| async move {
        let deleted: Result<(), Code> = async { Ok(open(session, &name).await?.delete().await?) }.await;
        (name, deleted.err().unwrap_or_default())
    };
    let results: Vec<_> =
        stream::iter(names(&mut request.body)?).map(delete).buffered(DELETIONS_AT_ONCE).collect().await;
    let mut out = reply(true);
    out.array(results, |out, (name, code)| _ = out.string(&name).code(code));
    Ok(out)
}

/// In the order of the request, and each once, so that a reply is no larger than the groups are.
fn names(body: &mut Reader) -> Parsed<Vec<String>> {
    let (mut names, mut seen) = (body.array(Reader::string)?, BTreeSet::new());
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

fn state(phase: Phase) -> &'static str {
    match phase {
        Phase::Empty => "Empty",
        Phase::PreparingRebalance => "PreparingRebalance",
        Phase::CompletingRebalance => "CompletingRebalance",
        Phase::Stable => "Stable",
    }
}
