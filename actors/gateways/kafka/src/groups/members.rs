//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! The first two can wait for minutes. They copy what the group keeps, which it counts itself, and give up
//! their frame and its credit before they wait.

use std::time::Duration;

use bytes::Bytes;
use geminga_broker::{GroupError, Join, Joined};

use super::{identity, open, reply};
use crate::api::Request;
use crate::errors::Code;
use crate::session::Session;
use crate::wire::{Parsed, Reader, Writer};

pub(super) async fn join(session: &Session, request: Request) -> Parsed<Writer> {
    let Request { version, client_id, mut body, credit, .. } = request;
    let (name, session_timeout) = (body.string()?, millis(body.i32()?));
    let join = Join {
        rebalance_timeout: if version >= 1 { millis(body.i32()?) } else { session_timeout },
        who: identity(&mut body, version >= 5)?,
        protocol_type: body.string()?,
        protocols: body.array(named_bytes)?,
        host: format!("/{}", session.peer_host),
        takes_id_first: version >= 4,
        session_timeout,
        client_id,
    };
    let (member, group) = (join.who.member.clone(), open(session, &name).await);
    drop((body, credit));
    let refused = |code, member| {
        (
            code,
            Joined {
                generation: -1,
                protocol: String::new(),
                leader: String::new(),
                member,
                members: Vec::new(),
            },
        )
    };
    let (code, joined) = match group {
        Err(refusal) => refused(refusal.code, member),
        Ok(group) => match group.join(join).await {
            Ok(joined) => (Code::None, joined),
            Err(GroupError::MemberIdRequired(id)) => refused(Code::MemberIdRequired, id),
            Err(error) => refused(error.into(), member),
        },
    };
    let mut out = reply(version >= 2);
    out.code(code)
        .i32(joined.generation)
        .string(&joined.protocol)
        .string(&joined.leader)
        .string(&joined.member);
    out.array(joined.members, |out, member| {
        out.string(&member.who.member);
        if version >= 5 {
            out.nullable_string(member.who.instance.as_deref());
        }
        out.i32(member.metadata.len() as i32).share(member.metadata);
    });
    Ok(out)
}

pub(super) async fn sync(session: &Session, request: Request) -> Parsed<Writer> {
    let Request { version, mut body, credit, .. } = request;
    let (name, generation, who) = (body.string()?, body.i32()?, identity(&mut body, version >= 3)?);
    let (shares, group) = (body.array(named_bytes)?, open(session, &name).await);
    drop((body, credit));
    let synced = async { Ok::<_, Code>(group?.sync(&who, generation, shares).await?) }.await;
    let (code, share) = synced.map_or_else(|code| (code, Bytes::new()), |share| (Code::None, share));
    let mut out = reply(version >= 1);
    out.code(code).i32(share.len() as i32).share(share);
    Ok(out)
}

pub(super) async fn heartbeat(session: &Session, mut request: Request) -> Parsed<Writer> {
    let body = &mut request.body;
    let (name, generation, who) = (body.string()?, body.i32()?, identity(body, request.version >= 3)?);
    let heard = async { Ok(open(session, &name).await?.heartbeat(&who, generation).await?) };
    Ok(code_alone(request.version, heard.await))
}

pub(super) async fn leave(session: &Session, mut request: Request) -> Parsed<Writer> {
    let (body, version) = (&mut request.body, request.version);
    let name = body.string()?;
    if version < 3 {
        let who = identity(body, false)?;
        let left = async { Ok(open(session, &name).await?.leave(&who).await?) };
        return Ok(code_alone(version, left.await));
    }
    let (members, mut codes) = (body.array(|body| identity(body, true))?, Vec::new());
    let left = async {
        let group = open(session, &name).await?;
        for who in &members {
            codes.push(match group.leave(who).await {
                // Clients look for the coordinator again only if the whole request has failed.
                Err(GroupError::NotCoordinator) => return Err(Code::NotCoordinator),
                left => left.map_or_else(Code::from, |()| Code::None),
            });
        }
        Ok(())
    };
    let mut out = code_alone(version, left.await);
    out.array(members.iter().zip(codes), |out, (who, code)| {
        out.string(&who.member).nullable_string(who.instance.as_deref()).code(code);
    });
    Ok(out)
}

fn code_alone(version: i16, outcome: Result<(), Code>) -> Writer {
    let mut out = reply(version >= 1);
    out.code(outcome.err().unwrap_or_default());
    out
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

fn named_bytes(body: &mut Reader) -> Parsed<(String, Bytes)> {
    Ok((body.string()?, Bytes::copy_from_slice(&body.nullable_bytes()?.unwrap_or_default())))
}
