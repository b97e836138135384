//! Which storage nodes get a ledger's copies.

use geminga_storage::NodeId;

/// A node that could take a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    pub id: NodeId,
    pub zone: &'a str,
    pub address: Option<&'a str>,
    /// When it was last chosen, in any unit that rises.
    pub turn: u64,
}

/// Chooses up to `count` nodes to join others that are in the zones `taken`.
///
/// Each comes from the zone that has the fewest copies so far, and among equals is the node that has
/// waited longest, so that ledgers spread evenly. No two have one address: of those, all but one are gone.
pub(crate) fn choose<'a>(
    mut candidates: Vec<Candidate<'a>>,
    mut taken: Vec<&'a str>,
    count: usize,
) -> Vec<NodeId> {
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let rank = |node: &Candidate| (taken.iter().filter(|zone| **zone == node.zone).count(), node.turn);
        let Some(best) = (0..candidates.len()).min_by_key(|&at| rank(&candidates[at])) else { break };
        let node = candidates.remove(best);
        candidates.retain(|other| other.address.is_none() || other.address != node.address);
        taken.push(node.zone);
        chosen.push(node.id);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(zones: &[&'static str]) -> Vec<Candidate<'static>> {
        zones
            .iter()
            .zip(0..)
            .map(|(zone, id)| Candidate { id: NodeId(id), zone, address: None, turn: id })
            .collect()
    }

    #[test]
    fn every_zone_gets_a_copy_before_any_gets_two() {
        let chosen = choose(nodes(&["a", "a", "a", "b", "c"]), vec![], 4);
        assert_eq!(chosen, [0, 3, 4, 1].map(NodeId));
    }

    #[test]
    fn a_replacement_comes_from_the_zone_that_lost_its_copy() {
        assert_eq!(choose(nodes(&["a", "b", "c"]), vec!["a", "b"], 1), [NodeId(2)]);
    }

    #[test]
    fn too_few_candidates_are_all_chosen() {
        assert_eq!(choose(nodes(&["", ""]), vec![], 3), [0, 1].map(NodeId));
    }
}
