//! One producer on one partition: its sends go to the broker as they come, and are answered in that order.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use geminga_broker::{Membership, PartitionHandle, Published};
use geminga_catalog::pulsar::{client_name, ledger, subscription_name};
use geminga_entry::pulsar::Body;
use geminga_entry::{Entry, Transactional};
use geminga_protocol::messaging::{AccessMode, OpenProducer, Position, Receipt};
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{ClientName, Error, ErrorCode, Remedy, Result};
use geminga_runtime::Credit;
use geminga_security::Action;
use tokio::time::timeout;

use crate::brake::Brake;
use crate::commands::{self, Close, Command, MessageId, ProducerSuccess, Publish, SendError, SendReceipt};
use crate::connection::Link;
use crate::errors::{self, Refusal};
use crate::frame::Frame;
use crate::holders::{Hold, Place, take_place};
use crate::inbox::Inbox;
use crate::resends::Resends;
use crate::topics::Name;
use crate::{schemas, transactions};

/// After this long, a producer that waits for exclusive access is told so, which stops its time-out.
const WAITING_NOTICE: Duration = Duration::from_millis(250);

/// How a send ended.
enum Outcome {
    Stored(MessageId),
    /// This send alone.
    Refused(Refusal),
    /// The broker takes no more from this attachment.
    Halted(Error),
}

struct Producer {
    attached: geminga_broker::Producer,
    partition: PartitionHandle,
    name: ClientName,
    turn: u64,
    /// Each holds credit.
    pending: FuturesOrdered<BoxFuture<'static, (Publish, Outcome)>>,
    /// What it owes the publish rate. It holds the connection's brake.
    pause: Option<BoxFuture<'static, ()>>,
    brake: Brake,
    membership: Membership,
    resends: Resends,
    /// Whether a send has ended the attachment, so that no later one may be stored ahead of its repeat.
    is_halted: bool,
    _hold: Hold,
}

/// Serves a producer to its end. Returns the refusal that it is to get when it attaches again.
///
/// One that `had_no_room` when it was last attached is refused until the partition has room.
pub(crate) async fn run(
    link: Link,
    request: commands::Producer,
    had_no_room: bool,
    mut inbox: Inbox,
) -> Option<Error> {
    let (mut producer, success) =
        inbox.attach(request.request_id, Producer::open(&link, &request, had_no_room)).await?;
    inbox.set_paced(producer.has_a_rate());
    link.outbox.send(Command::ProducerSuccess(success)).await;
    let partition = producer.partition.clone();
    let mut ended = pin!(partition.ended());
    let mut closing = None;
    let halt = loop {
        if closing.is_some() && producer.pending.is_empty() {
            break None;
        }
        tokio::select! {
            biased;
            frame = inbox.next(), if closing.is_none() && producer.pause.is_none() && !producer.is_halted => match frame? {
                (Frame { command: Command::Send(send), body, credit }, braking) => {
                    inbox.set_paced(producer.has_a_rate());
                    producer.send(send, body, credit, &link).await;
                    drop(braking);
                }
                (Frame { command: Command::CloseProducer(close), .. }, _) => closing = Some(close.request_id),
                _ => {}
            },
            Some((send, outcome)) = producer.pending.next() => match outcome {
                Outcome::Stored(id) => link.outbox.send(receipt(&send, id)).await,
                Outcome::Refused(refusal) => link.outbox.send(send_error(&send, refusal)).await,
                Outcome::Halted(error) => {
                    if matches!(error.code(), ErrorCode::INVALID | ErrorCode::TOO_LARGE | ErrorCode::NOT_OPEN) {
                        link.outbox.send(send_error(&send, error.clone().into())).await;
                    }
                    break Some(error);
                }
            },
            Some(()) = OptionFuture::from(producer.pause.as_mut()) => producer.pause = None,
            () = &mut ended, if producer.pending.is_empty() => break None,
        }
    };
    producer.attached.close(closing.is_some() && is_nameless(&request));
    let last = closing.map_or(Command::CloseProducer(Close::unasked(request.producer_id)), Command::success);
    inbox.leave::<()>([last]).await;
    // Only the refusal of a producer has clients back off, over a quota or on a full disk.
    halt.filter(|error| matches!(error.code(), ErrorCode::QUOTA_EXCEEDED | ErrorCode::STORAGE_FULL))
}

/// Whether its name is one that a broker made up, now or before it reconnected.
fn is_nameless(request: &commands::Producer) -> bool {
    request.name().is_empty() || !request.user_provided_name()
}

impl Producer {
    async fn open(
        link: &Link,
        request: &commands::Producer,
        had_no_room: bool,
    ) -> Result<(Self, ProducerSuccess), Refusal> {
        let gateway = &link.gateway;
        let access = match request.access_mode() {
            0 => AccessMode::Shared,
            1 => AccessMode::Exclusive,
            2 => AccessMode::WaitForExclusive,
            3 => AccessMode::ExclusiveWithFencing,
            other => return Err(Error::invalid(format!("producer access mode {other} is unknown")).into()),
        };
        let given = request.name.clone().filter(|name| !name.is_empty());
        let given = given.unwrap_or_else(|| gateway.new_name());
        let name = client_name(&given)?;
        // A name that was made up is one producer's, so it may replace itself from another connection.
        let instance = match is_nameless(request) {
            true => gateway.instance(&name),
            false => gateway.instance((link.id, request.producer_id)),
        };
        let named = Name::parse(&request.topic)?;
        let broker = link.caller.may(Action::Produce, &named.topic).await?;
        if !request.initial_subscription().is_empty() {
            link.caller.may(Action::Consume, &named.topic).await?;
        }
        let (topic, place) = named.resolve(broker, true).await?;
        topic.check_not_mirrored()?;
        let partition = broker.partition(&place).await?;
        if had_no_room {
            partition.check_room().await?;
        }
        let schema_version = schemas::of_producer(broker, &topic.name, request.schema.as_ref()).await?;
        if !request.initial_subscription().is_empty() && topic.name.is_persistent() {
            let name = subscription_name(request.initial_subscription())?;
            partition.ensure_subscription(&name, Position::Earliest).await?;
        }

        let success = ProducerSuccess {
            request_id: request.request_id,
            name: given,
            last_sequence_id: Some(-1),
            schema_version: Some(schema_version),
            ..Default::default()
        };
        let open = OpenProducer {
            partition: place,
            name: name.clone(),
            instance,
            access,
            epoch: request.topic_epoch,
        };
        let opened = {
            let place = match access {
                AccessMode::Shared => Place::SharedProducer(name.clone()),
                _ => Place::ExclusiveProducer,
            };
            let mut opening =
                pin!(take_place(link, &open.partition, place, || partition.open_producer(open.clone())));
            match timeout(WAITING_NOTICE, &mut opening).await {
                Ok(opened) => opened,
                Err(_) => {
                    if access == AccessMode::WaitForExclusive {
                        let waiting = ProducerSuccess { ready: Some(false), ..success.clone() };
                        link.outbox.send(Command::ProducerSuccess(waiting)).await;
                    }
                    opening.await
                }
            }
        };
        let busy = if access == AccessMode::Shared { errors::PRODUCER_BUSY } else { errors::PRODUCER_FENCED };
        let ((attached, opened), hold) = opened.map_err(|error| Refusal::busy_as(busy, error))?;
        let last = opened.last_sequence.filter(|_| topic.policies.deduplication);
        let success = ProducerSuccess {
            last_sequence_id: Some(last.map_or(-1, |sequence| sequence as i64)),
            topic_epoch: opened.epoch,
            ready: Some(true),
            ..success
        };
        Ok((
            Self {
                membership: Membership::default(),
                resends: Resends::new(&partition),
                is_halted: false,
                attached,
                partition,
                name,
                turn: 0,
                pending: FuturesOrdered::new(),
                pause: None,
                brake: link.brake.clone(),
                _hold: hold,
            },
            success,
        ))
    }

    fn has_a_rate(&self) -> bool {
        let policies = &self.partition.topic().policies;
        policies.publish_messages_per_s.get().is_some() || policies.publish_bytes_per_s.get().is_some()
    }

    async fn send(&mut self, send: Publish, body: Bytes, credit: Credit, link: &Link) {
        let mut entry = match Body::receive(body) {
            Err(error) if error.code() == ErrorCode::DAMAGED => {
                Err(Outcome::Refused(Refusal::new(errors::CHECKSUM, &error)))
            }
            // A marker is a note from one Pulsar broker to another, and no application's message.
            Ok(body) if body.metadata.marker_type.is_some() => Err(Outcome::Stored(MessageId::none())),
            body => {
                body.and_then(|body| self.entry(body, &send)).map_err(|error| Outcome::Refused(error.into()))
            }
        };
        if let Ok(ready) = &entry
            && let Some(id) = ready.envelope.written_in()
            && let Some(outcome) = Box::pin(self.admit(id, ready, link)).await
        {
            entry = Err(outcome);
        }
        self.pending.push_back(match entry {
            Ok(entry) => {
                let (stored, pause) = self.attached.publish_and_pause(self.turn, entry, credit);
                self.pause = pause.map(|pause| {
                    let braking = self.brake.apply();
                    pause.wait().map(move |()| drop(braking)).boxed()
                });
                self.turn += 1;
                let ledger = ledger(self.partition.earlier_namesakes());
                stored.map(move |stored| (send, outcome(ledger, stored))).boxed()
            }
            Err(outcome) => async move { (drop(credit), (send, outcome)).1 }.boxed(),
        });
    }

    /// How a send in a transaction ends, if it is not to be stored.
    async fn admit(&mut self, id: TransactionId, entry: &Entry, link: &Link) -> Option<Outcome> {
        let is_repeat = async {
            self.membership.join(id, &self.partition, &link.caller.principal).await?;
            self.resends.is_repeat(entry, &self.partition, &link.reads).await
        };
        match is_repeat.await {
            Ok(false) => None,
            Ok(true) => Some(Outcome::Stored(MessageId::none())),
            Err(error) if error.remedy() == Remedy::Retry => {
                self.is_halted = true;
                Some(Outcome::Halted(error))
            }
            Err(error) => Some(Outcome::Refused(Refusal::new(errors::NOT_ALLOWED, &error))),
        }
    }

    fn entry(&self, body: Body, send: &Publish) -> Result<Entry> {
        let deduplicate = self.partition.topic().policies.deduplication;
        let mut entry = body.into_entry(self.name.clone(), self.partition.origin().clone(), deduplicate)?;
        // Go's client names the transaction only in the command.
        entry.envelope.transaction =
            transactions::named(send.txn_most, send.txn_least)?.map(Transactional::Messages);
        Ok(entry)
    }
}

fn outcome(ledger: i64, stored: Result<Published>) -> Outcome {
    match stored.map(|published| published.receipt) {
        Ok(Receipt::Stored { duplicates: 0, offset, .. }) => Outcome::Stored(MessageId::at(ledger, offset)),
        Ok(Receipt::Accepted) => Outcome::Stored(MessageId::at(ledger, 0)),
        Ok(Receipt::Stored { .. } | Receipt::Duplicate) => Outcome::Stored(MessageId::none()),
        Err(error) => Outcome::Halted(error),
    }
}

fn receipt(send: &Publish, id: MessageId) -> Command {
    let Publish { producer_id, sequence_id, highest_sequence_id, .. } = *send;
    Command::SendReceipt(SendReceipt { producer_id, sequence_id, message_id: Some(id), highest_sequence_id })
}

fn send_error(send: &Publish, Refusal { code, message }: Refusal) -> Command {
    let Publish { producer_id, sequence_id, .. } = *send;
    Command::SendError(SendError { producer_id, sequence_id, error: code, message })
}
