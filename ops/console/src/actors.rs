//! The supervision tree, cut to a size that a page can show.

use geminga_runtime::ActorTree;
use serde::Serialize;

const CHILDREN_MAX: usize = 100;
const ACTORS_MAX: usize = 5000;

#[derive(Serialize)]
pub(crate) struct Branch {
    kind: &'static str,
    name: String,
    /// How many of its children have failed.
    failures: u64,
    children: Vec<Branch>,
    /// How many more children it has.
    more: usize,
}

pub(crate) fn outline(tree: &ActorTree) -> Branch {
    branch(tree, ACTORS_MAX)
}

/// Siblings share `room` evenly, so a crowded branch cannot hide the others.
fn branch(actor: &ActorTree, room: usize) -> Branch {
    let mut children = actor.children();
    let (total, shown) = (children.len(), children.len().min(CHILDREN_MAX).min(room));
    if shown < total {
        children.sort_by_key(|child| child.child_failures() == 0);
    }
    Branch {
        kind: actor.kind(),
        name: actor.name().into(),
        failures: actor.child_failures(),
        children: children[..shown].iter().map(|child| branch(child, room / shown - 1)).collect(),
        more: total - shown,
    }
}
