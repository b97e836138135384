//! The client's examples, which must work against a region and again on a second run.

#![allow(dead_code)] // Each has a `main`.

#[path = "../../../clients/rust/examples/exactly_once.rs"]
mod exactly_once;
#[path = "../../../clients/rust/examples/import.rs"]
mod import;
#[path = "../../../clients/rust/examples/orders.rs"]
mod orders;
#[path = "../../../clients/rust/examples/prices.rs"]
mod prices;
#[path = "../../../clients/rust/examples/work_queue.rs"]
mod work_queue;

use geminga_client::Bytes;
use geminga_integration::{TestRegion, within};

use super::read_to_end;

#[tokio::test]
async fn the_examples_run_twice() {
    let region = TestRegion::start().await;
    let client = region.client().await;
    for _ in 0..2 {
        within(orders::run(&client)).await.unwrap();
        within(work_queue::run(&client)).await.unwrap();
        within(prices::run(&client)).await.unwrap();
        within(import::run(&client)).await.unwrap();
        within(exactly_once::run(&client)).await.unwrap();
    }
    for (topic, count) in
        [("example-orders", 6), ("example-rows", 1000), ("example-prices", 8), ("example-invoices", 6)]
    {
        assert_eq!(
            read_to_end(&mut client.reader::<Bytes>(topic).open().await.unwrap()).await.len(),
            count,
            "{topic}"
        );
    }
}
