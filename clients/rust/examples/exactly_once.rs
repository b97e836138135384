//! An exactly-once processor: each order becomes one invoice, however often this program or a broker is killed.
//!
//! With `geminga dev` running: `cargo run -p geminga-client --example exactly_once`

use std::time::Duration;

use geminga_client::{Client, Consumer, Delivery, Position, Producer, Result, SubscriptionType};

/// A transaction costs a few syncs, so one takes all the orders that are waiting, up to this many.
const ORDERS_MAX: usize = 1000;

/// The example itself. A real processor would go on for ever.
pub async fn run(client: &Client) -> Result<()> {
    let orders = client.consumer::<String>("example-purchases", "billing").kind(SubscriptionType::Shared);
    let mut orders = orders.start(Position::Earliest).open().await?;
    let invoices = client.producer::<String>("example-invoices").open().await?;

    let shop = client.producer::<String>("example-purchases").open().await?;
    for order in ["tea", "ink", "rope"] {
        shop.send(order).await?;
    }
    shop.close().await?;

    let mut billed = 0;
    while billed < 3 {
        let batch = next_batch(&mut orders).await?;
        // If this fails, the orders come again unless their invoices exist.
        match bill(client, &batch, &invoices).await {
            Ok(()) => billed += batch.len(),
            Err(error) => eprintln!("{error}"),
        }
    }
    println!("billed {billed} orders");
    orders.close().await
}

async fn next_batch(orders: &mut Consumer<String>) -> Result<Vec<Delivery<String>>> {
    let first = orders.receive().await?;
    Ok([first].into_iter().chain(std::iter::from_fn(|| orders.try_receive())).take(ORDERS_MAX).collect())
}

async fn bill(client: &Client, orders: &[Delivery<String>], invoices: &Producer<String>) -> Result<()> {
    let begun = client.transaction().timeout(Duration::from_secs(10)).begin().await;
    let transaction = begun.inspect_err(|_| orders.iter().for_each(Delivery::nack))?;
    // Returning early drops the transaction, which aborts it and nacks these.
    for order in orders {
        transaction.ack(order);
    }
    for order in orders {
        let invoice = format!("invoice for {}", order.value()?.unwrap_or_default());
        invoices.message(&invoice).transaction(&transaction).send().await?;
    }
    transaction.commit().await
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&Client::connect(&std::env::var("GEMINGA_URL").unwrap_or("127.0.0.1".into())).await?).await
}
