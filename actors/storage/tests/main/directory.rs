//! The node on a real directory.

use std::path::Path;

use futures::future::try_join_all;
use geminga_runtime::Env;
use geminga_storage::AppendClass::State;
use geminga_storage::{
    Config, Health, LedgerId, LocalNode, OpenError, Options, Storage, StorageError, StorageNode,
};

use crate::harness::{Calls, trace_of, until};

async fn start(path: &Path, config: Config) -> Result<LocalNode, OpenError> {
    Ok(Storage::open(path, config, &Env::real()).await?.spawn(Options::default()).0)
}

fn bytes_in(path: &Path) -> u64 {
    std::fs::read_dir(path).unwrap().filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

#[tokio::test]
async fn entries_of_every_size_survive_a_restart_and_a_small_node_stays_small() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/storage");
    let node = start(&path, Config::default()).await.unwrap();
    node.put(9, 0..1, 10).await.unwrap();
    assert!(bytes_in(&path) < 3 << 20);
    let sizes = [0, 1, 4096, 70_000, 1 << 20];
    for id in 0..6 {
        try_join_all(sizes.map(|size| node.put(size as u64, id..id + 1, size))).await.unwrap();
    }
    node.shutdown().await.unwrap();

    let again = start(&path, Config::default()).await.unwrap();
    assert_eq!(again.id(), node.id());
    for size in sizes {
        again.assert_holds(size as u64, 0..6, size).await;
    }
    again.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_directory_in_use_or_of_an_unknown_version_is_refused_in_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = async || start(directory.path(), Config::default()).await.unwrap_err().to_string();
    let node = start(directory.path(), Config::default()).await.unwrap();
    let place = directory.path().display();
    assert!(refusal().await.starts_with(&format!("the data directory {place} is in use")));
    node.shutdown().await.unwrap();

    for name in ["checkpoint.0", "checkpoint.1"] {
        let mut bytes = std::fs::read(directory.path().join(name)).unwrap();
        bytes[4] = 7;
        std::fs::write(directory.path().join(name), bytes).unwrap();
    }
    let line = refusal().await;
    assert!(line.contains("unknown version 7 in checkpoint.0") && !line.contains('\n'), "{line}");
}

#[tokio::test]
async fn an_erased_ledger_leaves_the_files() {
    let directory = tempfile::tempdir().unwrap();
    let is_there = |ledger| {
        let trace = trace_of(ledger);
        let files = std::fs::read_dir(directory.path()).unwrap();
        let mut files = files.filter_map(|file| std::fs::read(file.ok()?.path()).ok());
        files.any(|bytes| bytes.windows(trace.len()).any(|window| window == trace))
    };
    let node = start(directory.path(), Config::default()).await.unwrap();
    for (id, size) in (0..).zip([20, 4096, 200_000]) {
        try_join_all([node.put(100_001, id..id + 1, size), node.put(2, id..id + 1, 250_000)]).await.unwrap();
    }
    assert!(is_there(100_001));
    node.erase(vec![LedgerId(100_001)]).await.unwrap();
    until("it is in no file", async || !is_there(100_001)).await;
    node.assert_holds(2, 0..3, 250_000).await;
    node.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_size_limit_is_kept_and_deleting_makes_room() {
    let directory = tempfile::tempdir().unwrap();
    let config = Config { bytes_max: Some(8 << 20), ..Config::default() };
    let node = start(directory.path(), config).await.unwrap();
    let mut next = 0;
    while node.put(1, next..next + 1, 50_000).await != Err(StorageError::Full) {
        next += 1;
    }
    assert!(next > 90 && bytes_in(directory.path()) <= 8 << 20, "{next} entries");
    node.put_as(State, 2, 0..1, 100).await.unwrap();
    node.delete(vec![LedgerId(1)]).await.unwrap();
    until("it has room", async || node.health() == Health::Up && bytes_in(directory.path()) < 2 << 20).await;
    node.put(3, 0..1, 50_000).await.unwrap();
    node.assert_holds(2, 0..1, 100).await;
    node.shutdown().await.unwrap();
}
