//! Metadata: the brokers, and which of them owns each partition.
//!
//! Brokers keep no copies, so a partition's only replica, and only one in sync, is its owner.

use std::collections::BTreeSet;
use std::io;

use futures::{StreamExt, stream};
use geminga_protocol::{Remedy, Result};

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
    let names = match named {
        Some(names) => BTreeSet::from_iter(names),
        // The reply has no room for this error, and an empty list would be believed.
        None => all_names(session).await.map_err(io::Error::other)?,
    };
    let lookups = stream::iter(names).map(|name| async move {
        let owners = owners(session, &name, create).await;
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
    let route =
        session.broker.lookup(&session.topic_name(name)?, create).await.map_err(|error| {
            match error.remedy() {
                Remedy::Retry => Refusal::new(Code::LeaderNotAvailable, error.to_string()),
                _ => error.into(),
            }
        })?;
    let ids: Vec<_> = route.brokers.iter().map(|broker| node_id(broker)).collect();
    Ok(route.owners.iter().map(|owner| ids[*owner as usize]).collect())
}

async fn all_names(session: &Session) -> Result<BTreeSet<String>> {
    let (catalog, mut names, mut after) = (session.broker.catalog(), BTreeSet::new(), None);
    while let page @ [.., last] = &catalog.list_topics(&session.namespace, after.as_ref()).await?[..] {
        names.extend(page.iter().filter(|name| name.is_persistent()).map(|name| name.local_name().into()));
        after = Some(last.clone());
    }
    Ok(names)
}
