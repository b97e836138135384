//! Seeded runs of many faults at once, followed by healing.

use std::time::Duration;

use geminga_ledger::{LedgerConfig, LedgerId};
use geminga_metadata::{Faults, Reach};
use tokio::time::sleep;

use crate::broker::{Broker, Writer, assert_reads, spec};
use crate::cluster::{Cluster, within};

const NODES: usize = 4;

/// Writes a chain of ledgers through takeovers and faults, while stale writers go on trying.
async fn storm(seed: u64) {
    let mut cluster = Cluster::in_zones(&[""; NODES], seed).await;
    let rng = cluster.env.rng.clone();
    let (replicas, ack_quorum) = [(3, 2), (3, 2), (2, 2), (3, 3), (2, 1), (1, 1)][seed as usize % 6];
    let config =
        LedgerConfig { repair_delay: Duration::from_secs(2), lag_bytes_max: 4000, ..Default::default() };
    let mut brokers = vec![cluster.broker_with(config.clone()).await];
    let mut writers: Vec<Writer> = Vec::new();
    let mut lengths: Vec<(LedgerId, u64)> = Vec::new();
    // With one copy needed, one wiped disk may take committed entries with it.
    let mut may_wipe = ack_quorum > 1;

    for _ in 0..120 {
        let (at, broker) = (rng.below(NODES as u64) as usize, brokers.last().unwrap());
        let writer = writers.last().filter(|_| rng.below(3) > 0).or(writers.first());
        match (rng.below(24), writer) {
            (0, _) => cluster.kill(at).await,
            (1..=3, _) => cluster.restart(at).await,
            (4, _) => cluster.freeze(at, true),
            (5..=7, _) => cluster.freeze(at, false),
            (8, _) => cluster.wires.break_connections(&cluster.nodes[at].address),
            (9, _) if std::mem::take(&mut may_wipe) => cluster.wipe(at).await,
            (10, _) => broker.store.set_faults(Faults {
                reach: Reach::Connected,
                delay_max: Duration::from_millis(50),
                lost_reply_percent: 15,
                late_percent: 15,
                late_max: Duration::from_secs(3),
            }),
            (11, _) if brokers.len() < 3 && rng.below(2) == 0 => {
                brokers.push(cluster.broker_with(config.clone()).await);
            }
            (12, Some(writer)) => {
                lengths.extend(broker.recover(writer.id).await.ok().map(|end| (writer.id, end)))
            }
            (13..=15, _) => writers.extend(broker.try_open(spec(replicas, ack_quorum)).await.ok()),
            (16, _) => cluster.store.expire_leases(),
            _ => {}
        }
        for _ in 0..3 {
            writers.iter_mut().rev().take(3).for_each(|writer| writer.append(1 + rng.below(3), 300));
            sleep(Duration::from_millis([0, 1, 2, 30, 700][rng.below(5) as usize])).await;
        }
    }

    for at in 0..NODES {
        cluster.freeze(at, false);
        cluster.restart(at).await;
    }
    brokers.iter().for_each(|broker| broker.store.set_faults(Faults::default()));
    check(&cluster, brokers.last().unwrap(), &writers, &lengths, replicas).await;
}

async fn check(
    cluster: &Cluster,
    broker: &Broker,
    writers: &[Writer],
    lengths: &[(LedgerId, u64)],
    replicas: u8,
) {
    let committed: u64 = writers.iter().map(Writer::committed).sum();
    println!("{} ledgers, {committed} entries committed, {} recoveries", writers.len(), lengths.len());
    let mut ends = Vec::new();
    for writer in writers {
        within(10, "it recovers", async || broker.recover(writer.id).await.is_ok()).await;
        let end = broker.recover(writer.id).await.unwrap();
        assert!(lengths.iter().all(|(id, length)| *id != writer.id || *length == end), "recoveries disagree");
        assert_reads(&broker.reader(writer.id, end), end).await;
        ends.push(end);
    }
    broker.healed_within(70).await;
    for (writer, end) in writers.iter().zip(ends) {
        assert!((writer.committed()..=writer.appended).contains(&end), "committed entries are cut");
        let mut copies = vec![0; end as usize];
        for node in &cluster.nodes {
            let held = geminga_storage::StorageNode::held(&node.local, writer.id).await.unwrap();
            held.into_iter()
                .flatten()
                .filter(|entry| *entry < end)
                .for_each(|entry| copies[entry as usize] += 1);
        }
        assert!(copies.iter().all(|count| *count >= replicas), "a healed ledger lacks copies");
        broker.delete(writer.id).await.unwrap();
    }
    for node in &cluster.nodes {
        let ledgers =
            async || geminga_storage::StorageNode::ledgers(&node.local, None, 1).await == Ok(vec![]);
        within(10, "every copy is deleted", ledgers).await;
    }
}

/// `GEMINGA_LEDGER_SEEDS=100..600` runs other seeds.
#[test]
fn committed_entries_survive_storms_and_every_copy_comes_back() {
    let seeds = std::env::var("GEMINGA_LEDGER_SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(storm(seed));
    }
}
