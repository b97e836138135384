//! Turns SUBSCRIBE into a consumer of a subscription, or into a reader.

use std::ops::RangeInclusive;

use geminga_catalog::pulsar::position;
use geminga_protocol::admin::CursorMove;
use geminga_protocol::messaging::{ConsumerOptions, NackBackoff, Position, Subscribe, SubscriptionType};
use geminga_protocol::{Error, ErrorCode, Result, Timestamp};
use geminga_security::Action;

use super::reader::Reader;
use super::{Consumer, Source};
use crate::commands::{self, IntRange};
use crate::connection::Link;
use crate::errors::{CONSUMER_ASSIGN, CONSUMER_BUSY, Refusal};
use crate::schemas;
use crate::topics::Name;

const EARLIEST: i32 = 1;
const STICKY: i32 = 1;

pub(super) async fn attach(link: &Link, request: &commands::Subscribe) -> Result<Consumer, Refusal> {
    let (gateway, name) = (&link.gateway, Name::parse(&request.topic)?);
    let broker = link.caller.may(Action::Consume, &name.topic).await?;
    let options = options(link, request)?;
    let (topic, place) = name.resolve(broker, request.create_topic()).await?;
    let partition = broker.partition(&place).await?;
    schemas::of_consumer(broker, &topic, request.schema.as_ref()).await?;

    // A non-persistent topic's subscriptions all last only as long as their consumers.
    let is_alone = options.kind == SubscriptionType::Exclusive;
    let is_reader = !request.durable() && (topic.name.is_persistent() || is_alone);
    if is_reader && !is_alone {
        let message = "a subscription that is not durable must be Exclusive: use that type, or a durable one";
        return Err(Error::new(ErrorCode::UNSUPPORTED, message).into());
    }
    let start = match (request.rollback_s(), request.start.as_ref().filter(|_| is_reader)) {
        _ if !topic.name.is_persistent() => Position::Latest,
        (back @ 1.., _) => {
            Position::Time(Timestamp(gateway.env.clock.now().0.saturating_sub(back.saturating_mul(1000))))
        }
        (0, Some(id)) => position(id.ledger, id.entry)?,
        (0, None) if request.initial_position() == EARLIEST => Position::Earliest,
        (0, None) => Position::Latest,
    };
    let subscribe = Subscribe {
        partition: place,
        subscription: request.subscription.parse()?,
        start,
        replicated: request.replicate_state(),
        consumer: options,
    };
    let source = if is_reader {
        let start = match gateway.sought.take(&subscribe.partition, &subscribe.subscription) {
            Some(offset) => offset,
            None => partition.locate(&subscribe.start).await?,
        };
        Source::Reader(Reader::new(start, subscribe.consumer.key_slots.clone()))
    } else {
        // After an unsubscribe it may start further back, never further on: another protocol may use it too.
        if topic.partitions > 1
            && topic.name.is_persistent()
            && broker.is_in_touch()
            && broker
                .catalog()
                .rejoin_partition(topic.id, &subscribe.subscription, subscribe.partition.index)
                .await?
            && subscribe.start == Position::Earliest
        {
            partition.move_cursor(&subscribe.subscription, CursorMove::Seek(Position::Earliest)).await?;
        }
        let attached = partition.subscribe(subscribe.clone()).await.map_err(|error| {
            let is_of_slots = error.code() == ErrorCode::BUSY && error.to_string().contains("key slots");
            Refusal::busy_as(if is_of_slots { CONSUMER_ASSIGN } else { CONSUMER_BUSY }, error)
        })?;
        attached.flow(0, u32::MAX);
        Source::Subscription(attached)
    };
    Ok(Consumer::new(link.clone(), request, name.partition, subscribe, source))
}

/// Time-outs, back-offs and dead letters are the client's own work in this protocol.
fn options(link: &Link, request: &commands::Subscribe) -> Result<ConsumerOptions, Refusal> {
    let kind = match request.kind {
        0 => SubscriptionType::Exclusive,
        1 => SubscriptionType::Shared,
        2 => SubscriptionType::Failover,
        3 => SubscriptionType::KeyShared,
        other => return Err(Error::invalid(format!("subscription type {other} is unknown")).into()),
    };
    let has_slots = kind == SubscriptionType::KeyShared || !request.durable();
    let key_slots = match request.key_shared.as_ref().filter(|meta| has_slots && meta.mode == STICKY) {
        Some(meta) => slots(&meta.ranges).map_err(|error| Refusal::new(CONSUMER_ASSIGN, &error))?,
        None => Vec::new(),
    };
    let name = request.name.clone().filter(|name| !name.is_empty());
    Ok(ConsumerOptions {
        name: name.unwrap_or_else(|| link.gateway.new_name()).parse()?,
        instance: link.gateway.instance((link.id, request.consumer_id)),
        kind,
        priority: request.priority().max(0) as u32,
        key_slots,
        ack_timeout_ms: None,
        nack_backoff: NackBackoff { first_ms: 0, max_ms: 0 },
        redeliveries_max: None,
        unacked_max: None,
        compacted: request.read_compacted(),
    })
}

fn slots(ranges: &[IntRange]) -> Result<Vec<RangeInclusive<u16>>> {
    let slots = |range: &IntRange| {
        Some(range.start.try_into().ok()?..=range.end.try_into().ok()?).filter(|slots| !slots.is_empty())
    };
    let slots = ranges.iter().map(slots).collect::<Option<Vec<_>>>().filter(|slots| !slots.is_empty());
    slots.ok_or_else(|| {
        Error::invalid("a sticky consumer needs hash ranges that run upwards within 0 to 65535")
    })
}
