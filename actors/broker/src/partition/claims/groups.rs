//! Where a consumer group's claims differ from a subscription's.
//!
//! A commit claims the messages below it by their ids, as acks do. Those that are gone from the log have no ids
//! to give, so the group's start rises over them. The start is also what says that the group has a position.

use std::ops::Range;

use geminga_protocol::Offset;
use geminga_protocol::admin::Commit;

use crate::ids::{self, Frontier};
use crate::offsets::OffsetSet;
use crate::partition::{Cx, Partition};
use crate::state::{Change, ClaimChange, GroupChange, SubscriptionId, within};

impl Partition {
    /// Claims the offsets below a commit that is about to be recorded.
    pub(in crate::partition) fn claim_commit(
        &mut self,
        id: SubscriptionId,
        offsets: Range<Offset>,
        cx: &mut Cx,
    ) {
        // A commit from before another region's reset would undo that everywhere but here.
        let Some((name, _)) = self.state.claimed(id).filter(|(_, known)| !known.seek_due) else { return };
        let name = name.clone();
        self.claim_passed(id, Frontier::new(), cx);
        if !offsets.is_empty() {
            self.note_unclaimed();
            self.claim(&name, vec![ClaimChange::Committed(offsets.into())], None, cx);
        }
    }

    pub(super) fn claim_passed(&mut self, id: SubscriptionId, passed: Frontier, cx: &mut Cx) {
        if let Some((name, _)) = self.state.claimed(id).filter(|(_, known)| !known.has_passed(&passed)) {
            self.claim(&name.clone(), vec![ClaimChange::Passed(passed)], None, cx);
        }
    }

    /// Begins a generation at a commit. It takes over the claims that are below `undone`.
    pub(super) fn begin_reset(&mut self, id: SubscriptionId, commit: Commit, undone: &Frontier, cx: &mut Cx) {
        let Some((name, generation)) = self.next_generation(id) else { return };
        let mut claims = vec![ClaimChange::Began(generation, None)];
        claims.extend(
            self.claims_below(id, &commit, undone).unwrap_or(vec![ClaimChange::Started(Frontier::new())]),
        );
        self.note_unclaimed();
        // The generation is whole in its first record: should the rest be lost, it is applied as another region's.
        self.claim(&name, claims, None, cx);
        let (offset, marks) =
            (within(&commit, self.log.range().end), self.log.index.read().marks.origins.clone());
        let changes = [GroupChange::Reset, GroupChange::Committed(commit, offset)]
            .map(|change| Change::Group(id, change));
        let applied = Change::Claims(name.clone(), Some(ClaimChange::Applied(marks)));
        self.record(changes.into_iter().chain([applied]), None, cx);
        self.claims.behind.remove(&name);
    }

    /// The steps that give a new generation what stays claimed at a commit. One below the log claims nothing.
    ///
    /// They go by id, since a frontier would also cover the messages that this region never had.
    fn claims_below(
        &self,
        id: SubscriptionId,
        commit: &Commit,
        undone: &Frontier,
    ) -> Option<Vec<ClaimChange>> {
        let ((_, known), log) = (self.state.claimed(id)?, self.log.range());
        let offset = Some(within(commit, log.end)).filter(|offset| *offset >= log.start)?;
        let mut unclaimed: OffsetSet = known.unclaimed.ranges_in(0..offset).collect();
        // What the last commit claimed is lost if another region has reset the group since.
        let group = self.state.subscriptions.get(&id)?.group.clone().filter(|_| !known.seek_due);
        unclaimed.insert_range(group.unwrap_or_default().newly_claimed(commit, log));

        // The claims on ledgers that are gone may have been forgotten.
        let mut start = self.log.index.read().gone();
        for (origin, below) in known.start.iter().flatten() {
            ids::raise(&mut start, origin, ids::at(undone, origin).min(*below));
        }
        let acked = known.acked.below(undone);
        Some(vec![
            ClaimChange::Started(start),
            ClaimChange::Received(acked),
            ClaimChange::Committed(unclaimed),
        ])
    }

    /// Takes in what other regions have finished, after their reset if one is due.
    pub(super) fn apply_to_group(
        &mut self,
        id: SubscriptionId,
        is_reset: bool,
        done: OffsetSet,
        cx: &mut Cx,
    ) {
        if self.state.claimed(id).is_some_and(|(_, known)| known.start.is_some()) {
            let claimed = GroupChange::Claimed(done, self.log.index.read().earliest());
            let changes = is_reset.then_some(GroupChange::Reset).into_iter().chain([claimed]);
            self.record(changes.map(|change| Change::Group(id, change)), None, cx);
        }
    }
}
