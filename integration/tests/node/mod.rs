//! A node as a library: its tree, and what its restarts keep.

use geminga_integration::{TestRegion, eventually, within};

async fn send(region: &TestRegion, value: &str) {
    let producer = region.client().await.producer::<String>("t").open().await.unwrap();
    producer.send(value).await.unwrap();
    producer.close().await.unwrap();
}

async fn read(region: &TestRegion) -> Vec<String> {
    let (mut reader, mut values) =
        (region.client().await.reader::<String>("t").open().await.unwrap(), Vec::new());
    while let Some(message) = within(reader.receive()).await.unwrap() {
        values.extend(message.value().unwrap());
    }
    values
}

#[tokio::test]
async fn a_region_keeps_its_messages_across_both_kinds_of_restart() {
    let mut region = TestRegion::start().await;
    send(&region, "a").await;
    region.restart_abruptly().await;
    send(&region, "b").await;
    region.restart_cleanly().await;
    assert_eq!(read(&region).await, ["a", "b"]);
}

#[tokio::test]
async fn each_part_of_a_node_comes_back_after_a_panic() {
    let region = TestRegion::start().await;
    let top = region.node().tree();
    let kinds: Vec<_> = top.children().iter().map(|part| part.kind()).collect();
    assert!(["storage", "broker", "listener"].iter().all(|kind| kinds.contains(kind)), "{kinds:?}");
    for (failures, kind) in (1..).zip(&kinds) {
        top.children().iter().find(|part| part.kind() == *kind).unwrap().inject_panic();
        eventually("the part was replaced", async || (top.child_failures() == failures).then_some(())).await;
        send(&region, kind).await;
    }
    assert_eq!(read(&region).await, kinds);
}
