//! The contract that every store keeps, and what is built on it.

mod commits;
mod contract;
mod embedded;
mod etcd;
mod gates;
mod records;
mod sessions;
mod views;

use std::time::Duration;

use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{Change, Changes, Metadata, Record, Revision};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Number(u64);

impl Record for Number {
    const KIND: &'static str = "number";
}

async fn put(metadata: &Metadata, key: &str, number: u64) -> Revision {
    let txn = metadata.txn().put(key, &Number(number));
    soon(txn.commit_retrying()).await.unwrap().committed().unwrap()
}

async fn read(metadata: &Metadata, key: &str) -> Option<u64> {
    metadata.get::<Number>(key).await.unwrap().map(|stored| stored.value.0)
}

/// Turns a hang into a failure.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it happens within a minute")
}

async fn next(changes: &mut Changes) -> Change {
    soon(changes.next()).await.unwrap()
}

fn key(key: &str) -> Change {
    Change::Key(key.into())
}
