//! Transactions.

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{PATIENCE, Process, passes};

use super::groups::in_two_regions;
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

#[tokio::test]
async fn a_loop_processes_each_message_exactly_once_though_a_broker_is_killed() {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut command = python("transactions_faults.Cluster", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("OTHER_KAFKA_URL", cluster.brokers[1].kafka_address(0)));
    test.wait_for_stdout("please kill the other broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    // It has several more waits, and says which one fails.
    test.allow(2 * PATIENCE);
    passes(test);
}
