//! What the tellers of all protocols have in common.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::sleep;

use crate::check::workload::{PAUSE, Shared, Worker, payload};
use crate::check::{BankEvent, Label};

const MESSAGE_BYTES_MAX: u64 = 600;
pub const DEBIT: usize = 0;
pub const CREDIT: usize = 1;

/// How a teller or a clerk goes about its transactions. A field that ends in `_one_in` is off at 0.
#[derive(Clone, Debug)]
pub struct Telling {
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// How long it waits between transactions, on average.
    pub pause: Duration,
    /// How often it aborts one.
    pub abort_one_in: u64,
    /// How often it stalls in the middle of one for longer than the time-out.
    pub stall_one_in: u64,
}

impl Telling {
    pub(super) async fn perhaps_stall(&self, shared: &Shared) {
        if shared.one_in(self.stall_one_in) {
            sleep(self.timeout + shared.around(5 * PAUSE)).await;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub number: u32,
    /// The debit's, and the credit's.
    pub partitions: [u32; 2],
}

impl Transfer {
    pub fn begin(shared: &Shared, teller: u32, partitions: u32) -> Self {
        let from = shared.rng.below(partitions.into()) as u32;
        let to = (from + 1 + shared.rng.below(u64::from(partitions) - 1) as u32) % partitions;
        let transfer = shared.new_id();
        shared.record(BankEvent::Begun { transfer, teller: Some(teller), partitions: vec![from, to] });
        Self { number: transfer, partitions: [from, to] }
    }

    pub fn label(self, leg: usize) -> Label {
        Label { producer: self.number, number: leg as u64 }
    }

    pub fn note_committed(self, shared: &Shared, worker: &Worker) {
        shared.record(BankEvent::Committed { transfer: self.number });
        worker.confirmed.fetch_add(1, Ordering::Relaxed);
    }
}

pub fn value(shared: &Shared, label: Label) -> Vec<u8> {
    payload::encode(label, shared.rng.below(MESSAGE_BYTES_MAX) as usize)
}
