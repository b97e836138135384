//! Spans, as the actors see them. What samples and exports them is passed in.
//!
//! Work that is done only for tracing lives in modules named `trace`, behind one branch, and is never inlined.
//! That is how `integration/tracing-cost` finds it.

use std::fmt;
use std::sync::Arc;

use geminga_protocol::TopicName;
use geminga_protocol::trace::TraceContext;
use tokio::time::Instant;

/// Where a node's spans go. Neither call may wait.
pub trait SpanSink: fmt::Debug + Send + Sync + 'static {
    /// The context of a new span, if it is to be recorded.
    fn sample(&self, parent: Option<TraceContext>) -> Option<TraceContext>;

    /// Takes a span that has ended, or drops it.
    fn record(&self, span: Box<SpanData>);
}

/// Starts one node's spans. The default is off.
#[derive(Clone, Debug, Default)]
pub struct Tracer(Option<Arc<dyn SpanSink>>);

impl Tracer {
    /// One that is on.
    pub fn new(sink: Arc<dyn SpanSink>) -> Self {
        Self(Some(sink))
    }

    /// Whether it ever starts a span.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Starts a span if it is sampled. With no parent it begins a trace.
    #[inline(never)]
    pub fn start(&self, name: &'static str, kind: SpanKind, parent: Option<TraceContext>) -> Option<Span> {
        let sink = self.0.as_ref()?;
        let (context, start) = (sink.sample(parent)?, Instant::now());
        let (topic, attributes, links, error) = Default::default();
        let data =
            SpanData { name, kind, context, parent, start, end: start, topic, attributes, links, error };
        Some(Span { context, data: Some(Box::new(data)), sink: sink.clone() })
    }
}

/// A span's part in an exchange, as OpenTelemetry names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum SpanKind {
    Internal,
    Server,
    Client,
    Producer,
    Consumer,
}

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Value {
    Number(u64),
    Text(String),
}

/// All that is known of a span.
#[derive(Clone, Debug)]
pub struct SpanData {
    /// The operation.
    pub name: &'static str,
    /// Its part in an exchange.
    pub kind: SpanKind,
    /// Its trace and id.
    pub context: TraceContext,
    /// The span that caused it.
    pub parent: Option<TraceContext>,
    /// When it began.
    pub start: Instant,
    /// When it ended.
    pub end: Instant,
    /// The topic and partition that it worked on.
    pub topic: Option<(TopicName, u32)>,
    /// What else describes it.
    pub attributes: Vec<(&'static str, Value)>,
    /// Other spans that caused it.
    pub links: Vec<TraceContext>,
    /// Why it failed.
    pub error: Option<String>,
}

/// A span that is being recorded. One that is dropped before it is ended counts as failed.
#[derive(Debug)]
pub struct Span {
    context: TraceContext,
    data: Option<Box<SpanData>>,
    sink: Arc<dyn SpanSink>,
}

impl Span {
    /// What its children continue from.
    pub fn context(&self) -> TraceContext {
        self.context
    }

    fn with(mut self, change: impl FnOnce(&mut SpanData)) -> Self {
        self.data.as_deref_mut().map(change);
        self
    }

    /// Says which partition it works on.
    #[must_use]
    pub fn on(self, topic: &TopicName, partition: u32) -> Self {
        self.with(|data| data.topic = Some((topic.clone(), partition)))
    }

    /// Adds an attribute that is a number.
    #[must_use]
    pub fn number(self, key: &'static str, value: u64) -> Self {
        self.with(|data| data.attributes.push((key, Value::Number(value))))
    }

    /// Adds an attribute that is text.
    #[must_use]
    pub fn text(self, key: &'static str, value: impl ToString) -> Self {
        self.with(|data| data.attributes.push((key, Value::Text(value.to_string()))))
    }

    /// Adds links.
    #[must_use]
    pub fn linked(self, links: impl Iterator<Item = TraceContext>) -> Self {
        self.with(|data| data.links.extend(links))
    }

    /// Ends it as done.
    pub fn end(mut self) {
        self.finish(None);
    }

    /// Ends it as the work did.
    pub fn end_as<T, E: ToString>(mut self, outcome: &Result<T, E>) {
        self.finish(outcome.as_ref().err().map(E::to_string));
    }

    #[inline(never)]
    fn finish(&mut self, error: Option<String>) {
        if let Some(mut data) = self.data.take() {
            (data.end, data.error) = (Instant::now(), error);
            self.sink.record(data);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.data.is_some() {
            self.finish(Some("it was given up before its outcome was known".into()));
        }
    }
}
