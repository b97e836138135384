//! An attached producer.

use std::sync::Arc;

use futures::future::join_all;
use futures::{FutureExt, TryFutureExt};
use geminga_entry::{Entry, Envelope, Transactional};
use geminga_messaging::partition::{Event, ProducerId, Publication, Published, Request};
use geminga_protocol::limits::{CHUNKS_MAX, MESSAGE_BYTES_MAX};
use geminga_protocol::messaging::{Acks, OpenProducer, ProducerOpened, Publish, Receipt};
use geminga_protocol::trace::Parents;
use geminga_protocol::transaction::TransactionId;
use geminga_protocol::{ClientName, Error, ErrorCode, Result, Timestamp, batch};
use geminga_runtime::Credit;
use tokio::sync::oneshot;

use super::copies::Copies;
use super::{PartitionHandle, Pause};
use crate::partition::{Asker, PartitionMsg};

/// The most regions that one message may name.
const REGIONS_MAX: usize = 64;

/// A producer attached to one partition. Dropping it detaches it, as a lost connection does.
pub struct Producer {
    partition: PartitionHandle,
    id: ProducerId,
    name: ClientName,
}

/// What a publish asks for beyond [`Acks::All`].
#[derive(Default)]
struct Terms {
    early: bool,
    is_paid_for: bool,
    copies: Option<Copies>,
    traces: Parents,
}

impl Producer {
    pub(super) async fn open(
        partition: PartitionHandle,
        request: OpenProducer,
    ) -> Result<(Self, ProducerOpened)> {
        let id = ProducerId(partition.0.shared.next_id());
        let producer = Self { partition, id, name: request.name.clone() };
        let opened =
            producer.partition.request(Request::OpenProducer(id, Box::new(request)), Asker::Opened).await?;
        Ok((producer, opened))
    }

    /// Stores batches, and answers for each. They are queued by the call itself, so calls may be pipelined.
    /// `credit` is held until the last is committed, whatever its ack level.
    ///
    /// The partition [has to have joined](super::Membership::join) the `transaction`. Its batches are answered once they are
    /// committed here, since they cross to other regions only after it.
    pub fn publish(
        &self,
        mut requests: Vec<Publish>,
        transaction: Option<TransactionId>,
        credit: Credit,
    ) -> impl Future<Output = Vec<Result<Receipt>>> + use<> {
        if requests.len() > 1 {
            // As slices, one that is cached would keep the others alive, and the cache would not count those.
            requests.iter_mut().for_each(|request| request.batch.0 = request.batch.0.to_vec().into());
        }
        let credit = Arc::new(credit);
        let waits_for_regions = requests.iter().any(|request| matches!(request.acks, Acks::Regions(_)));
        let (publications, answers): (_, Vec<_>) =
            requests.into_iter().map(|request| self.prepare(request, transaction, credit.clone())).unzip();
        self.partition.0.address.send(PartitionMsg::Publish(publications));
        async move {
            // One after another, each duplicate would wait for what came while the one before it waited.
            if waits_for_regions {
                return join_all(answers).await;
            }
            // They end in order, so one waker will do for all.
            let mut outcomes = Vec::with_capacity(answers.len());
            for answer in answers {
                outcomes.push(answer.await);
            }
            outcomes
        }
    }

    fn prepare(
        &self,
        mut request: Publish,
        transaction: Option<TransactionId>,
        credit: Arc<Credit>,
    ) -> ((Publication, Asker), impl Future<Output = Result<Receipt>> + use<>) {
        let turn = request.turn;
        let early = matches!(request.acks, Acks::None | Acks::Leader) && transaction.is_none();
        let copies = Copies::wanted(&self.partition, request.acks, &request.regions);
        let traces = std::mem::take(&mut request.traces);
        let entry = copies.as_ref().map_err(Error::clone).and_then(|_| self.entry(request, transaction));
        let copies = copies.ok().flatten().filter(|_| transaction.is_none());
        let terms = Terms { early, is_paid_for: false, copies, traces };
        let (publication, answer) = self.publication(turn, entry, terms, credit);
        (publication, answer.map_ok(|published| published.receipt))
    }

    fn publication(
        &self,
        turn: u64,
        mut entry: Result<Entry>,
        Terms { early, is_paid_for, copies, traces }: Terms,
        credit: Arc<Credit>,
    ) -> ((Publication, Asker), impl Future<Output = Result<Published>> + use<>) {
        let publishing = self.partition.publishing(&mut entry, &traces);
        let count = entry.as_ref().map_or(0, |entry| entry.envelope.count);
        let (reply, answer) = oneshot::channel();
        let answer = async move {
            let published: Published = answer.await.map_err(|_| outcome_unknown())??;
            if let Some(copies) = copies {
                // Unboxed, this rare wait would be most of every publish's future.
                Box::pin(copies.wait(published.receipt.offsets(count))).await?;
            }
            Ok(published)
        };
        let entry = entry.map(Box::new);
        let publication =
            Publication { producer: self.id, turn, entry, is_answered_early: early, is_paid_for };
        (
            (publication, Asker::Producer(Some(reply), credit)),
            answer.inspect(|outcome| publishing.end(outcome)),
        )
    }

    /// Like [`Producer::publish`] with [`Acks::All`], for an entry of another format that has the partition's
    /// origin. It is deduplicated under the name or the numbering in its envelope.
    ///
    /// The publish rate never refuses it. Over the rate it gives a pause, which the caller must wait out before it
    /// takes more from its client.
    pub fn publish_and_pause(
        &self,
        turn: u64,
        entry: Entry,
        credit: Credit,
    ) -> (impl Future<Output = Result<Published>> + use<>, Option<Pause>) {
        let entry = checked(entry);
        let pause = entry.as_ref().ok().and_then(|entry| Pause::after(&self.partition, entry));
        let terms = Terms { is_paid_for: true, ..Terms::default() };
        let (publication, answer) = self.publication(turn, entry, terms, credit.into());
        self.partition.0.address.send(PartitionMsg::Publish(vec![publication]));
        (answer, pause)
    }

    fn entry(&self, request: Publish, transaction: Option<TransactionId>) -> Result<Entry> {
        let Publish { deliver_at, chunk, regions, schema, batch: body, .. } = request;
        let header = batch::check(&body.0)?;
        let envelope = Envelope::native(&header, self.name.clone(), self.partition.origin().clone());
        let transaction = transaction.map(Transactional::Messages);
        checked(Entry {
            envelope: Envelope { deliver_at, chunk, regions, schema, transaction, ..envelope },
            body: body.0,
        })
    }

    /// The load of the partition that it is attached to.
    pub fn partition(&self) -> &PartitionHandle {
        &self.partition
    }

    /// Detaches. With `forget`, the name will not send again, so its state is dropped.
    pub fn close(self, forget: bool) {
        if forget {
            self.partition.tell(Event::RetireProducer(self.id));
        }
    }
}

/// The rules for an entry of any format.
fn checked(entry: Entry) -> Result<Entry> {
    let Envelope { count, deliver_at, chunk, regions, .. } = &entry.envelope;
    if *count > 1 && (deliver_at.is_some() || chunk.is_some()) {
        return Err(Error::invalid("a delayed message or a chunk must be alone in its batch"));
    }
    if let Some(Timestamp(due)) = deliver_at.filter(|due| *due > Envelope::DELIVER_AT_MAX) {
        return Err(Error::invalid(format!(
            "delivery time {due} is after the year 9999: give it in milliseconds"
        )));
    }
    if chunk.is_some_and(|chunk| chunk.total_bytes > MESSAGE_BYTES_MAX || chunk.count > CHUNKS_MAX) {
        let message =
            format!("a message is at most {MESSAGE_BYTES_MAX} bytes, in at most {CHUNKS_MAX} chunks");
        return Err(Error::new(ErrorCode::TOO_LARGE, message));
    }
    if chunk.is_some_and(|chunk| chunk.index >= chunk.count) {
        return Err(Error::invalid("a chunk's index must be below its message's count of chunks"));
    }
    if regions.as_ref().is_some_and(|regions| regions.len() > REGIONS_MAX) {
        return Err(Error::invalid(format!("a message may name at most {REGIONS_MAX} regions")));
    }
    Ok(entry)
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.partition.touch();
        self.partition.tell(Event::CloseProducer(self.id));
    }
}

pub(super) fn outcome_unknown() -> Error {
    Error::new(ErrorCode::OUTCOME_UNKNOWN, "the partition moved or failed before the write was confirmed")
}
