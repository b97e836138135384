//! Which ensemble a writer should have next.

use geminga_storage::NodeId;

use crate::LedgerSpec;
use crate::roster::{Roster, Seen};

/// The next ensemble, unless `members` is the best there is. No spare comes from `avoid`.
pub(super) fn next(
    roster: &mut Roster,
    spec: &LedgerSpec,
    members: &[NodeId],
    troubled: &[NodeId],
    avoid: &[NodeId],
) -> Option<Vec<NodeId>> {
    let working = members.iter().copied().filter(|node| !troubled.contains(node));
    let doubled = roster.doubled(members, spec.class);
    let (mut unwanted, mut nodes): (Vec<_>, Vec<_>) =
        working.partition(|node| roster.standing(*node).is_unwanted() || Some(*node) == doubled);
    roster.top_up(&mut nodes, spec, &[members, avoid].concat());
    // A node that has caused no trouble stays until there is a spare for it.
    unwanted.sort_by_key(|node| roster.standing(*node).lost);
    nodes.extend(unwanted);
    if nodes.len() < spec.ack_quorum.into() {
        // Any of them may be the first to come back.
        nodes.extend(troubled);
    }
    // One that never will only raises the number of answers that a recovery needs.
    let is_gone = |node: &NodeId| roster.standing(*node).seen == Seen::Replaced;
    nodes.sort_by_key(is_gone);
    let present = nodes.iter().filter(|node| !is_gone(node)).count();
    nodes.truncate(present.clamp(spec.ack_quorum.into(), spec.replicas.into()));
    let same = nodes.len() == members.len() && nodes.iter().all(|node| members.contains(node));
    (!same).then_some(nodes)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use geminga_storage::{Health, NodeRecord, StorageError};

    use super::*;
    use crate::LedgerClass;
    use crate::roster::Listing;

    /// Nodes that nobody has asked yet, each with a lease or without.
    fn roster(leased: &[bool]) -> Roster {
        let mut roster = Roster::new(Duration::from_secs(30));
        for (leased, id) in leased.iter().zip(0..) {
            let record = NodeRecord {
                id: NodeId(id),
                address: Some(format!("node{id}")),
                zone: String::new(),
                level: Default::default(),
            };
            roster
                .list(Listing { record, life: leased.then_some(1), leaving: false, given_up_at: None }, || 0);
        }
        roster
    }

    fn spec() -> LedgerSpec {
        LedgerSpec { replicas: 3, ack_quorum: 2, class: LedgerClass::Data, label: String::new() }
    }

    #[test]
    fn a_broker_that_has_just_started_passes_over_nodes_with_no_lease() {
        assert_eq!(roster(&[false, true, false, true]).place(&spec()).unwrap(), [1, 3].map(NodeId));
    }

    #[test]
    fn two_lives_of_one_address_never_share_an_ensemble() {
        let mut roster = roster(&[true; 4]);
        roster.nodes.get_mut(&NodeId(1)).unwrap().record.address = Some("node0".into());
        assert_eq!(roster.place(&spec()).unwrap(), [0, 2, 3].map(NodeId));
        let mut nodes = vec![NodeId(0)];
        roster.top_up(&mut nodes, &spec(), &[]);
        assert_eq!(nodes, [0, 2, 3].map(NodeId));
    }

    #[test]
    fn a_zone_keeps_its_place_through_a_restart_and_gets_it_back_after_a_loss() {
        let (mut roster, now) = (roster(&[true; 4]), tokio::time::Instant::now());
        for (node, zone) in roster.nodes.values_mut().zip(["a", "a", "b", "c"]) {
            node.record.zone = zone.into();
        }
        let next = |roster: &mut Roster, members: &[u64], troubled: &[NodeId]| {
            let members: Vec<_> = members.iter().copied().map(NodeId).collect();
            Vec::from_iter(
                next(roster, &spec(), &members, troubled, &[]).into_iter().flatten().map(|id| id.0),
            )
        };
        let silence = || Err(StorageError::Unreachable(String::new()));
        roster.probed(NodeId(3), silence(), now);
        assert_eq!(next(&mut roster, &[0, 2, 3], &[NodeId(3)]), [0, 2]);
        roster.probed(NodeId(3), silence(), now + Duration::from_secs(30));
        assert_eq!(next(&mut roster, &[0, 2], &[]), [0, 2, 1]);
        let back = &mut roster.nodes.get_mut(&NodeId(3)).unwrap().standing;
        (back.seen, back.lost) = (Seen::Answering(Health::Up), false);
        assert_eq!(next(&mut roster, &[0, 2, 1], &[]), [0, 2, 3]);
    }

    #[test]
    fn a_node_that_came_back_empty_leaves_though_there_is_no_spare() {
        let (mut roster, members) = (roster(&[true; 3]), [0, 1, 2].map(NodeId));
        roster.refused(NodeId(0), &StorageError::WrongNode { expected: NodeId(0), found: NodeId(9) });
        for troubled in [&members[..0], &members[..2]] {
            let mut nodes = next(&mut roster, &spec(), &members, troubled, &[]).unwrap();
            nodes.sort();
            assert_eq!(nodes, members[1..]);
        }
    }
}
