//! What the clients of one topic did and were told, in the order that it happened.

use std::fmt;
use std::time::Duration;

use geminga_client::{MessageId, Offset, SubscriptionType};

/// What a message says about itself: who made it, and which of theirs it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    /// Within one producer, order is promised.
    pub producer: u32,
    /// Rises with each new message.
    pub number: u64,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {} of producer {}", self.number, self.producer)
    }
}

/// How a send ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Confirmed, with this id and at this offset.
    Stored(MessageId, Offset),
    /// Confirmed by Kafka's protocol, which has no ids.
    #[allow(missing_docs)]
    Placed { partition: u32, offset: Offset },
    /// Confirmed as having been stored before.
    Duplicate,
    /// Not stored, for this reason.
    Refused(String),
    /// Perhaps stored, for this reason.
    Unknown(String),
}

/// A message as a reader or a consumer got it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// `None` if the value is not one that a producer could have made.
    pub label: Option<Label>,
    /// Its id, which only the native protocol tells.
    pub id: Option<MessageId>,
    /// Its partition.
    pub partition: u32,
    /// Its offset at the site where it was seen.
    pub offset: Offset,
}

impl fmt::Display for Sighting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of partition {}", self.offset, self.partition)
    }
}

/// What a reader is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It reads from the oldest message while anything may happen.
    Live,
    /// It reads all that a site has, once nothing more is sent.
    Final,
    /// As `Final`, and it reads the view of a compaction that began after the last send.
    Compacted,
    /// It keeps the table of a compacted topic, over any number of openings.
    Table(Way),
}

/// How a table is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// By a native reader of the log.
    Log,
    /// By a native reader that asks for the compacted view.
    Compacted,
    /// By Kafka's fetches.
    Kafka,
}

/// One step. A `site` is one life of one region, and `client` numbers readers, consumers and the
/// claims of groups' members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // Each variant's sentence covers its fields.
pub enum Event {
    /// The topic drops what every subscription has acked.
    Queue,
    /// The topic's log may lose any message but the latest write of its key.
    Superseding,
    /// A subscription exists, from the first message.
    Subscribed { subscription: String, kind: SubscriptionType },
    /// A producer gained exclusive access.
    Exclusive { producer: u32 },
    /// A message is about to be sent, perhaps not for the first time. `due` is on the history's clock.
    Sending { label: Label, key: Option<u32>, due: Option<Duration>, tombstone: bool },
    /// A send ended. With `spread`, a confirmation says that another region has the message too.
    Sent { label: Label, site: String, outcome: Outcome, spread: bool },
    /// A reader is about to be opened.
    ReaderOpening { client: u32, site: String, reading: Reading },
    /// A reader got a message.
    Read { client: u32, seen: Sighting },
    /// A reader of the table has read to the end, once nothing more is sent and every site has everything.
    CaughtUp { client: u32 },
    /// A consumer is about to be opened. The `last` of a subscription takes all that is left.
    ConsumerOpening { client: u32, site: String, subscription: String, last: bool },
    /// A consumer got a message, at this time on the history's clock.
    Delivered { client: u32, seen: Sighting, at: Duration },
    /// A consumer is about to ack a message.
    Acking { client: u32, label: Label },
    /// A consumer is about to make an ack that is not bound to cover this message, but may.
    PerhapsAcking { client: u32, label: Label },
    /// Every ack that a consumer has made is confirmed as durable.
    AcksConfirmed { client: u32 },
    /// Every ack that is confirmed so far has had the time to reach every site.
    AcksCrossed,
    /// A member of a Kafka group has a partition for one generation, and is about to ask where to go on.
    Assigned { client: u32, site: String, group: String, partition: u32 },
    /// It goes on from the group's position, or if there is none from the oldest message.
    Resumed { client: u32, offset: Offset },
    /// It got a message.
    Fetched { client: u32, seen: Sighting },
    /// It was told that the partition does not have the offset that it had got to.
    OutOfRange { client: u32, offset: Offset },
    /// It is about to commit all below this offset.
    Committing { client: u32, offset: Offset },
    /// That commit is confirmed.
    Committed { client: u32, offset: Offset },
    /// A last member is about to take all that a group has left.
    GroupDraining { site: String, group: String },
    /// A site lost its disks for good, and with them whatever only it had.
    SiteLost { site: String },
    /// The system was healthy, and this did not happen in time.
    Stalled(String),
    /// A step of a bank. Its history has no others but `Stalled`.
    Bank(BankEvent),
}

/// Who reads a bank's topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auditor {
    /// Kafka's fetches, at `read_committed`.
    KafkaReader,
    /// A native reader.
    NativeReader,
    /// The native consumers of a subscription.
    NativeConsumer,
    /// A Pulsar consumer of a Shared subscription.
    PulsarConsumer,
}

impl Auditor {
    /// Whether it gets each partition's messages once and in order.
    pub fn is_reader(self) -> bool {
        matches!(self, Self::KafkaReader | Self::NativeReader)
    }
}

/// One step of a bank. A message's label has its transfer as the producer, and its place in that as the number.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // Each variant's sentence covers its fields.
pub enum BankEvent {
    /// A transfer is about to write a message to each of these partitions. With no teller it is in no transaction.
    Begun { transfer: u32, teller: Option<u32>, partitions: Vec<u32> },
    /// A write is confirmed.
    Placed { label: Label, offset: Offset },
    /// A producer that has not been replaced is about to ask for a commit. From here on the transfer may take effect.
    Committing { transfer: u32 },
    /// A commit is confirmed.
    Committed { transfer: u32 },
    /// A commit is answered with an error which says that the transfer will never take effect.
    Refused { transfer: u32 },
    /// An abort is confirmed.
    Aborted { transfer: u32 },
    /// A teller's group has this position, while the teller has no transaction open. Each transfer commits its own number.
    Position { teller: u32, offset: Option<Offset> },
    /// An auditor starts from the oldest message.
    Opening { client: u32, auditor: Auditor },
    /// It got a message.
    Read { client: u32, seen: Sighting },
    /// It has had all that it ever will.
    CaughtUp { client: u32 },
    /// A partition's stable offset and high watermark, once every transaction has had the time to end.
    Settled { partition: u32, stable: Offset, end: Offset },
    /// A clerk is about to ask for the commit of a filing: the acks of some messages, and a receipt for each.
    Filing { filing: u32 },
    /// That commit is confirmed.
    Filed { filing: u32 },
    /// It is refused for good. With `conflict`, that is because one of its messages had another ack.
    NotFiled { filing: u32, conflict: bool },
    /// The last reader of the receipts got one. What is damaged in it is `None`.
    Receipt { filing: Option<u32>, input: Option<Label> },
    /// There are no more receipts, and the clerks had this backlog when they had had the time to file everything.
    ClerksDone { backlog: u64 },
}

impl From<BankEvent> for Event {
    fn from(event: BankEvent) -> Self {
        Self::Bank(event)
    }
}

/// The record of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(pub Vec<Event>);

/// How much happened in a run, to show that it tested something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Sends, or a bank's transfers and deposits, that were confirmed.
    pub confirmed: u64,
    /// Sends, or the commits of a bank's transfers, that were refused.
    pub refused: u64,
    /// Sends whose outcome is unknown.
    pub unknown: u64,
    /// Messages that readers got.
    pub read: u64,
    /// Messages that consumers, or a bank's auditors, got.
    pub delivered: u64,
    /// Those of the confirmed sends that Kafka's protocol gave an offset.
    pub confirmed_by_kafka: u64,
    /// Those of the consumers' messages that came by Pulsar's protocol.
    pub delivered_by_pulsar: u64,
    /// Messages that the members of Kafka's groups got.
    pub fetched: u64,
    /// Their commits that were confirmed.
    pub committed: u64,
    /// Readers whose table was judged.
    pub tables: u64,
    /// Transactions that were begun.
    pub transactions: u64,
    /// Those whose abort was confirmed.
    pub aborted: u64,
    /// The receipts that a bank's clerks committed.
    pub receipts: u64,
    /// Their commits that were refused for a conflict.
    pub conflicts: u64,
}

impl History {
    /// Adds this history's counts to `tally`.
    pub fn count(&self, tally: &mut Tally) {
        for event in &self.0 {
            match event {
                Event::Sent { outcome: Outcome::Refused(_), .. } => tally.refused += 1,
                Event::Sent { outcome: Outcome::Unknown(_), .. } => tally.unknown += 1,
                Event::Sent { outcome, .. } => {
                    tally.confirmed += 1;
                    tally.confirmed_by_kafka += u64::from(matches!(outcome, Outcome::Placed { .. }));
                }
                Event::Read { .. } => tally.read += 1,
                Event::Delivered { seen, .. } => {
                    tally.delivered += 1;
                    tally.delivered_by_pulsar += u64::from(seen.id.is_none());
                }
                Event::CaughtUp { .. } => tally.tables += 1,
                Event::Fetched { .. } => tally.fetched += 1,
                Event::Committed { .. } => tally.committed += 1,
                Event::Bank(BankEvent::Begun { teller: Some(_), .. }) => tally.transactions += 1,
                Event::Bank(BankEvent::Aborted { .. }) => tally.aborted += 1,
                Event::Bank(BankEvent::Committed { .. }) => tally.confirmed += 1,
                Event::Bank(BankEvent::Refused { .. }) => tally.refused += 1,
                Event::Bank(BankEvent::Receipt { .. }) => tally.receipts += 1,
                Event::Bank(BankEvent::NotFiled { conflict: true, .. }) => tally.conflicts += 1,
                Event::Bank(BankEvent::Read { .. }) => tally.delivered += 1,
                _ => {}
            }
        }
    }

    /// The counts.
    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.count(&mut tally);
        tally
    }
}
