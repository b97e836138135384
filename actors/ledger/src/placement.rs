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

/// Chooses up to `count` nodes to join `members`.
///
/// Each comes from the zone that has the fewest copies so far, and among equals is the node that has
/// waited longest, so that ledgers spread evenly. No two have one address: of those, all but one are gone.
pub(crate) fn choose<'a>(
    candidates: &[Candidate<'a>],
    mut members: Vec<Candidate<'a>>,
    count: usize,
) -> Vec<NodeId> {
    let before = members.len();
    for _ in 0..count {
        let is_free = |node: &&Candidate| members.iter().all(|member| member.address != node.address);
        let rank = |node: &&Candidate| (members.iter().filter(|it| it.zone == node.zone).count(), node.turn);
        let Some(best) = candidates.iter().filter(is_free).min_by_key(rank) else { break };
        members.push(*best);
    }
    members[before..].iter().map(|node| node.id).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(zones: &[&'static str]) -> Vec<Candidate<'static>> {
        let places = zones.iter().zip(["p", "q", "r", "s", "t"]).zip(0..);
        places
            .map(|((zone, at), id)| Candidate { id: NodeId(id), zone, address: Some(at), turn: id })
            .collect()
    }

    #[test]
    fn every_zone_gets_a_copy_before_any_gets_two() {
        let chosen = choose(&nodes(&["a", "a", "a", "b", "c"]), vec![], 4);
        assert_eq!(chosen, [0, 3, 4, 1].map(NodeId));
    }

    #[test]
    fn a_replacement_comes_from_the_zone_that_lost_its_copy() {
        let nodes = nodes(&["a", "b", "a", "b", "c"]);
        assert_eq!(choose(&nodes, nodes[..2].to_vec(), 1), [NodeId(4)]);
    }

    #[test]
    fn too_few_candidates_are_all_chosen() {
        assert_eq!(choose(&nodes(&["", ""]), vec![], 3), [0, 1].map(NodeId));
    }
}
