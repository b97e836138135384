//! Members' searches for their positions, which may outlast the OffsetFetch that began them.
//!
//! Replies go out in order, so a member's heartbeats wait behind its OffsetFetch, which may have thousands of partitions to
//! load. librdkafka drops the connection when a heartbeat takes longer than its interval. So the member is told early to
//! ask again, the search goes on, and the repeated request takes it up.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::time::Duration;

use futures::FutureExt;
use geminga_runtime::{Credit, MemoryPool};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::offsets::{Partitions, Position};

/// How many a connection keeps.
const SEARCHES_MAX: usize = 4;
/// One that is not asked for again within this time has been given up. Clients wait a second at most by default.
const KEPT: Duration = Duration::from_secs(5);
/// About what a search costs in memory for each partition.
const PARTITION_BYTES: usize = 256;

/// What a request has to repeat to take a search up.
#[derive(PartialEq, Eq)]
pub(super) struct Question {
    pub group: String,
    /// The group's generation or epoch. While it lasts, no other member commits in the member's partitions.
    pub generation: i32,
    pub subscribed: BTreeSet<String>,
    pub must_be_decided: bool,
    pub wanted: Partitions<()>,
}

struct Search {
    question: Question,
    task: JoinSet<Partitions<Position>>,
    credit: Option<Credit>,
}

impl Search {
    async fn found(&mut self) -> Partitions<Position> {
        let ended = self.task.join_next().await.expect("a search is dropped once it has answered");
        match ended.map_err(|error| error.try_into_panic()) {
            Ok(found) => found,
            Err(Ok(panic)) => resume_unwind(panic),
            // Only the end of the runtime cancels it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// One connection's unanswered searches, each with when it was last asked for.
#[derive(Default)]
pub(crate) struct Searches(Mutex<Vec<(Search, Instant)>>);

impl Searches {
    /// Takes up the search for a question, or begins it with `find`, and waits for it for a while.
    ///
    /// With no `room` to keep it, it waits until the search has ended.
    pub(super) async fn answer(
        &self,
        question: Question,
        find: impl Future<Output = Partitions<Position>> + Send + 'static,
        wait: Duration,
        room: &MemoryPool,
    ) -> Option<Partitions<Position>> {
        self.expire();
        let begun = self.0.lock().extract_if(.., |(search, _)| search.question == question).next();
        let mut search = match begun {
            Some((search, _)) => search,
            None => Search { question, task: JoinSet::from_iter([find]), credit: None },
        };
        if let Ok(found) = timeout(wait, search.found()).await {
            return Some(found);
        }
        if search.credit.is_none() && self.0.lock().len() < SEARCHES_MAX {
            let partitions: usize = search.question.wanted.values().map(|of| of.len()).sum();
            search.credit = room.take(PARTITION_BYTES * partitions).now_or_never();
        }
        if search.credit.is_none() {
            return Some(search.found().await);
        }
        self.0.lock().push((search, Instant::now()));
        None
    }

    /// Drops those that have been given up.
    pub(super) fn expire(&self) {
        self.0.lock().retain(|(_, asked)| asked.elapsed() < KEPT);
    }

    /// Drops those that may have read a position which the connection is about to commit.
    pub(super) fn outdate<T>(&self, group: &str, commits: &Partitions<T>) {
        let overlaps = |wanted: &Partitions<()>| {
            let mut both = commits.iter().filter_map(|(topic, of)| Some((of, wanted.get(topic)?)));
            both.any(|(committed, wanted)| committed.keys().any(|index| wanted.contains_key(index)))
        };
        self.0
            .lock()
            .retain(|(Search { question, .. }, _)| question.group != group || !overlaps(&question.wanted));
    }
}

#[cfg(test)]
mod tests {
    use geminga_broker::GroupPosition;
    use tokio::time::sleep;

    use super::*;

    const WAIT: Duration = Duration::from_secs(1);

    fn partition<T>(index: i32, value: T) -> Partitions<T> {
        [("t".into(), [(index, value)].into())].into()
    }

    struct Connection {
        searches: Searches,
        room: MemoryPool,
    }

    impl Connection {
        fn with_room_for(partitions: usize) -> Self {
            Self { searches: Searches::default(), room: MemoryPool::new(partitions * PARTITION_BYTES) }
        }

        /// Asks for partition 0. A search that this begins finds `offset` after one and a half waits.
        async fn ask(&self, generation: i32, offset: i64) -> Option<i64> {
            let question = Question {
                group: "g".into(),
                generation,
                subscribed: BTreeSet::new(),
                must_be_decided: false,
                wanted: partition(0, ()),
            };
            let position = GroupPosition { offset, metadata: String::new(), log: None };
            let find = async {
                sleep(WAIT * 3 / 2).await;
                partition(0, Ok(Some(position)))
            };
            let found = self.searches.answer(question, find, WAIT, &self.room).await?;
            Some(found["t"][&0].clone().unwrap().unwrap().offset)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_repeated_request_takes_the_search_up_once() {
        let connection = Connection::with_room_for(10);
        assert_eq!(connection.ask(1, 10).await, None);
        assert_eq!(connection.ask(1, 11).await, Some(10));
        assert_eq!(connection.room.used(), 0);
        assert_eq!(connection.ask(1, 12).await, None);
        assert_eq!(connection.ask(1, 13).await, Some(12));
    }

    #[tokio::test(start_paused = true)]
    async fn a_search_is_of_no_use_in_another_generation_or_after_it_was_given_up() {
        let connection = Connection::with_room_for(10);
        assert_eq!(connection.ask(1, 10).await, None);
        assert_eq!(connection.ask(2, 11).await, None);
        sleep(KEPT).await;
        assert_eq!(connection.ask(2, 12).await, None);
        assert_eq!(connection.ask(2, 13).await, Some(12));
        assert_eq!(connection.room.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_commit_in_one_of_its_partitions_ends_a_search() {
        let connection = Connection::with_room_for(10);
        assert_eq!(connection.ask(1, 10).await, None);
        connection.searches.outdate("g", &partition(0, ()));
        assert_eq!(connection.ask(1, 11).await, None);
        connection.searches.outdate("g", &partition(1, ()));
        connection.searches.outdate("other", &partition(0, ()));
        assert_eq!(connection.ask(1, 12).await, Some(11));
    }

    #[tokio::test(start_paused = true)]
    async fn a_search_that_cannot_be_kept_is_waited_for() {
        for (room, kept) in [(1, 1), (10, SEARCHES_MAX as i32)] {
            let connection = Connection::with_room_for(room);
            for generation in 0..kept {
                assert_eq!(connection.ask(generation, 10).await, None);
            }
            assert_eq!(connection.ask(kept, 11).await, Some(11));
        }
    }
}
