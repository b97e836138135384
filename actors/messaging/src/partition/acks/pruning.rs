//! Forgets the acks of messages that are gone.

use geminga_log::Frontier;
use geminga_protocol::{Offset, Timestamp};

use super::Outboxes;
use crate::partition::context::Context;
use crate::state::{AckChange, Change, ReplicatedAcks};

/// The most of a subscription's acks that stay after their messages have gone, for a remote region that is restored
/// from a backup which has those messages.
const KEPT_BYTES: usize = 64 << 10;
/// The same while a remote region is absent, and may return.
const KEPT_FOR_ABSENT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(in crate::partition) struct Pruning {
    /// Where the oldest ledger started when that was last looked at.
    chain_start: Offset,
    /// What was gone from the log at a time. Its acks go once the remote regions have all from before then.
    gone: Option<(Frontier, Timestamp)>,
}

impl Pruning {
    pub fn upkeep(&mut self, outboxes: &Outboxes, cx: &mut Context) {
        if self.gone.is_none() && self.chain_start != cx.log().chain_start() {
            self.chain_start = cx.log().chain_start();
            self.gone = Some((cx.log().kept_from(), cx.now()));
        }
        let lacked_since = outboxes.lacked_by_any();
        let Some((kept_from, _)) = self.gone.take_if(|(_, at)| lacked_since.is_none_or(|since| since > *at))
        else {
            return;
        };
        let kept_bytes = if cx.state().absent.is_empty() { KEPT_BYTES } else { KEPT_FOR_ABSENT_BYTES };
        let is_worth_keeping =
            |acks: &ReplicatedAcks| outboxes.are_acks_kept(cx) && acks.acked.bytes() <= kept_bytes;
        let all = cx.state().replicated_acks.iter();
        let stale = all.filter(|(_, acks)| acks.acked.reaches_below(&kept_from) && !is_worth_keeping(acks));
        let names: Vec<_> = stale.map(|(name, _)| name.clone()).collect();
        for name in names {
            cx.record(Change::Acks(name, Some(AckChange::Pruned(kept_from.clone()))));
        }
    }
}
