//! The spans of `produce` and `consume`.

use std::time::Duration;

use geminga_client::{Confirmation, Message, Sent, SubscriptionName, TopicName, TraceContext};
use geminga_runtime::trace::{Span, SpanKind, Tracer};
use geminga_telemetry::{Settings, Telemetry};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use crate::usage::Usage;

/// While this many traced messages wait for their confirmations, no more are traced.
const UNCONFIRMED_MAX: usize = 4096;

pub fn settings() -> Result<Settings, Usage> {
    Settings::from_env().map_err(|error| Usage(error.to_string()))
}

/// Runs a command with a tracer, and then exports its last spans.
pub async fn traced(command: impl AsyncFnOnce(Tracer) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let telemetry = Telemetry::start(settings()?, &[("service.name", "geminga-cli")]);
    let result = command(telemetry.tracer()).await;
    telemetry.close().await;
    result
}

/// Starts a span for each sampled message, which ends with its confirmation.
pub struct Sends {
    tracer: Tracer,
    parent: Option<TraceContext>,
    unconfirmed: mpsc::Sender<(Span, Confirmation)>,
}

/// The task that ends those spans.
pub struct Confirmations(oneshot::Sender<()>, JoinHandle<()>);

impl Sends {
    /// Their parent is the `traceparent` among `headers`, or else `TRACEPARENT`.
    pub fn start(
        tracer: Tracer,
        topic: TopicName,
        headers: &[(String, String)],
    ) -> Option<(Self, Confirmations)> {
        if !tracer.is_on() {
            return None;
        }
        let given =
            headers.iter().rfind(|(name, _)| name == TraceContext::HEADER).map(|(_, value)| value.clone());
        let parent = given.or_else(|| std::env::var("TRACEPARENT").ok()).and_then(|text| text.parse().ok());
        let ((unconfirmed, mut queue), (stop, mut stopped)) =
            (mpsc::channel(UNCONFIRMED_MAX), oneshot::channel());
        let task = tokio::spawn(async move {
            // The thread that sends may be stuck on its input for ever, so it is not waited for.
            loop {
                let (span, confirmation) = tokio::select! {
                    biased;
                    Some(next) = queue.recv() => next,
                    _ = &mut stopped => return,
                };
                confirmed(span, confirmation, &topic).await;
            }
        });
        Some((Self { tracer, parent, unconfirmed }, Confirmations(stop, task)))
    }

    #[inline(never)]
    pub fn begin(&self) -> Option<Span> {
        if self.unconfirmed.capacity() == 0 {
            return None;
        }
        self.tracer.start("send", SpanKind::Producer, self.parent)
    }

    #[inline(never)]
    pub fn queued(&self, span: Span, confirmation: &Confirmation) {
        drop(self.unconfirmed.try_send((span, confirmation.observer())));
    }
}

impl Confirmations {
    /// Call it after a flush. It does not wait long for a message that was queued since.
    pub async fn end(self) {
        drop(self.0);
        drop(tokio::time::timeout(Duration::from_secs(2), self.1).await);
    }
}

async fn confirmed(span: Span, confirmation: Confirmation, topic: &TopicName) {
    let span = span.on(topic, confirmation.partition());
    match confirmation.await {
        Ok(Sent::Stored { id, .. }) => span.text("messaging.message.id", id).end(),
        outcome => span.end_as(&outcome),
    }
}

/// Starts the span of handling a message, if it is sampled.
#[inline(never)]
pub fn process(tracer: &Tracer, message: &Message, subscription: &SubscriptionName) -> Option<Span> {
    let span = tracer.start("process", SpanKind::Consumer, message.trace_context())?;
    let span = span.on(message.topic(), message.partition()).text("messaging.message.id", message.id());
    Some(span.text("messaging.destination.subscription.name", subscription))
}
