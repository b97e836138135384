//! Readers that keep a compacted topic's table, and go on from their last offset each time that they open.

use std::sync::Arc;
use std::time::Duration;

use geminga_client::{Bytes, ErrorCode, Offset, Position};
use tokio::time::sleep;

use super::{Shared, Site, Worker, payload};
use crate::check::wire::kafka::{self, Leader};
use crate::check::{Event, Reading, Way};

/// How long a reader stays away, on average. Compactions and sweeps fit in between.
const ABSENCE: Duration = Duration::from_secs(2);

/// How a topic is compacted, as far as its readers have to know.
#[derive(Clone, Copy, Debug)]
pub struct Compacting {
    /// How many partitions it has.
    pub partitions: u32,
    /// Whether the log itself is compacted. Otherwise only compacted readers and Kafka's get the table.
    pub in_place: bool,
    /// Whether tombstones outlast the run. Otherwise only a compacted reader can resume, since it is told if it cannot.
    pub keeps_tombstones: bool,
}

impl Compacting {
    /// The ways in which a reader that starts with nothing gets the table.
    pub(super) fn ways(self, site: &Site) -> impl Iterator<Item = Way> + use<> {
        let (log, kafka) = (self.in_place.then_some(Way::Log), site.gateways.is_some().then_some(Way::Kafka));
        [Some(Way::Compacted), log, kafka].into_iter().flatten()
    }
}

pub struct TableReader {
    pub site: Site,
    way: Way,
    client: u32,
    /// For each partition, where it goes on, once it has had a message.
    next: Vec<Option<Offset>>,
}

/// It leaves its reader with `shared`, to catch up once nothing more is sent.
pub async fn follow(shared: Arc<Shared>, worker: Arc<Worker>, way: Way, partitions: u32) {
    let mut reader = TableReader::new(&shared, &worker.site, way, partitions);
    let work = async {
        loop {
            reader.catch_up(&shared).await.unwrap_or_else(|why| worker.fail(why));
            sleep(shared.around(ABSENCE)).await;
        }
    };
    worker.unless_stopped(work).await;
    shared.table_readers.lock().push(reader);
}

impl TableReader {
    pub fn new(shared: &Shared, site: &Site, way: Way, partitions: u32) -> Self {
        let client = shared.new_id();
        shared.record(Event::ReaderOpening { client, site: site.name.clone(), reading: Reading::Table(way) });
        Self { site: site.clone(), way, client, next: vec![None; partitions as usize] }
    }

    /// Reads to the end, and has its table judged. Call it once every site has all that was sent.
    pub async fn finish(mut self, shared: &Shared) -> Option<()> {
        let what = format!("a reader of the table ({:?}) gets to the end of {}", self.way, self.site.name);
        shared.insist(&what, async || self.catch_up(shared).await).await?;
        shared.record(Event::CaughtUp { client: self.client });
        Some(())
    }

    async fn catch_up(&mut self, shared: &Shared) -> Result<(), String> {
        let partitions = self.next.len() as u32;
        for partition in 0..partitions {
            let (is_told_to_start_again, why) = if self.way == Way::Kafka {
                let Err(failure) = self.fetch(shared, partition).await else { continue };
                (failure == kafka::OFFSET_OUT_OF_RANGE, failure.to_string())
            } else {
                let Err(error) = self.read(shared, partition).await else { continue };
                (error.code() == ErrorCode::INVALID, error.to_string())
            };
            if is_told_to_start_again {
                *self = Self::new(shared, &self.site, self.way, partitions);
            }
            return Err(why);
        }
        Ok(())
    }

    async fn read(&mut self, shared: &Shared, partition: u32) -> geminga_client::Result<()> {
        let next = &mut self.next[partition as usize];
        let builder = self.site.client.reader::<Bytes>(&shared.topic).partitions([partition]);
        let builder = builder.start(next.map_or(Position::Earliest, Position::Offset));
        let mut reader = builder.compacted(self.way == Way::Compacted).open().await?;
        while let Some(message) = reader.receive().await? {
            *next = Some(message.offset() + 1);
            shared.record(Event::Read { client: self.client, seen: payload::sighting(&message) });
        }
        Ok(())
    }

    async fn fetch(&mut self, shared: &Shared, partition: u32) -> crate::check::wire::Result<()> {
        let mut leader = Leader::of(self.site.gateways(), &shared.topic, partition);
        let mut from = match self.next[partition as usize] {
            Some(next) => next,
            None => leader.earliest().await?,
        };
        loop {
            let fetched = leader.fetch(from).await?;
            for (offset, record) in &fetched.records {
                let seen = payload::record_sighting(partition, *offset, record);
                shared.record(Event::Read { client: self.client, seen });
            }
            from = fetched.next;
            self.next[partition as usize] = Some(from);
            if from >= fetched.end {
                return Ok(());
            }
        }
    }
}
