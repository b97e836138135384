//! Metadata: the brokers, and which of them owns each partition.
//!
//! Tools count a partition's replicas, and those in sync, so the counts are the storage nodes' own. The ids have
//! to be brokers', which keep no copies: the owner's, and then those of the brokers after it.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, stream};
use geminga_protocol::{ErrorCode, Result};
use geminga_security::Action;

use crate::api::Request;
use crate::errors::{Code, Refusal, code_of};
use crate::session::{NODE_IDS, Node, Session, node_id};
use crate::wire::{Parsed, Reader, Writer};

const LOOKUPS_AT_ONCE: usize = 16;
/// In place of a set of permitted operations: they are not told.
const OPERATIONS_UNTOLD: i32 = i32::MIN;

/// Where a topic is.
#[derive(Default)]
struct Placement {
    /// The id of each partition's owner.
    owners: Vec<i32>,
    replicas: usize,
}

pub(crate) async fn handle(session: &Session, request: Request) -> io::Result<Writer> {
    let mut out = request.reply();
    let Request { version, mut body, .. } = request;
    let named = body
        .nullable_array(|body| read_name(body, version))?
        .filter(|names| version > 0 || !names.is_empty());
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
        let placement = async {
            allowed.clone()?;
            placement(session, &name, create).await
        }
        .await;
        let placement = placement.map_err(|refusal| match refusal.code {
            Code::NotLeaderOrFollower | Code::RequestTimedOut => {
                Refusal { code: Code::LeaderNotAvailable, ..refusal }
            }
            _ => refusal,
        });
        (name, placement)
    });
    let mut topics: Vec<_> = lookups.buffered(LOOKUPS_AT_ONCE).collect().await;
    topics.retain(|(_, placement)| !is_listing || code_of(placement) != Code::UnknownTopicOrPartition);
    let in_sync_max = session.broker.writable_storage_nodes();

    let nodes: Vec<Node> =
        session.broker.brokers().iter().filter_map(|broker| session.node(broker)).collect();
    // Every broker serves the admin calls, and this one is known to be alive.
    let controller =
        Some(node_id(session.broker.address())).filter(|id| nodes.iter().any(|node| node.id == *id));

    if version >= 3 {
        out.throttle();
    }
    out.array(&nodes, |out, node| {
        out.i32(node.id).string(&node.host).i32(node.port);
        if version >= 1 {
            out.nullable_string(None);
        }
        out.tags();
    });
    if version >= 2 {
        out.string(&format!("geminga-{}", session.broker.catalog().region()));
    }
    if version >= 1 {
        out.i32(controller.or(nodes.first().map(|node| node.id)).unwrap_or(-1));
    }
    out.array(topics, |out, (name, placement)| {
        out.code(code_of(&placement)).string(&name);
        if version >= 10 {
            // No topic id.
            out.raw(&[0; 16]);
        }
        if version >= 1 {
            out.bool(false);
        }
        let Placement { owners, replicas } = placement.unwrap_or_default();
        out.array((0..).zip(owners), |out, (index, owner)| {
            let at = nodes.iter().position(|node| node.id == owner);
            let (before, after) = nodes.split_at(at.unwrap_or(0));
            let replicas = after.iter().chain(before).map(|node| node.id).chain(NODE_IDS..).take(replicas);
            write_partition(out, version, index, at.map(|_| owner), replicas, in_sync_max);
        });
        if version >= 8 {
            out.i32(OPERATIONS_UNTOLD);
        }
        out.tags();
    });
    if version >= 8 {
        out.i32(OPERATIONS_UNTOLD);
    }
    out.tags();
    Ok(out)
}

fn read_name(body: &mut Reader, version: i16) -> Parsed<String> {
    if version >= 10 {
        body.uuid()?;
    }
    let name = body.string()?;
    body.tags().map(|()| name)
}

fn write_partition(
    out: &mut Writer,
    version: i16,
    index: i32,
    owner: Option<i32>,
    replicas: impl Iterator<Item = i32> + Clone,
    in_sync_max: usize,
) {
    out.code(if owner.is_some() { Code::None } else { Code::LeaderNotAvailable });
    out.i32(index).i32(owner.unwrap_or(-1));
    if version >= 7 {
        // No leader epoch.
        out.i32(-1);
    }
    let id = |out: &mut Writer, id| {
        out.i32(id);
    };
    out.array(replicas.clone(), id).array(replicas.take(in_sync_max), id);
    if version >= 5 {
        out.array(None, id);
    }
    out.tags();
}

async fn placement(session: &Session, name: &str, create: bool) -> Result<Placement, Refusal> {
    let name = session.topic_name(name)?;
    let route = session.broker.lookup(&name, create).await?;
    let ids: Vec<_> = route.brokers.iter().map(|broker| node_id(broker)).collect();
    Ok(Placement {
        owners: route.owners.iter().map(|owner| ids[*owner as usize]).collect(),
        replicas: session.broker.catalog().topic(&name).await?.policies.replicas.into(),
    })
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
