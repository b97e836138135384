//! The spans of the entries that are traced, from their append to their commit.

use std::collections::VecDeque;
use std::ops::Range;

use geminga_protocol::trace::TraceContext;
use geminga_runtime::trace::{Span, SpanKind, Tracer};
use geminga_storage::{EntryId, LedgerId};

use crate::LedgerSpec;

/// In order of entry. It is bounded as the uncommitted entries are.
#[derive(Default)]
pub(super) struct Spans(VecDeque<(EntryId, Span)>);

impl Spans {
    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline(never)]
    pub fn start(
        &mut self,
        tracer: &Tracer,
        parent: TraceContext,
        (ledger, entry): (LedgerId, EntryId),
        spec: &LedgerSpec,
    ) {
        let Some(span) = tracer.start("ledger append", SpanKind::Client, Some(parent)) else { return };
        let span = span
            .number("geminga.ledger", ledger.0)
            .number("geminga.entry", entry)
            .number("geminga.replicas", spec.replicas.into())
            .number("geminga.ack_quorum", spec.ack_quorum.into());
        self.0.push_back((entry, span));
    }

    /// What a storage node's spans for a run continue from.
    #[inline(never)]
    pub fn within(&self, run: Range<EntryId>) -> Vec<TraceContext> {
        let from = self.0.range(self.0.partition_point(|(entry, _)| *entry < run.start)..);
        from.take_while(|(entry, _)| *entry < run.end).map(|(_, span)| span.context()).collect()
    }

    #[inline(never)]
    pub fn committed(&mut self, entries: u64) {
        while let Some((_, span)) = self.0.pop_front_if(|(entry, _)| *entry < entries) {
            span.end();
        }
    }
}
