//! Who must read a level before it can be active.

use geminga_protocol::admin::StorageNodeState;
use geminga_protocol::{Error, ErrorCode, Result};
use geminga_runtime::Level;
use geminga_storage::NodeRecord;

use crate::RegionServices;

/// The most that a message names.
const NAMED_MAX: usize = 10;

/// Brokers, storage nodes and regions, each by its name with the highest level that it reads.
#[derive(Default)]
pub(super) struct Readers(Vec<(String, Level)>);

impl Readers {
    /// The region's live brokers, and its storage nodes whether they are up or down, unless they have left or were given up.
    ///
    /// A broker that is down does not count, since it keeps nothing and another can take its place.
    pub async fn of_region(services: &RegionServices) -> Result<Self> {
        let mut readers = Self::default();
        let own_address = &services.cluster.me.address;
        readers.add(format!("broker {own_address}"), services.env.levels.readable());
        let brokers = services.levels.of_brokers().await?;
        for (address, level) in brokers.into_iter().filter(|(address, _)| address != own_address) {
            readers.add(format!("broker {address}"), level);
        }

        let stored = services.metadata.list_all::<NodeRecord>(NodeRecord::PREFIX).await?;
        let mut nodes: Vec<_> = stored.into_iter().map(|(_, node)| node.value).collect();
        // Telling which have left reads every ledger's record, so it is done only where it can matter.
        if nodes.iter().any(|node| node.level != services.env.levels.readable()) {
            let mut left = services.ledgers.status().await?.storage_nodes;
            left.retain(|node| matches!(node.state, StorageNodeState::Left | StorageNodeState::GivenUp));
            nodes.retain(|node| !left.iter().any(|left| left.id == node.id.to_string()));
        }
        for node in nodes {
            let place = node.address.map(|address| format!(" at {address}")).unwrap_or_default();
            readers.add(format!("storage node {}{place}", node.id), node.level);
        }
        Ok(readers)
    }

    pub fn add(&mut self, name: String, level: Level) {
        self.0.push((name, level));
    }

    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn lowest(&self) -> Level {
        self.0.iter().map(|(_, level)| *level).min().unwrap_or_default()
    }

    pub fn highest(&self) -> Level {
        self.0.iter().map(|(_, level)| *level).max().unwrap_or_default()
    }

    /// Those that do not read a level, in words, if there are any.
    pub fn below(&self, level: Level) -> Option<String> {
        let lacking = self.0.iter().filter(|(_, reads)| *reads < level);
        let mut named: Vec<_> =
            lacking.map(|(name, reads)| format!("{name} reads only level {reads}")).collect();
        if named.len() > NAMED_MAX {
            let rest = named.split_off(NAMED_MAX).len();
            named.push(format!("{rest} more are behind"));
        }
        Some(named.join(", ")).filter(|named| !named.is_empty())
    }

    /// Fails, naming who does not read a level.
    pub fn require(&self, level: Level) -> Result<()> {
        let Some(lacking) = self.below(level) else { return Ok(()) };
        let advice = "upgrade them first. If one is gone for good, decommission or give up the node, or retire the region";
        Err(Error::new(
            ErrorCode::BUSY,
            format!("format level {level} cannot be active while {lacking}: {advice}"),
        ))
    }
}
