//! The ways in. A new one is one more entry of [`WAYS`].

mod flight;
mod kafka;
mod native;
pub mod pulsar;
mod rest;

use super::matrix::Deed::{self, *};
use super::matrix::Way;

const ALL: &[Deed] = &[Describe, Produce, Consume, CreateTopic, CreateNamespace, Monitor, CreateTenant];
const MESSAGING: &[Deed] = &[Describe, Produce, Consume];
const STREAMING: &[Deed] = &[Describe, Produce, Consume, CreateTopic];
const LOOKING: &[Deed] = &[Describe, Consume, Monitor];
const MANAGING: &[Deed] = &[Describe, Consume, CreateTopic, CreateNamespace, Monitor, CreateTenant];

pub const WAYS: &[Way] = &[
    Way { listener: "native", deeds: ALL, attempt: |cell| Box::pin(native::attempt(cell)) },
    Way { listener: "native-tls", deeds: ALL, attempt: |cell| Box::pin(native::attempt(cell)) },
    Way { listener: "pulsar", deeds: MESSAGING, attempt: |cell| Box::pin(pulsar::attempt(cell)) },
    Way { listener: "pulsar-tls", deeds: MESSAGING, attempt: |cell| Box::pin(pulsar::attempt(cell)) },
    Way { listener: "kafka", deeds: STREAMING, attempt: |cell| Box::pin(kafka::topics(cell)) },
    Way { listener: "kafka-tls", deeds: STREAMING, attempt: |cell| Box::pin(kafka::topics(cell)) },
    Way { listener: "kafka-tls", deeds: &[Consume], attempt: |cell| Box::pin(kafka::groups(cell)) },
    Way { listener: "flight", deeds: &[Consume], attempt: |cell| Box::pin(flight::attempt(cell)) },
    Way { listener: "http", deeds: MANAGING, attempt: |cell| Box::pin(rest::admin(cell)) },
    Way { listener: "https", deeds: MANAGING, attempt: |cell| Box::pin(rest::admin(cell)) },
    Way { listener: "http", deeds: &[Describe], attempt: |cell| Box::pin(rest::lookup(cell)) },
    Way { listener: "https", deeds: &[Describe], attempt: |cell| Box::pin(rest::lookup(cell)) },
    Way { listener: "http", deeds: LOOKING, attempt: |cell| Box::pin(rest::console(cell)) },
    Way { listener: "https", deeds: LOOKING, attempt: |cell| Box::pin(rest::console(cell)) },
];
