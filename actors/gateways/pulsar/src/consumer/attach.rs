//! Turns SUBSCRIBE into a consumer of a subscription, or into a reader.

use std::ops::RangeInclusive;
use std::time::Duration;

use geminga_broker::{Broker, Conventions, PartitionHandle};
use geminga_catalog::Topic;
use geminga_catalog::pulsar::{client_name, ledger, position, subscription_name};
use geminga_protocol::messaging::{ConsumerOptions, NackBackoff, Position, Subscribe, SubscriptionType};
use geminga_protocol::{Error, ErrorCode, Result, Timestamp};
use geminga_security::Action;

use super::returns::Return;
use super::start::Start;
use super::{Consumer, Ids};
use crate::commands::{self, IntRange, MessageId};
use crate::connection::Link;
use crate::errors::{CONSUMER_ASSIGN, CONSUMER_BUSY, Refusal};
use crate::holders::{Place, take_place};
use crate::schemas;
use crate::topics::Name;

const EARLIEST: i32 = 1;
const STICKY: i32 = 1;
const CONVENTIONS: Conventions = Conventions {
    delays_only_when_shared: true,
    counts_only_nacks: true,
    takeover_wait: Duration::from_secs(1),
    subscribes_by_partition: true,
    turns_replication_on: true,
    tells_slot_conflicts_apart: true,
    sends_transactions_acks_once: true,
};

pub(super) async fn attach(link: &Link, request: &commands::Subscribe) -> Result<Consumer, Refusal> {
    let (gateway, name) = (&link.gateway, Name::parse(&request.topic)?);
    let broker = link.caller.may(Action::Consume, &name.topic).await?;
    let options = options(link, request)?;
    let (topic, place) = name.resolve(broker, request.create_topic()).await?;
    if name.partition.is_none() {
        check_unpartitioned(broker, &topic).await?;
    }
    let partition = broker.partition(&place).await?;
    schemas::of_consumer(broker, &topic, request.schema.as_ref()).await?;

    // A non-persistent topic's subscriptions all last only as long as their consumers.
    let is_alone = options.kind == SubscriptionType::Exclusive;
    let is_reader = !request.durable() && (topic.name.is_persistent() || is_alone);
    let start_id = request.start.as_ref().filter(|_| is_reader && topic.name.is_persistent());
    let start = match request.rollback_s() {
        _ if !topic.name.is_persistent() => Position::Latest,
        0 if request.initial_position() == EARLIEST => Position::Earliest,
        0 => Position::Latest,
        back => {
            Position::Time(Timestamp(gateway.env.clock.now().0.saturating_sub(back.saturating_mul(1000))))
        }
    };
    let subscribe = Subscribe {
        partition: place,
        subscription: subscription_name(&request.subscription)?,
        start,
        replicated: request.replicate_state(),
        consumer: options,
    };
    let (place, subscription) = (&subscribe.partition, &subscribe.subscription);
    let (attached, masked_batch, reader_start, hold) = if is_reader {
        let start_id = start_id.filter(|_| request.rollback_s() == 0);
        let start = reader_start(gateway.returns.find(&subscribe), &partition, start_id, &subscribe).await?;
        let reader = Subscribe { start: Position::Offset(start.offset), ..subscribe.clone() };
        let attached = partition.open_reader(reader, start.had_to, CONVENTIONS, link.reads.clone()).await?;
        (attached, start.masked_batch, Some(start), None)
    } else {
        let attach = || partition.subscribe(subscribe.clone(), CONVENTIONS);
        let attached = take_place(link, place, Place::Consumer(subscription.clone()), attach).await;
        let (attached, hold) = attached.map_err(|error| match error.code() {
            ErrorCode::ALREADY_EXISTS => Refusal::new(CONSUMER_ASSIGN, &error),
            _ => Refusal::busy_as(CONSUMER_BUSY, error),
        })?;
        let masked_batch = match gateway.returns.find(&subscribe) {
            Some(Return::Sought(start)) => start.masked_batch,
            _ => None,
        };
        (attached, masked_batch, None, Some(hold))
    };
    gateway.returns.forget(&subscribe);
    attached.flow(0, u32::MAX);
    let ids = Ids { ledger: ledger(partition.earlier_namesakes()), partition: name.partition };
    Ok(Consumer {
        masked_batch,
        reader_start,
        _hold: hold,
        ..Consumer::new(link.clone(), request, ids, subscribe, attached)
    })
}

async fn reader_start(
    kept: Option<Return>,
    partition: &PartitionHandle,
    id: Option<&MessageId>,
    request: &Subscribe,
) -> Result<Start> {
    let named = match id {
        Some(id) => position(id.ledger, id.entry, ledger(partition.earlier_namesakes())),
        None => Ok(request.start.clone()),
    };
    match (kept, id) {
        (Some(Return::Sought(start)), _) => Ok(start),
        (Some(Return::Unread(start)), _) if matches!(named, Ok(Position::Latest)) => Ok(start),
        (_, Some(id)) => Start::at_id(partition, id, &request.consumer).await,
        (_, None) => Start::at(partition, &request.start).await,
    }
}

/// A client that knows a topic by a name with no partition in it never looks for more partitions.
async fn check_unpartitioned(broker: &Broker, topic: &Topic) -> Result<()> {
    if topic.partitions > 1 {
        let (name, count) = (&topic.name, topic.partitions);
        return Err(Error::invalid(format!("topic {name} now has {count} partitions: open it anew")));
    }
    // Consumers go on while the topic's configuration cannot be changed, and it cannot grow then either.
    if broker.is_in_touch()
        && let Err(error) = broker.catalog().note_unpartitioned_consumer(&topic.name).await
    {
        tracing::debug!("cannot note that {} has Pulsar consumers: {error}", topic.name);
    }
    Ok(())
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
        name: client_name(&name.unwrap_or_else(|| link.gateway.new_name()))?,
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
