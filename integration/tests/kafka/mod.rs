//! Kafka's protocol: `confluent-kafka`, `kafka-python` and `kcat`, driven by the Python files beside this one, sarama,
//! the Java client and Kafka Streams.

mod crossing;
mod epochs;
mod fuzz;
mod groups;
mod homes;
pub mod java;
mod mirror;
mod oracle;
mod shares;
mod streams;
mod transactions;

use std::process::Command;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Keys, Process, Secured, Server, passes, python_test};
use geminga_metadata::testing::Etcd;

fn server() -> Server {
    Server::start("serve --region us")
}

fn python(name: &str, server: &Server) -> Command {
    let mut command = python_test("kafka", name);
    command.env("KAFKA_URL", server.kafka_address(0)).env("NATIVE_URL", server.url());
    command.env("PULSAR_URL", format!("pulsar://{}", server.pulsar_address(0)));
    command.env("HTTP_URL", format!("http://{}", server.http_address()));
    command
}

/// Runs tests that need only one node.
#[track_caller]
fn on_one_node(name: &str) {
    let server = server();
    passes(Process::spawn(&mut python(name, &server)));
}

#[test]
fn every_version_of_every_api_has_its_layout() {
    on_one_node("wire.Versions");
}

#[test]
fn producing_follows_the_protocol_and_survives_bad_input() {
    on_one_node("rules.Producing");
}

#[test]
fn fetching_follows_the_protocol() {
    on_one_node("rules.Fetching");
}

#[test]
fn three_clients_produce_and_consume() {
    on_one_node("clients.Messaging");
}

#[test]
fn sarama_produces_compresses_and_commits() {
    let (server, mut go) = (server(), Command::new("go"));
    go.args(["test", "-vet=all", "-count=1", "-v"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/sarama"));
    // Debian's packages of Go libraries are not modules.
    go.env("GO111MODULE", "off").env("GOPATH", "/usr/share/gocode").env("KAFKA_URL", server.kafka_address(0));
    // It is not a `Process`, whose patience a first build may outlast.
    let ended = go.output().expect("Go is installed, as integration/test sees to");
    let printed = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert!(ended.status.success() && printed.contains("--- PASS"), "{printed}");
    let since = server.run("read compressed --from 2023-11-14T22:13:26Z", "").ok();
    assert_eq!(since.lines().count(), 10);
}

#[test]
fn tools_get_epochs_sizes_times_and_racks() {
    let server = Server::start("serve --region us --zone z1 --unload-after 1s");
    passes(Process::spawn(&mut python("tools.Tools", &server)));
}

#[tokio::test]
async fn the_largest_batch_is_stored_on_other_nodes_and_reaches_another_region() {
    let cluster = Cluster::start(Layout { brokers: 0, storage: 3, ..Layout::default() }).await;
    let global = Etcd::start(1).await;
    let start = |flags: &str| Server::start(&format!("serve {flags} --global-etcd {}", global.urls()[0]));
    let us = start(&format!("--region us --role broker --etcd {}", cluster.etcd.urls()[0]));
    let eu = start("--region eu");
    passes(Process::spawn(python("tools.Largest", &us).env("EU_KAFKA_URL", eu.kafka_address(0))));
}

#[test]
fn admin_clients_manage_topics_and_configs() {
    on_one_node("clients.Admin");
}

#[test]
fn a_topic_deleted_through_the_standby_is_restored_whole() {
    let server = Server::start("dev --regions us,eu");
    let mut test = python("trash.Standby", &server);
    test.env("STANDBY_KAFKA_URL", server.kafka_address(1)).env("STANDBY_NATIVE_URL", server.region_url(1));
    passes(Process::spawn(&mut test));
}

#[test]
fn deleted_records_stay_deleted_and_repeats_stay_repeats_after_a_crash() {
    let mut server = server();
    let mut test = Process::spawn(&mut python("rules.Restarting", &server));
    test.wait_for_stdout("please kill and restart it");
    server.restart();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_killed_broker_loses_and_repeats_nothing_of_an_idempotent_producer() {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut test = Process::spawn(&mut python("faults.Cluster", &cluster.brokers[0]));
    test.wait_for_stdout("please kill a broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    test.wait_for_stdout("please kill a storage node");
    cluster.storage[0].kill();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn sequences_hold_in_one_region_and_deletions_in_all() {
    let etcd = Etcd::start(1).await;
    let in_region = |name| Server::start(&format!("serve --region {name} --global-etcd {}", etcd.urls()[0]));
    let [us, mut eu] = ["us", "eu"].map(in_region);
    let mut command = python("faults.Regions", &us);
    let mut test =
        Process::spawn(command.env("EU_KAFKA_URL", eu.kafka_address(0)).env("EU_NATIVE_URL", eu.url()));
    test.wait_for_stdout("please kill eu");
    eu.kill();
    test.write("done\n");
    test.wait_for_stdout("please restart eu");
    eu.restart();
    test.write("done\n");
    passes(test);
}

#[test]
fn clients_sign_in_and_are_held_to_their_rights() {
    let Secured { server, keys } = &Secured::start("serve --region us");
    let mut command = python("secured.Secured", server);
    command.env("KAFKA_TLS_URL", server.address("kafka-tls", 0)).env("KEYS", keys.path(""));
    command.env("GEMINGA_TOKEN", keys.token("root"));
    for role in Keys::ROLES {
        command
            .env(format!("TOKEN_{role}"), keys.token(role))
            .env(format!("PASSWORD_{role}"), Keys::password(role));
    }
    passes(Process::spawn(&mut command));
}
