//! A broker's own share of the region's traffic and backlogs. Brokers' series add up.

use std::collections::BTreeMap;
use std::sync::Arc;

use geminga_broker::{Backlogs, Broker, Flow, Traffic, Volume};
use geminga_protocol::{ErrorCode, Timestamp};
use geminga_telemetry::Metrics;

use super::{Figure, OTHER, take_overflow};

const COUNTS: [Figure<Volume, u64>; 6] = [
    ("messages_in", "Messages stored from producers", |it| it.messages(Flow::In)),
    ("bytes_in", "Bytes stored from producers", |it| it.bytes(Flow::In)),
    ("messages_replicated", "Messages stored from other regions", |it| it.messages(Flow::Replicated)),
    ("bytes_replicated", "Bytes stored from other regions", |it| it.bytes(Flow::Replicated)),
    ("messages_out", "Messages sent to consumers and readers", |it| it.messages(Flow::Out)),
    ("bytes_out", "Bytes sent to consumers and readers", |it| it.bytes(Flow::Out)),
];

/// These start at 0, since a rate does not see a series' first value.
const USUAL_REFUSALS: [ErrorCode; 7] = [
    ErrorCode::THROTTLED,
    ErrorCode::QUOTA_EXCEEDED,
    ErrorCode::STORAGE_FULL,
    ErrorCode::TOO_FEW_NODES,
    ErrorCode::UNAVAILABLE,
    ErrorCode::OUTCOME_UNKNOWN,
    ErrorCode::INVALID,
];

pub(super) fn traffic(broker: &Broker, metrics: &mut Metrics) {
    let Traffic { total, topics, other, publishes, refusals, archived } = broker.traffic();
    let other = (other != Volume::default()).then_some((OTHER, &other));
    for (name, help, count) in COUNTS {
        metrics.counter(&format!("{name}_total"), help).add([], count(&total));
        let family = metrics.counter(&format!("topic_{name}_total"), help);
        for (topic, volume) in topics.iter().map(|(topic, volume)| (topic.as_str(), volume)).chain(other) {
            family.add([("topic", topic)], count(volume));
        }
    }
    metrics.histogram("publish_seconds", "From a batch's arrival to its confirmation", publishes);
    let refusals = USUAL_REFUSALS.map(|code| (code, 0)).into_iter().chain(refusals);
    let family = metrics.counter("publish_refusals_total", "Batches that were answered with an error");
    for (reason, count) in BTreeMap::from_iter(refusals.map(|(code, count)| (format!("{code:?}"), count))) {
        family.add([("reason", &reason.to_lowercase())], count);
    }
    metrics
        .counter("messages_archived_total", "Messages that share groups have given up on")
        .add([], archived);
    metrics.gauge("partitions_loaded", "Partitions that serve").add([], broker.serving().len() as u64);
}

pub(super) fn transactions(oldest: Option<Timestamp>, now: Timestamp, metrics: &mut Metrics) {
    let age = oldest.map(|began| now.since(began)).unwrap_or_default();
    let help = "How long the oldest open transaction has been open";
    metrics.gauge("transaction_age_seconds", help).add_real([], age.as_secs_f64());
}

/// Unacked messages, and the age of the oldest in milliseconds.
#[derive(Clone, Copy, Default)]
struct Unacked(u64, u64);

impl Unacked {
    fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1.max(other.1))
    }
}

pub(super) fn backlogs(partitions: &[Arc<Backlogs>], now: Timestamp, metrics: &mut Metrics) {
    let (mut named, mut other) = (BTreeMap::<_, Unacked>::new(), Vec::new());
    for partition in partitions {
        for backlog in &partition.subscriptions {
            let age_ms = backlog.oldest.map_or(0, |oldest| now.since(oldest).as_millis() as u64);
            let unacked = Unacked(backlog.messages, age_ms);
            match &backlog.subscription {
                Some(name) => {
                    let sum = named.entry((partition.topic.as_str(), name.as_str())).or_default();
                    *sum = sum.plus(unacked);
                }
                None => other.push(unacked),
            }
        }
    }
    let mut rows = Vec::from_iter(named);
    other.extend(take_overflow(&mut rows, |(_, unacked)| unacked.0).into_iter().map(|(_, unacked)| unacked));
    rows.extend(other.into_iter().reduce(Unacked::plus).map(|sum| ((OTHER, OTHER), sum)));
    let total = rows.iter().fold(Unacked::default(), |sum, (_, unacked)| sum.plus(*unacked));

    let figures: [Figure<Unacked, f64>; 2] = [
        ("backlog_messages", "Messages that are not acked", |it| it.0 as f64),
        ("backlog_age_seconds", "The age of the oldest message that is not acked", |it| it.1 as f64 / 1e3),
    ];
    for (name, help, value) in figures {
        metrics.gauge(name, help).add_real([], value(&total));
        let family = metrics.gauge(&format!("subscription_{name}"), help);
        for ((topic, subscription), unacked) in &rows {
            family.add_real([("topic", topic), ("subscription", subscription)], value(unacked));
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_broker::Backlog;

    use super::*;
    use crate::monitor::SERIES_MAX;

    #[test]
    fn of_very_many_backlogs_the_largest_are_named_and_the_total_is_of_all() {
        let partition = |number: u64| {
            let backlog =
                Backlog { subscription: "s".parse().ok(), messages: number, oldest: Some(Timestamp(number)) };
            let topic = format!("t{number}").parse().unwrap();
            Arc::new(Backlogs { topic, broker: "b".into(), subscriptions: vec![backlog] })
        };
        let (partitions, mut metrics) =
            (Vec::from_iter((1..=100_000).chain([100_000]).map(partition)), Metrics::new("us"));
        backlogs(&partitions, Timestamp(200_001), &mut metrics);
        let text = metrics.to_string();
        let series = text.lines().filter(|line| line.starts_with("geminga_subscription_backlog_messages{"));
        assert_eq!(series.count(), SERIES_MAX + 1);
        for end in [
            r#"_messages{region="us"} 5000150000"#,
            r#"_messages{region="us",topic="public/default/t100000",subscription="s"} 200000"#,
            r#"_messages{region="us",topic="(other)",subscription="(other)"} 4900549500"#,
            r#"_age_seconds{region="us",topic="(other)",subscription="(other)"} 200"#,
        ] {
            assert!(text.lines().any(|line| line.ends_with(end)), "{end}");
        }
    }
}
