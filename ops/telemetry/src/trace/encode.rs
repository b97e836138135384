//! Spans as an OTLP request, named by the semantic conventions for messaging.

use bytes::Bytes;
use geminga_protocol::trace::TraceContext;
use geminga_runtime::trace::{SpanData, SpanKind};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status, span, status};
use prost::{Message, encoding};
use tokio::time::Instant;

use crate::exporter::{Source, attribute, now_ns, text};

/// W3C's flag.
const SAMPLED: u32 = 1;

/// The numbers of the fields that lead from a request to its spans.
const RESOURCE_SPANS: u32 = 1;
const SCOPE_SPANS: u32 = 2;
const SPANS: u32 = 2;

#[inline(never)]
pub(super) fn request(spans: Vec<SpanData>, source: &Source) -> Bytes {
    let (now, now_ns) = (Instant::now(), now_ns());
    let time_ns = |at: Instant| now_ns.saturating_sub((now - at).as_nanos() as u64);
    // Each level is appended as a field of the next, since encoding them nested measures every span once for each.
    let mut scope = ScopeSpans { scope: source.scope.clone(), ..Default::default() }.encode_to_vec();
    spans.into_iter().for_each(|data| encoding::message::encode(SPANS, &encode(data, time_ns), &mut scope));
    let mut resource =
        ResourceSpans { resource: source.resource.clone(), ..Default::default() }.encode_to_vec();
    encoding::bytes::encode(SCOPE_SPANS, &scope, &mut resource);
    let mut request = Vec::new();
    encoding::bytes::encode(RESOURCE_SPANS, &resource, &mut request);
    request.into()
}

fn encode(data: SpanData, time_ns: impl Fn(Instant) -> u64) -> Span {
    let mut attributes = Vec::with_capacity(data.attributes.len() + 6);
    attributes.extend(data.attributes.into_iter().map(|(key, value)| attribute(key, value)));
    let (kind, operation) = match data.kind {
        SpanKind::Internal => (span::SpanKind::Internal, None),
        SpanKind::Server => (span::SpanKind::Server, None),
        SpanKind::Client => (span::SpanKind::Client, Some("send")),
        SpanKind::Producer => (span::SpanKind::Producer, Some("send")),
        SpanKind::Consumer => (span::SpanKind::Consumer, Some("process")),
    };
    if let Some((topic, partition)) = &data.topic {
        attributes.extend([
            text("messaging.system", "geminga"),
            text("messaging.operation.name", data.name),
            text("messaging.destination.name", topic.as_str()),
            text("messaging.destination.partition.id", partition.to_string()),
        ]);
        attributes.extend(operation.map(|operation| text("messaging.operation.type", operation)));
    }
    if data.error.is_some() && !attributes.iter().any(|attribute| attribute.key == "error.type") {
        attributes.push(text("error.type", "_OTHER"));
    }
    let link = |TraceContext { trace_id, span_id, .. }| span::Link {
        trace_id: trace_id.into(),
        span_id: span_id.into(),
        flags: SAMPLED,
        ..Default::default()
    };
    Span {
        trace_id: data.context.trace_id.into(),
        span_id: data.context.span_id.into(),
        parent_span_id: data.parent.map(|parent| parent.span_id.into()).unwrap_or_default(),
        flags: SAMPLED,
        name: data.topic.map_or_else(|| data.name.into(), |(topic, _)| [data.name, topic.as_str()].join(" ")),
        kind: kind.into(),
        start_time_unix_nano: time_ns(data.start),
        end_time_unix_nano: time_ns(data.end),
        attributes,
        links: data.links.into_iter().map(link).collect(),
        status: data.error.map(|message| Status { message, code: status::StatusCode::Error.into() }),
        ..Default::default()
    }
}
