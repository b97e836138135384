//! A transaction's sends, from the producers' side.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use geminga_protocol::messaging::{AwaitCopies, MessagingClient};
use geminga_protocol::rpc::context;
use geminga_protocol::transaction::TransactionId;
use parking_lot::Mutex;

use super::{Confirmation, SendError, Sent, Shared};
use crate::cluster::{Link, Patience, Repeat, answer};
use crate::tasks::after;
use crate::{Acks, Offset, Region, Result};

/// What a batch knows of the transaction that it is in.
#[derive(Debug)]
pub(super) struct Tag {
    pub id: TransactionId,
    is_over: AtomicBool,
}

impl Tag {
    /// Whether its batches need no longer be sent.
    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }

    pub fn note_over(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct TransactionSends {
    pub(super) tag: Arc<Tag>,
    batches: Mutex<Batches>,
}

/// A producer's random id, a partition, and the only regions that the messages are for.
type Destination = (u64, u32, Option<Vec<Region>>);

#[derive(Default)]
pub(crate) struct Batches {
    producers: BTreeMap<u64, Arc<Shared>>,
    /// The first message of each batch that is not known to have ended.
    unconfirmed: VecDeque<(Destination, Confirmation)>,
    failure: Option<SendError>,
    /// Where the batches lie that are to be in several regions, as far as that is known.
    copied: BTreeMap<Destination, Option<Range<Offset>>>,
}

impl TransactionSends {
    pub fn new(id: TransactionId) -> Self {
        Self { tag: Arc::new(Tag { id, is_over: AtomicBool::new(false) }), batches: Mutex::default() }
    }

    /// Takes in a message that a producer has queued.
    pub(super) fn add(
        &self,
        producer: &Arc<Shared>,
        regions: Option<Vec<Region>>,
        confirmation: &Confirmation,
    ) {
        let Some(batch) = confirmation.of_new_batch() else { return };
        let mut batches = self.batches.lock();
        batches.producers.entry(producer.identity.id).or_insert_with(|| producer.clone());
        batches.unconfirmed.push_back(((producer.identity.id, batch.partition(), regions), batch));
        while let Some(outcome) = batches.unconfirmed.front().and_then(|(_, first)| first.outcome()) {
            batches.end_first(outcome);
        }
    }

    /// Sends what is queued without lingering, and waits until every batch has ended.
    pub async fn flush(&self) -> Result<Batches> {
        let mut batches = std::mem::take(&mut *self.batches.lock());
        for producer in batches.producers.values() {
            producer.queue.lock().seal_all();
        }
        while let Some((_, first)) = batches.unconfirmed.front_mut() {
            let outcome = first.await;
            batches.end_first(outcome);
        }
        match batches.failure.take() {
            Some(failure) => Err(failure.reason().clone()),
            None => Ok(batches),
        }
    }

    pub fn is_over(&self) -> bool {
        self.tag.is_over()
    }

    pub fn give_up(&self) {
        self.tag.note_over();
    }
}

impl Batches {
    fn end_first(&mut self, outcome: Result<Sent, SendError>) {
        let (destination, _) = self.unconfirmed.pop_front().expect("the outcome is of a batch");
        let offset = match outcome {
            Ok(Sent::Stored { offset, .. }) => Some(offset),
            Ok(Sent::Duplicate | Sent::Accepted) => None,
            Err(failure) => {
                self.failure.get_or_insert(failure);
                return;
            }
        };
        if matches!(self.producers[&destination.0].options.acks, Acks::Regions(2..)) {
            // A batch crosses whole, so its first offset stands for it.
            let span = self.copied.entry(destination).or_insert(offset.map(|offset| offset..offset));
            *span = span
                .take()
                .zip(offset)
                .map(|(span, offset)| span.start.min(offset)..span.end.max(offset + 1));
        }
    }

    /// Waits until the batches of a committed transaction are in as many regions as their producers ask for.
    pub async fn wait(self) -> Result<()> {
        let wait = |((producer, index, regions), offsets): (Destination, Option<Range<Offset>>)| {
            let Shared { topic, options, .. } = &*self.producers[&producer];
            let call = move |link: Link<MessagingClient>, partition| {
                let request = AwaitCopies {
                    partition,
                    acks: options.acks,
                    regions: regions.clone(),
                    offsets: offsets.clone(),
                };
                async move { answer(link.await_copies(context(), request).await) }
            };
            let patience = Patience::Until(after(options.send_timeout));
            async move { topic.pinned().at_owner(index, patience, Repeat::Safe, call).await }
        };
        try_join_all(self.copied.clone().into_iter().map(wait)).await.map(drop)
    }
}
