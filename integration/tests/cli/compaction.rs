//! A deleted value leaves the disk.

use geminga_integration::cluster::{copies_in, mark};
use geminga_integration::{Server, eventually};

use super::server;

/// A table with one value that is then deleted, beside enough of another topic that no segment is worth reclaiming.
fn with_a_deleted_value(flags: &str) -> Server {
    let server = server();
    server.run(&format!("topic create table --compaction-in-place true {flags}"), "").ok();
    server.run("produce other", "x".repeat(300_000)).ok();
    server.run("produce table --key k", mark(1)).ok();
    assert_eq!(copies_in(server.directory()).len(), 1);
    server.run("produce table --tombstones", "k").ok();
    server
}

async fn assert_erased(server: &Server) {
    eventually("the value was in no file", async || copies_in(server.directory()).is_empty().then_some(()))
        .await;
}

#[tokio::test]
async fn a_deleted_value_is_erased_after_a_kill_though_no_client_comes_back() {
    let mut server = with_a_deleted_value("--max-compaction-lag 4s");
    server.restart();
    assert_erased(&server).await;
}

#[tokio::test]
async fn a_value_is_erased_that_was_compacted_away_before_the_largest_lag_was_set() {
    let server = with_a_deleted_value("");
    server.run("topic compact table", "").ok();
    server.run("topic update table --max-compaction-lag 1s", "").ok();
    assert_erased(&server).await;
}
