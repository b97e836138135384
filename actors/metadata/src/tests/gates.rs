//! A node's gate, against a store that comes back empty, as another, or older.

use std::time::Duration;

use geminga_runtime::Rng;

use super::{Number, put, read};
use crate::{Error, MemoryStore, Metadata, MetadataStore, Refusal, StoreRecovery};

async fn node(store: &MemoryStore, seed: u64) -> Metadata {
    let metadata = Metadata::new(store.client(seed)).scoped("us").guarded(Rng::seeded(seed));
    metadata.gate().unwrap().establish().await.unwrap();
    metadata
}

async fn try_put(metadata: &Metadata) -> Result<(), Error> {
    metadata.txn().put("b", &Number(2)).commit().await.map(drop)
}

async fn assert_older(metadata: &Metadata) {
    let error = try_put(metadata).await.unwrap_err();
    assert!(error.to_string().contains("is older than the region's data"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_to_or_read_from_an_empty_or_foreign_store_and_the_real_one_is_taken_back() {
    let foreign = MemoryStore::new();
    let other = node(&foreign, 9).await;
    for number in 0..20 {
        put(&other, "a", number).await;
    }
    for (wrong, refusal) in [(MemoryStore::new(), Refusal::Empty), (foreign, Refusal::Foreign)] {
        for writes_first in [true, false] {
            let store = MemoryStore::new();
            let metadata = node(&store, 1).await;
            put(&metadata, "a", 1).await;
            let real = store.snapshot();
            store.restore(&wrong.snapshot());

            // No check has run since, so the call itself must find out.
            let first = match writes_first {
                true => try_put(&metadata).await,
                false => metadata.get::<Number>("a").await.map(drop),
            };
            assert_eq!(first, Err(refusal.clone().into()));
            assert_eq!(store.list("", None, 100).await, wrong.list("", None, 100).await);

            store.restore(&real);
            assert_eq!(metadata.gate().unwrap().check().await, Ok(None));
            assert_eq!(read(&metadata, "a").await, Some(1));
            assert_eq!(try_put(&metadata).await, Ok(()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_store_is_refused_by_every_node_until_it_is_recovered_though_its_revision_has_caught_up() {
    let store = MemoryStore::new();
    let metadata = node(&store, 1).await;
    let sleeper = node(&store, 2).await;
    put(&metadata, "a", 1).await;
    let backup = store.snapshot();
    put(&metadata, "a", 2).await;
    store.restore(&backup);
    let neighbour = Metadata::new(store.clone()).scoped("eu");
    for number in 0..20 {
        put(&neighbour, "a", number).await;
    }

    assert_older(&metadata).await;
    let newcomer = Metadata::new(store.clone()).scoped("us").guarded(Rng::seeded(3));
    assert_older(&newcomer).await;

    let abandoned = StoreRecovery::begin(newcomer.gate().unwrap(), false).await.unwrap();
    let recovery = StoreRecovery::begin(newcomer.gate().unwrap(), false).await.unwrap();
    assert_eq!(abandoned.metadata().txn().put("a", &Number(9)).commit().await.unwrap().committed(), None);
    let also = recovery.metadata().txn();
    assert_eq!(recovery.finish(also).await.unwrap().recoveries, 1);
    assert_eq!(sleeper.gate().unwrap().check().await, Ok(Some(Refusal::Recovering)));
    tokio::time::sleep(Duration::from_secs(1)).await;
    for node in [&metadata, &sleeper, &newcomer] {
        assert_eq!(node.gate().unwrap().check().await, Ok(None));
        assert_eq!(try_put(node).await, Ok(()));
    }

    store.restore(&backup);
    assert_older(&metadata).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_disk_gives_no_store_an_id_and_so_accepts_the_real_one_when_it_returns() {
    let store = MemoryStore::new();
    put(&node(&store, 1).await, "a", 1).await;
    let real = store.snapshot();
    store.restore(&MemoryStore::new().snapshot());
    let broker = Metadata::new(store.clone()).scoped("us").guarded(Rng::seeded(2));
    put(&broker, "a", 7).await;
    store.restore(&real);
    assert_eq!(try_put(&broker).await, Ok(()));
    assert_eq!(read(&broker, "a").await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_node_of_another_store_is_drawn_into_a_recovery_only_if_that_is_asked_for() {
    let (store, other) = (MemoryStore::new(), MemoryStore::new());
    let (own, stranger) = (node(&store, 1).await, node(&other, 2).await);
    for (adopts, refusal) in [(false, Refusal::Foreign), (true, Refusal::Recovering)] {
        StoreRecovery::begin(own.gate().unwrap(), adopts).await.unwrap();
        other.restore(&store.snapshot());
        assert_eq!(stranger.gate().unwrap().check().await, Ok(Some(refusal)));
    }
}
