//! Ledgers over real storage nodes on simulated disks, with tokio's clock paused.

mod broker;
mod cluster;
mod network;
mod reading;
mod recovering;
mod repairing;
mod storms;
mod writing;
