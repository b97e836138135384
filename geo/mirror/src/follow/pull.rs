//! Fetches from one of the source's brokers for the partitions that it leads.
//!
//! A fetch names topics, and a name may have become another topic's. So a reply is acted on only if that broker still
//! has the same id for the topic afterwards.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use geminga_gateway_kafka::Code;
use geminga_protocol::{Error, Result};
use geminga_runtime::MemoryPool;
use tokio::time::{Instant, sleep};

use super::copy::PartitionCopy;
use crate::kafka::layout;
use crate::kafka::partitions::{self, Bound, Fetched};
use crate::plan::Plan;
use crate::source::Source;

const FETCH_WAIT: Duration = Duration::from_millis(250);
/// After a reply with nothing in it, in case the source does not wait.
const IDLE_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Pull<'a> {
    pub source: &'a Source,
    pub plan: &'a Plan,
    pub leader: &'a str,
    /// One that fails is left out for the rest of the round.
    pub copies: Vec<&'a mut PartitionCopy>,
    pub memory: &'a MemoryPool,
}

impl Pull<'_> {
    /// Fetches once, and says whether any partition is left to fetch for.
    pub async fn step(&mut self) -> bool {
        let stepped = async {
            self.check_epochs().await?;
            self.fetch().await
        };
        if let Err(error) = stepped.await {
            for copy in &mut self.copies {
                copy.failure.get_or_insert_with(|| error.clone());
            }
        }
        self.copies.retain(|copy| copy.is_active());
        !self.copies.is_empty()
    }

    /// Asks a new leader whether its log still has all that was copied.
    async fn check_epochs(&mut self) -> Result<()> {
        self.copies.retain(|copy| copy.is_active());
        let mut asked = Vec::new();
        let mut indexes = Vec::new();
        for (index, copy) in self.copies.iter().enumerate() {
            if let Some(epoch) = copy.epoch_to_check() {
                asked.push((copy.place.clone(), epoch));
                indexes.push(index);
            }
        }
        if asked.is_empty() {
            return Ok(());
        }
        let ends = partitions::epoch_ends(&self.source.kafka, self.leader, &asked).await?;
        self.check_ids(asked.into_iter().map(|(place, _)| place.topic).collect()).await?;
        for (index, end) in indexes.into_iter().zip(ends) {
            if self.copies[index].is_active() {
                self.copies[index].take_epoch_end(end).await;
            }
        }
        Ok(())
    }

    async fn fetch(&mut self) -> Result<()> {
        self.copies.retain(|copy| copy.is_active());
        if self.copies.is_empty() {
            return Ok(());
        }
        // A reply is filled in order, so those that have waited longest come first.
        self.copies.sort_by_key(|copy| copy.last_served);
        let from = Vec::from_iter(self.copies.iter().map(|copy| (copy.place.clone(), copy.fetch_offset())));
        let Fetched { partitions: fetched, is_empty, mut credit } =
            partitions::fetch(&self.source.kafka, self.leader, &from, FETCH_WAIT, self.memory).await?;

        let mut with_news = BTreeSet::new();
        let mut out_of_range = Vec::new();
        for (copy, fetched) in self.copies.iter().zip(&fetched) {
            let Some(fetched) = fetched.as_ref().filter(|fetched| copy.is_news(fetched)) else { continue };
            with_news.insert(copy.place.topic.clone());
            if fetched.error_code == Code::OffsetOutOfRange {
                out_of_range.push(copy.place.clone());
            }
        }
        let mut starts = Vec::new();
        if !out_of_range.is_empty() {
            starts =
                partitions::offsets(&self.source.kafka, self.leader, &out_of_range, Bound::Start).await?;
        }
        self.check_ids(with_news).await?;

        let now = self.source.env.clock.now();
        let mut starts = starts.into_iter();
        let mut takes = Vec::new();
        for (copy, fetched) in self.copies.iter_mut().zip(fetched) {
            copy.last_answered = Some(Instant::now());
            let Some(fetched) = fetched else { continue };
            let start = if fetched.error_code == Code::OffsetOutOfRange { starts.next() } else { None };
            let credit = credit.split(2 * fetched.records.0.iter().map(|run| run.bytes()).sum::<usize>());
            if copy.is_active() {
                takes.push(async move {
                    match start {
                        Some(start) => copy.take_out_of_range(start).await,
                        None => copy.take(fetched, is_empty, now, credit).await,
                    }
                });
            }
        }
        join_all(takes).await;
        if is_empty {
            sleep(IDLE_WAIT).await;
        }
        Ok(())
    }

    /// Fails the partitions of those topics whose id at the leader is no longer the plan's.
    async fn check_ids(&mut self, topics: BTreeSet<String>) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let ids =
            layout::ids(&self.source.kafka, Some(self.leader), topics.iter().cloned().collect()).await?;
        for copy in &mut self.copies {
            let topic = &copy.place.topic;
            if topics.contains(topic) && ids.get(topic) != Some(&self.plan.topics[topic].there.id) {
                copy.failure = Some(Error::unavailable("its topic has been deleted in Kafka"));
            }
        }
        Ok(())
    }
}
