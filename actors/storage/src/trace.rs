//! The spans of an append that holds traced entries, from its arrival to its sync.

use futures::FutureExt;
use geminga_runtime::trace::{SpanKind, Tracer};

use crate::log::Log;
use crate::{Answer, Append, RUN_ENTRIES_MAX};

#[inline(never)]
pub(crate) fn append(log: &Log, tracer: &Tracer, append: Append) -> Answer<()> {
    let start = |parent| {
        let span = tracer.start("storage append", SpanKind::Server, Some(parent))?;
        let span = span.text("geminga.storage_node", log.node).number("geminga.ledger", append.ledger.0);
        Some(span.number("geminga.entries", append.entries.len() as u64))
    };
    let spans: Vec<_> = append.traces.iter().copied().take(RUN_ENTRIES_MAX).filter_map(start).collect();
    let class = append.class.into();
    let end = move |outcome: &Result<_, _>| spans.into_iter().for_each(|span| span.end_as(outcome));
    log.append(append, class).inspect(end).boxed()
}
