//! Stored messages as Arrow: files, Parquet and Flight.
//!
//! A [`Request`] becomes a plan, which fixes the offsets and the columns. A feed reads those offsets through the typed
//! client, and their messages become rows of record batches. [`to_file`], [`to_directory`] and [`flight`] differ only in
//! how their feed is paced and where the batches go. No Arrow type leaves this crate.

mod data;
mod feed;
mod files;
pub mod flight;
mod format;
mod plan;
mod request;
mod rows;
mod summary;
mod survey;

pub use files::{Format, Output, to_directory, to_file};
pub use request::{Column, Parse, Request};
pub use summary::{Count, Progress, Range, Summary};
