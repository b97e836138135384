//! Acks in transactions, one step at a time, on the topic `few`.

use anyhow::{Result, ensure};
use magnetar::PulsarClient;
use magnetar::proto::pb::ServerError;
use magnetar::proto::pb::command_subscribe::SubType;
use magnetar::runtime_tokio::ClientError;

use crate::{LONG, send, subscribe, topic};

/// Two transactions ack the first message, and only the first of them can.
pub async fn conflict(client: &PulsarClient) -> Result<()> {
    let few = topic("few");
    let consumer = subscribe(client, &few, "contended", SubType::Shared).await?;
    let id = consumer.receive().await?.message_id;
    let winner = client.new_transaction(LONG).await?;
    let loser = client.new_transaction(LONG).await?;
    for (transaction, text) in [(loser, "loser"), (winner, "winner")] {
        client.register_subscription_to_transaction(transaction, &few, "contended").await?;
        send(client, transaction, &topic("contenders"), text).await?;
    }
    consumer.ack_with_txn(id, winner.id()).await?;
    let second = consumer.ack_with_txn(id, loser.id()).await;
    let conflict = ServerError::TransactionConflict as i32;
    ensure!(
        matches!(second, Err(ClientError::Broker { code, .. }) if code == conflict),
        "the second ack got {second:?}"
    );
    client.abort_transaction(loser).await?;
    client.commit_transaction(winner).await?;
    Ok(consumer.close().await?)
}

/// Acks the first six messages at once: on one subscription with a commit, and on another with an abort.
pub async fn cumulative(client: &PulsarClient) -> Result<()> {
    let few = topic("few");
    for (subscription, commits) in [("committed", true), ("aborted", false)] {
        let consumer = subscribe(client, &few, subscription, SubType::Exclusive).await?;
        for _ in 0..5 {
            consumer.receive().await?;
        }
        let sixth = consumer.receive().await?.message_id;
        let transaction = client.new_transaction(LONG).await?;
        client.register_subscription_to_transaction(transaction, &few, subscription).await?;
        consumer.ack_cumulative_with_txn(sixth, transaction.id()).await?;
        if commits {
            client.commit_transaction(transaction).await?;
        } else {
            client.abort_transaction(transaction).await?;
        }
        consumer.close().await?;
    }
    Ok(())
}
