//! The broker's spans. An entry's envelope names the span that stored it here, which all later work continues.

use geminga_entry::Entry;
use geminga_protocol::trace::{Parents, TraceContext};
use geminga_protocol::{Result, SubscriptionName};
use geminga_runtime::trace::{Span, SpanKind};

use crate::{PartitionHandle, Replicated};

const COUNT: &str = "messaging.batch.message_count";

impl PartitionHandle {
    fn span(&self, name: &'static str, kind: SpanKind, parent: Option<TraceContext>) -> Option<Span> {
        Some(
            self.0.shared.services.env.tracer.start(name, kind, parent)?.on(&self.topic().name, self.index()),
        )
    }

    /// Starts the span of sending a traced entry to a remote region, and gives the entry as it is to be sent.
    #[inline(never)]
    pub fn trace_shipping(&self, entry: &Entry, remote: &str) -> Option<(Span, Entry)> {
        let span = self.span("replicate", SpanKind::Client, Some(entry.envelope.trace?))?;
        let mut entry = entry.clone();
        let span = adopt(span, &mut entry).text("geminga.to_region", remote);
        Some((span, entry))
    }

    /// Starts the spans of storing the traced ones among another region's entries.
    #[inline(never)]
    pub(crate) fn trace_replicated(&self, entries: &mut [Replicated]) -> Vec<Span> {
        let start = |Replicated { entry, .. }: &mut Replicated| {
            let span = self.span("store", SpanKind::Server, Some(entry.envelope.trace?))?;
            Some(adopt(span, entry).text("geminga.origin_region", &entry.envelope.origin.region))
        };
        entries.iter_mut().filter_map(start).collect()
    }
}

fn adopt(span: Span, entry: &mut Entry) -> Span {
    entry.envelope.trace = Some(span.context());
    span.number(COUNT, entry.envelope.count.into()).number("geminga.bytes", entry.body.len() as u64)
}

#[inline(never)]
pub(super) fn store(
    partition: &PartitionHandle,
    entry: Option<&mut Entry>,
    stated: &Parents,
) -> Option<Span> {
    let found = entry.as_deref().map(Entry::trace_parents).unwrap_or_default();
    let mut parents = stated.iter().chain(found.iter());
    let span = partition.span("store", SpanKind::Server, parents.next())?.linked(parents);
    Some(match entry {
        Some(entry) => adopt(span, entry).text("messaging.client.id", &entry.envelope.producer),
        None => span,
    })
}

#[inline(never)]
pub(super) fn stored<T>(span: Span, outcome: &Result<T>) {
    match outcome {
        Ok(_) => span.end(),
        Err(error) => span.text("error.type", format_args!("{:?}", error.code())).end_as(outcome),
    }
}

#[inline(never)]
pub(super) fn deliver(
    partition: &PartitionHandle,
    to: Option<&SubscriptionName>,
    entry: &Entry,
    messages: u64,
) {
    let Some(span) = partition.span("deliver", SpanKind::Internal, entry.envelope.trace) else { return };
    let span = span.number(COUNT, messages).number("geminga.offset", entry.envelope.offset);
    to.into_iter().fold(span, |span, name| span.text("messaging.destination.subscription.name", name)).end();
}
