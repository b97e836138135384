//! A node's place among the format levels: it follows the active one, and does not run below it.

use std::time::Duration;

use geminga_metadata::{ActiveLevel, Metadata};
use geminga_runtime::{Level, Levels};
use tokio::time::timeout;

use crate::{NodeError, Resources};

/// Gives the node levels of its own, and a store that takes no write from it once it is below the active one.
pub fn fence(resources: &mut Resources) {
    let readable = resources.env.levels.readable();
    resources.env.levels = Levels::reading(readable);
    resources.metadata = ActiveLevel::fence(&resources.metadata, readable);
}

/// Keeps `levels` at the region's active level, and returns once that is one that the node does not read.
pub async fn follow(metadata: Metadata, levels: Levels) -> NodeError {
    let active = ActiveLevel::new(metadata);
    let mut changes = active.watch();
    let mut following = std::pin::pin!(active.run());
    loop {
        tokio::select! {
            biased;
            _ = changes.changed() => {}
            () = &mut following => unreachable!("a view is followed for as long as it is polled"),
        }
        if let Err(refusal) = check("region", active.current(), &levels) {
            return refusal;
        }
        levels.learn(active.current());
    }
}

/// Fails if the instance is at a level that the node does not read. A region can start without the global store.
pub async fn check_instance(
    global: Option<Metadata>,
    levels: Levels,
    wait: Duration,
) -> Result<(), NodeError> {
    let Some(global) = global else { return Ok(()) };
    match timeout(wait, ActiveLevel::new(global).refresh()).await {
        Ok(Ok(active)) => check("instance", active, &levels),
        Ok(Err(_)) | Err(_) => Ok(()),
    }
}

fn check(whose: &str, active: Level, levels: &Levels) -> Result<(), NodeError> {
    let readable = levels.readable();
    if active <= readable {
        return Ok(());
    }
    Err(NodeError::new(format!(
        "the {whose} is at format level {active}, and this build reads up to level {readable}: upgrade this node"
    )))
}
