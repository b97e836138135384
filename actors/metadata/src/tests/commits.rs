//! Commits through lost replies, late arrivals and outages.

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::*;
use crate::{Error, Faults, MemoryStore, Outcome, Reach};

/// Adds to a counter, once for each commit that it is told of.
pub(super) async fn increment(metadata: &Metadata, times: usize) {
    let mut done = 0;
    while done < times {
        let stored = match metadata.get::<Number>("counter").await {
            Err(error) if error.is_transient() => {
                sleep(Duration::from_millis(10)).await;
                continue;
            }
            stored => stored.unwrap(),
        };
        let next = Number(stored.as_ref().map_or(1, |stored| stored.value.0 + 1));
        let txn =
            metadata.txn().when_at("counter", stored.map(|stored| stored.revision)).put("counter", &next);
        done += usize::from(txn.commit_retrying().await.unwrap() != Outcome::Conflict);
    }
}

fn stormy() -> Faults {
    let (delay_max, late_max) = (Duration::from_millis(20), Duration::from_millis(200));
    Faults { delay_max, lost_reply_percent: 25, late_percent: 25, late_max, ..Faults::default() }
}

fn client(store: &MemoryStore, seed: u64, faults: Faults) -> (MemoryStore, Metadata) {
    let client = store.client(seed);
    client.set_faults(faults);
    (client.clone(), Metadata::new(client))
}

#[tokio::test(start_paused = true)]
async fn a_counter_equals_the_commits_reported_whatever_is_lost_or_late() {
    for seed in 0..30 {
        let store = MemoryStore::new();
        let writers: Vec<_> = (0..4).map(|writer| client(&store, seed * 4 + writer, stormy()).1).collect();
        join_all(writers.iter().map(|writer| increment(writer, 10))).await;
        sleep(stormy().late_max).await;
        assert_eq!(read(&Metadata::new(store), "counter").await, Some(40), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_copy_never_applies_even_when_its_conditions_hold_again() {
    let store = MemoryStore::new();
    let (_, writer) =
        client(&store, 1, Faults { late_percent: 60, late_max: Duration::from_secs(30), ..stormy() });
    let other = Metadata::new(store);
    for _ in 0..30 {
        let create = writer.txn().when_absent("a").put("a", &Number(1));
        assert_ne!(create.commit_retrying().await.unwrap(), Outcome::Conflict);
        assert_ne!(other.txn().when_exists("a").delete("a").commit().await.unwrap(), Outcome::Conflict);
    }
    sleep(Duration::from_secs(30)).await;
    assert_eq!(read(&other, "a").await, None);
}

/// A writer whose transaction has applied unbeknown to it, and who is now cut off.
async fn applied_in_the_dark(store: &MemoryStore) -> (MemoryStore, crate::Txn) {
    let (link, writer) = client(store, 1, Faults::default());
    put(&writer, "warm", 0).await;
    link.set_faults(Faults { lost_reply_percent: 100, ..Faults::default() });
    let txn = writer.txn().when_absent("a").put("a", &Number(1));
    assert!(matches!(txn.commit().await, Err(Error::Unknown(_))));
    (link, txn)
}

#[tokio::test(start_paused = true)]
async fn committing_again_reports_an_applied_write_that_was_since_overwritten() {
    let store = MemoryStore::new();
    let (link, txn) = applied_in_the_dark(&store).await;
    let other = Metadata::new(store);
    let written = other.get::<Number>("a").await.unwrap().unwrap().revision;
    put(&other, "a", 2).await;
    link.set_faults(Faults::default());
    assert_eq!(
        [txn.commit().await, txn.commit().await],
        [Ok(Outcome::Committed(written)), Ok(Outcome::Committed(written))]
    );
    assert_eq!(read(&other, "a").await, Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_receipt_expired_is_unknown_and_not_a_conflict() {
    let store = MemoryStore::new();
    let (link, txn) = applied_in_the_dark(&store).await;
    store.expire_leases();
    link.set_faults(Faults::default());
    assert!(matches!(txn.commit_retrying().await, Err(Error::Unknown(_))));
}

#[tokio::test(start_paused = true)]
async fn expired_receipts_cause_no_false_refusal() {
    let store = MemoryStore::new();
    let metadata = Metadata::new(store.clone());
    assert_eq!(metadata.txn().when_exists("a").commit().await, Ok(Outcome::Conflict));
    for _ in 0..2 {
        store.expire_leases();
        assert!(matches!(metadata.txn().put("a", &()).commit().await, Ok(Outcome::Committed(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn receipts_are_reused_and_then_cleared_away() {
    let metadata = Metadata::in_memory();
    let receipts = async || metadata.list_keys("geminga/receipts/", None, 100).await.unwrap().items.len();
    increment(&metadata, 50).await;
    assert_eq!(receipts().await, 1);
    sleep(Duration::from_secs(3601)).await;
    assert_eq!(receipts().await, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_end_in_time_and_say_whether_they_may_have_had_an_effect() {
    let (link, metadata) = client(&MemoryStore::new(), 1, Faults::default());
    put(&metadata, "warm", 0).await;
    link.set_reach(Reach::Refused);
    assert!(metadata.txn().put("a", &()).commit().await.unwrap_err().had_no_effect());
    link.set_reach(Reach::CutOff);
    let start = Instant::now();
    assert!(metadata.get::<()>("a").await.unwrap_err().had_no_effect());
    assert!(!metadata.txn().put("a", &()).commit().await.unwrap_err().had_no_effect());
    assert_eq!(start.elapsed(), Duration::from_secs(3 + 7));
}
