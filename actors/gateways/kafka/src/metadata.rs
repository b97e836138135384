//! Metadata: the brokers, and which of them owns each partition.
//!
//! Brokers keep no copies, so a partition's only replica, and only one in sync, is its owner.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, stream};
use geminga_protocol::{ErrorCode, Result};
use geminga_security::Action;

use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::session::{Node, Session, node_id};
use crate::wire::{Reader, Writer};

const LOOKUPS_AT_ONCE: usize = 16;
/// In place of a set of permitted operations: they are not told.
const OPERATIONS_UNTOLD: i32 = i32::MIN;

pub(crate) async fn handle(session: &Session, request: Request) -> io::Result<Writer> {
    let Request { version, mut body, .. } = request;
    let named = body.nullable_array(Reader::string)?.filter(|names| version > 0 || !names.is_empty());
    let (is_listing, create) = (named.is_none(), named.is_some() && (version < 4 || body.bool()?));
    let allowed = &session.may(Action::Describe).await;
    let create = create && allowed.is_ok() && session.may(Action::AutoCreate).await.is_ok();
    let names = match (named, allowed) {
        (Some(names), _) => BTreeSet::from_iter(names),
        (None, Err(refusal)) if refusal.code == Code::TopicAuthorizationFailed => BTreeSet::new(),
        // The reply has no room for these errors, and an empty list would be believed.
        (None, Err(refusal)) => return Err(io::Error::other(refusal.message.clone())),
        (None, Ok(())) => all_names(session).await.map_err(io::Error::other)?,
    };
    let lookups = stream::iter(names).map(|name| async move {
        let owners = async {
            allowed.clone()?;
            owners(session, &name, create).await
        }
        .await;
        let owners = owners.map_err(|refusal| match refusal.code {
            Code::NotLeaderOrFollower | Code::RequestTimedOut => {
                Refusal { code: Code::LeaderNotAvailable, ..refusal }
            }
            _ => refusal,
        });
        (name, owners)
    });
    let mut topics: Vec<_> = lookups.buffered(LOOKUPS_AT_ONCE).collect().await;
    topics.retain(|(_, owners)| !is_listing || code_of(owners) != Code::UnknownTopicOrPartition);

    let nodes: Vec<Node> =
        session.broker.brokers().iter().filter_map(|broker| session.node(broker)).collect();
    let is_listed = |id: &i32| nodes.iter().any(|node| node.id == *id);
    // Every broker serves the admin calls, and this one is known to be alive.
    let controller = Some(node_id(session.broker.address())).filter(is_listed);

    let mut out = Writer::default();
    if version >= 3 {
        out.throttle();
    }
    out.array(&nodes, |out, node| {
        out.i32(node.id).string(&node.host).i32(node.port);
        if version >= 1 {
            out.nullable_string(None);
        }
    });
    if version >= 2 {
        out.string(&format!("geminga-{}", session.broker.catalog().region()));
    }
    if version >= 1 {
        out.i32(controller.or(nodes.first().map(|node| node.id)).unwrap_or(-1));
    }
    out.array(topics, |out, (name, owners)| {
        out.code(code_of(&owners)).string(&name);
        if version >= 1 {
            out.bool(false);
        }
        out.array((0..).zip(owners.unwrap_or_default()), |out, (index, owner)| {
            write_partition(out, version, index, Some(owner).filter(is_listed));
        });
        if version >= 8 {
            out.i32(OPERATIONS_UNTOLD);
        }
    });
    if version >= 8 {
        out.i32(OPERATIONS_UNTOLD);
    }
    Ok(out)
}

fn write_partition(out: &mut Writer, version: i16, index: i32, owner: Option<i32>) {
    out.code(if owner.is_some() { Code::None } else { Code::LeaderNotAvailable });
    out.i32(index).i32(owner.unwrap_or(-1));
    if version >= 7 {
        // No leader epoch.
        out.i32(-1);
    }
    let id = |out: &mut Writer, id| {
        out.i32(id);
    };
    out.array(owner, id).array(owner, id);
    if version >= 5 {
        out.array(None, id);
    }
}

/// The id of each partition's owner.
async fn owners(session: &Session, name: &str, create: bool) -> Result<Vec<i32>, Refusal> {
    let route = session.broker.lookup(&session.topic_name(name)?, create).await?;
    let ids: Vec<_> = route.brokers.iter().map(|broker| node_id(broker)).collect();
    Ok(route.owners.iter().map(|owner| ids[*owner as usize]).collect())
}

async fn all_names(session: &Session) -> Result<BTreeSet<String>> {
    let (catalog, mut names, mut after) = (session.broker.catalog(), BTreeSet::new(), None);
    loop {
        let page = match catalog.list_topics(&session.namespace, after.as_ref()).await {
            Err(error) if error.code() == ErrorCode::NOT_FOUND => Vec::new(),
            page => page?,
        };
        let Some(last) = page.last() else { return Ok(names) };
        names.extend(page.iter().filter(|name| name.is_persistent()).map(|name| name.local_name().into()));
        after = Some(last.clone());
    }
}
