//! The spans of an append that holds traced entries, from its arrival to its sync.

use futures::FutureExt;
use geminga_runtime::trace::{Span, SpanKind, Tracer};

use crate::{Answer, Append, NodeId, RUN_ENTRIES_MAX};

#[inline(never)]
pub(crate) fn start(tracer: &Tracer, node: NodeId, append: &Append) -> Vec<Span> {
    let start = |parent| {
        let span = tracer.start("storage append", SpanKind::Server, Some(parent))?;
        let span = span.text("geminga.storage_node", node).number("geminga.ledger", append.ledger.0);
        Some(span.number("geminga.entries", append.entries.len() as u64))
    };
    append.traces.iter().copied().take(RUN_ENTRIES_MAX).filter_map(start).collect()
}

#[inline(never)]
pub(crate) fn end_with(spans: Vec<Span>, answer: Answer<()>) -> Answer<()> {
    answer.inspect(|outcome| spans.into_iter().for_each(|span| span.end_as(outcome))).boxed()
}
