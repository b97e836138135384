//! Replication between regions: as the real program, and in this process on a paused clock.

mod acks;
mod away;
mod compaction;
mod coordinators;
mod deleted_records;
mod failover;
mod generations;
mod global_store;
mod group_expiry;
mod group_growth;
mod groups;
mod homes;
mod instance;
mod messages;
mod program;
mod regions;
mod restore;
mod runbook;
mod status;
mod transactions;
mod trash;
mod unheard;
pub mod wan;
