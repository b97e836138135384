//! The rule: which of a partition's data ledgers make one chain.
//!
//! A ledger may hold entries past the start of the next, which its takeover found uncommitted. Say that A has
//! offsets 0..11 and B starts at 10. If offset 10 of A is on one node of three, A simply ends at 10. If it is on two,
//! both may have been confirmed, and the log has forked: two copies of the store were in use. The side that the
//! store lists then stays, and the other becomes a topic in the trash.

use geminga_protocol::Offset;

/// A data ledger that has entries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: Offset,
    /// Up to here, its messages may have been confirmed for all that is known.
    pub firm_end: Offset,
    pub is_listed: bool,
}

/// Places in the list of spans, in order.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Order {
    pub chain: Vec<usize>,
    pub displaced: Vec<usize>,
    /// Whether some of those hold confirmed messages.
    pub has_forked: bool,
}

/// `spans` are in the order in which the ledgers were made.
pub(crate) fn arrange(spans: &[Span]) -> Order {
    let mut order = Order::default();
    for (place, span) in spans.iter().enumerate() {
        let overlaps = |earlier: &usize| span.start < spans[*earlier].firm_end;
        if span.is_listed {
            while let Some(earlier) = order.chain.pop_if(|last| overlaps(last) && !spans[*last].is_listed) {
                order.displaced.push(earlier);
                order.has_forked = true;
            }
            order.chain.push(place);
        } else if order.has_forked || order.chain.last().is_some_and(overlaps) {
            order.displaced.push(place);
            order.has_forked |= span.start < span.firm_end;
        } else {
            order.chain.push(place);
        }
    }
    order.displaced.sort_unstable();
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arranged(spans: &[(Offset, Offset, bool)]) -> (Vec<usize>, Vec<usize>, bool) {
        let span = |&(start, firm_end, is_listed): &_| Span { start, firm_end, is_listed };
        let order = arrange(&spans.iter().map(span).collect::<Vec<_>>());
        (order.chain, order.displaced, order.has_forked)
    }

    #[test]
    fn ledgers_that_follow_each_other_are_one_chain_even_across_a_hole() {
        let spans = [(0, 10, true), (10, 10, false), (10, 20, false), (30, 40, false)];
        assert_eq!(arranged(&spans), (vec![0, 1, 2, 3], vec![], false));
    }

    #[test]
    fn after_a_fork_the_side_that_the_store_lists_stays_whichever_came_first() {
        let spans = [(0, 10, true), (10, 15, false), (10, 12, true), (15, 20, false)];
        assert_eq!(arranged(&spans), (vec![0, 2], vec![1, 3], true));
        let spans = [(0, 10, true), (10, 12, true), (10, 15, false), (15, 20, false)];
        assert_eq!(arranged(&spans), (vec![0, 1], vec![2, 3], true));
    }

    #[test]
    fn a_ledger_with_nothing_confirmed_is_no_fork() {
        let spans = [(0, 10, false), (0, 0, false), (10, 20, false)];
        assert_eq!(arranged(&spans), (vec![0, 2], vec![1], false));
    }
}
