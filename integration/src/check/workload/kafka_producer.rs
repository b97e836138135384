//! An idempotent Kafka producer of one partition. It sends a batch again until it is confirmed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tokio::time::sleep;

use super::{Producing, Shared, Worker, payload};
use crate::check::wire::kafka::{Leader, new_producer_id};
use crate::check::wire::records::{self, Record};
use crate::check::{Event, Label, Outcome};

/// As many as a broker remembers.
const IN_FLIGHT_MAX: usize = 5;

/// One life of the producer, under one producer id.
struct Source<'a> {
    shared: &'a Shared,
    worker: &'a Worker,
    how: &'a Producing,
    partition: u32,
    id: i64,
    /// Its number is also the next sequence.
    next: Label,
    unconfirmed: VecDeque<(Vec<Label>, Bytes)>,
}

pub async fn run(shared: Arc<Shared>, worker: Arc<Worker>, partition: u32, how: Producing) {
    while !worker.is_stopped() {
        let Some(id) = worker.open(new_producer_id(worker.site.gateways())).await else { continue };
        let (next, unconfirmed) = (Label { producer: shared.new_id(), number: 0 }, VecDeque::new());
        let mut source =
            Source { shared: &shared, worker: &worker, how: &how, partition, id, next, unconfirmed };
        worker.unless_stopped(source.live()).await;
        for (labels, _) in &source.unconfirmed {
            labels.iter().for_each(|label| source.note(*label, Outcome::Unknown("it gave up".into())));
        }
    }
}

impl Source<'_> {
    async fn live(&mut self) {
        let mut leader = Leader::of(self.worker.site.gateways(), &self.shared.topic, self.partition);
        while !self.shared.one_in(self.how.restart_one_in) {
            let wanted = self.unconfirmed.len() + 1 + self.shared.rng.below(2) as usize;
            while self.unconfirmed.len() < wanted.min(IN_FLIGHT_MAX) {
                self.add_batch();
            }
            self.flush(&mut leader).await;
            sleep(self.shared.around(2 * self.how.pause)).await;
        }
    }

    fn add_batch(&mut self) {
        let (shared, sequence) = (self.shared, self.next.number as i32);
        let (mut labels, mut batch) = (Vec::new(), Vec::new());
        for _ in 0..=shared.rng.below(self.how.burst_max) {
            let (label, key) = (self.next, self.how.key_of(self.next, shared));
            let tombstone = shared.one_in(self.how.tombstone_one_in);
            self.next.number += 1;
            shared.record(Event::Sending { label, key, due: None, tombstone });
            labels.push(label);
            let key = key.map(|key| key.to_string().into());
            let value = Some(payload::encode(label, shared.rng.below(self.how.bytes_max) as usize));
            batch.push(if tombstone {
                Record { key, value: None, headers: vec![(payload::TOMBSTONE_HEADER.into(), value)] }
            } else {
                Record { key, value, headers: Vec::new() }
            });
        }
        let time = self.worker.site.gateways().clock.now();
        self.unconfirmed.push_back((labels, records::encode(self.id, sequence, time, &batch).into()));
    }

    async fn flush(&mut self, leader: &mut Leader) {
        let batches: Vec<_> = self.unconfirmed.iter().map(|(_, batch)| batch.clone()).collect();
        let outcomes = leader.produce(&batches).await.unwrap_or_else(|why| vec![Err(why); batches.len()]);
        for ((labels, batch), outcome) in std::mem::take(&mut self.unconfirmed).into_iter().zip(outcomes) {
            let Ok(first) = outcome.map_err(|why| self.worker.fail(why)) else {
                self.unconfirmed.push_back((labels, batch));
                continue;
            };
            for (label, index) in labels.into_iter().zip(0..) {
                let placed = |first| Outcome::Placed { partition: self.partition, offset: first + index };
                self.note(label, first.map_or(Outcome::Duplicate, placed));
                self.worker.confirmed.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn note(&self, label: Label, outcome: Outcome) {
        self.shared.record(Event::Sent {
            label,
            site: self.worker.site.name.clone(),
            outcome,
            spread: false,
        });
    }
}
