//! Transactions.

use std::path::Path;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{PATIENCE, Process, passes, python_of, skip};

use super::groups::in_two_regions;
use super::java::Java;
use super::{on_one_node, python, server};

#[test]
fn clients_commit_abort_time_out_and_are_fenced() {
    on_one_node("transactions.Clients");
}

#[test]
fn no_reader_gets_aborted_or_undecided_messages() {
    on_one_node("transactions.Readers");
}

#[test]
fn only_a_committed_value_supersedes_another() {
    on_one_node("transactions.Compaction");
}

#[test]
fn the_classic_scheme_follows_the_protocol() {
    on_one_node("transactions_wire.Classic");
}

#[test]
fn the_scheme_that_raises_the_epoch_at_each_end_follows_the_protocol() {
    on_one_node("transactions_wire.Second");
}

#[test]
fn offsets_take_effect_with_their_transaction() {
    on_one_node("transactions_wire.Offsets");
}

#[test]
fn transactions_are_described_listed_aborted_and_limited() {
    on_one_node("transactions_wire.Administration");
}

#[test]
fn only_what_is_committed_crosses_regions() {
    in_two_regions("transactions_regions.Regions");
}

#[test]
fn transactions_outlast_crashes() {
    let mut server = server();
    let mut test = Process::spawn(&mut python("transactions_faults.Restart", &server));
    for moment in ["with a transaction abandoned", "with transactions open", "with transactions decided"] {
        test.wait_for_stdout(&format!("please restart the server {moment}"));
        server.restart();
        test.write("done\n");
    }
    passes(test);
}

/// Runs a class of `transactions_loops`, and kills the coordinator of its transactions when it asks.
async fn loop_through_a_kill(class: &str, variables: &[(&str, &Path)]) {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut command = python(&format!("transactions_loops.{class}"), &cluster.brokers[0]);
    command.env("OTHER_KAFKA_URL", cluster.brokers[1].kafka_address(0)).envs(variables.iter().copied());
    let mut test = Process::spawn(&mut command);
    test.wait_for_stdout("please kill the other broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    // It has several more waits, and says which one fails.
    test.allow(2 * PATIENCE);
    passes(test);
}

#[tokio::test]
async fn confluent_kafka_processes_each_message_exactly_once_though_a_broker_is_killed() {
    loop_through_a_kill("ConfluentKafka", &[]).await;
}

#[tokio::test]
async fn aiokafka_processes_each_message_exactly_once_though_a_broker_is_killed() {
    loop_through_a_kill("Aiokafka", &[]).await;
}

#[tokio::test]
async fn quix_streams_counts_each_message_exactly_once_though_a_broker_is_killed() {
    let quix_python = python_of(Some("quix"));
    loop_through_a_kill("QuixStreams", &[("QUIX_PYTHON", quix_python.as_path())]).await;
}

#[test]
fn the_benchmark_stores_what_it_counts() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    java.compile(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("comparison/Publishing.java")]);
    let server = server();
    for (work, producers) in [("small", 3), ("plain", 1), ("periodic", 1)] {
        let run = format!("{} {work} {producers} 150 1\n", server.kafka_address(0));
        let figures = Process::run(&mut java.class("Publishing"), run).json();
        let read = server.run(&format!("read {work} --format raw"), "");
        assert_eq!(read.code, Some(0), "{}", read.stderr);
        assert_eq!(figures["messages"].as_u64(), Some(read.stdout.len() as u64 / 1024), "{work}: {figures}");
    }
}
