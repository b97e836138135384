//! Turns a position in a topic into a position in each of its partitions.

use geminga_protocol::batch::Batch;
use geminga_protocol::messaging::{Fetch, Fetched, MessagingClient, PartitionRef};
use geminga_protocol::rpc::context;

use crate::cluster::{Link, Patience, Repeat, Topic, answer};
use crate::{Error, ErrorCode, MessageId, Offset, Position, Result};

/// A position with no message id left in it.
#[derive(Clone, Debug)]
pub(crate) struct Resolved {
    /// The partition of the id, and its offset there.
    own: Option<(u32, Offset)>,
    others: Position,
}

impl Resolved {
    pub async fn new(topic: &Topic, position: &Position) -> Result<Self> {
        let Position::Id(id) = position else { return Ok(Self { own: None, others: position.clone() }) };
        let topic = &topic.pinned();
        let offset = locate(topic, id.partition, position.clone()).await?;
        let others = match topic.partitions() {
            1 => Position::Offset(offset),
            _ => time_of(topic, id, offset).await?,
        };
        Ok(Self { own: Some((id.partition, offset)), others })
    }

    pub fn in_partition(&self, index: u32) -> Position {
        match self.own {
            Some((own, offset)) if own == index => Position::Offset(offset),
            _ => self.others.clone(),
        }
    }

    /// One position for all partitions, as a new subscription needs.
    pub fn for_topic(self) -> Position {
        self.others
    }
}

/// The offset of the first message at or after `position`.
pub(crate) async fn locate(topic: &Topic, index: u32, position: Position) -> Result<Offset> {
    let position = &position;
    let call = |link: Link<MessagingClient>, partition| async move {
        answer(link.locate(context(), partition, position.clone()).await)
    };
    topic.at_owner(index, topic.cluster.patience(), Repeat::Safe, call).await
}

pub(crate) async fn is_whole_from(topic: &Topic, index: u32, offset: Offset) -> Result<bool> {
    let call = |link: Link<MessagingClient>, partition| async move {
        answer(link.is_whole_from(context(), partition, offset).await)
    };
    topic.at_owner(index, topic.cluster.patience(), Repeat::Safe, call).await
}

pub(crate) async fn fetch(
    topic: &Topic,
    index: u32,
    patience: Patience,
    request: impl Fn(PartitionRef) -> Fetch,
) -> Result<(Fetched, Link<MessagingClient>)> {
    let call = |link: Link<MessagingClient>, partition| {
        let request = request(partition);
        async move { answer(link.fetch(context(), request).await).map(|fetched| (fetched, link)) }
    };
    topic.at_owner(index, patience, Repeat::Safe, call).await
}

/// The publish time of the message at `offset`, or of the next one that is kept.
async fn time_of(topic: &Topic, id: &MessageId, offset: Offset) -> Result<Position> {
    let request = |partition| Fetch {
        partition,
        from: offset,
        bytes_max: 1,
        wait_ms: 0,
        compacted: None,
        origin: None,
    };
    let (fetched, _) = fetch(topic, id.partition, topic.cluster.patience(), request).await?;
    let missing = || {
        let message = format!("topic {} does not hold message {id}: give a time instead", topic.name);
        Error::new(ErrorCode::NOT_FOUND, message)
    };
    let delivery = fetched.deliveries.first().ok_or_else(missing)?;
    let batch = Batch::open(&delivery.batch.0)?;
    let record = batch.records().nth(offset.saturating_sub(delivery.offset) as usize).ok_or_else(missing)?;
    Ok(Position::Time(record.publish_time))
}
