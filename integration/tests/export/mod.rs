//! Exports, read with `pyarrow` and `duckdb` by the Python files beside this one.

mod sample;

use std::collections::BTreeMap;
use std::process::Command;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Keys, Process, Secured, Server, Signal, geminga, passes, python_test};
use serde_json::json;

use crate::messaging::chunks::Chunker;

fn server() -> Server {
    Server::start("serve --region us")
}

fn python(name: &str, server: &Server) -> Command {
    let mut command = python_test("export", name);
    command.env("NATIVE_URL", server.url()).env("FLIGHT_URL", format!("grpc://{}", server.flight_address(0)));
    command.env("PULSAR_URL", format!("pulsar://{}", server.pulsar_address(0)));
    command.env("KAFKA_URL", server.kafka_address(0));
    command
}

fn run(name: &str) {
    let server = server();
    passes(Process::spawn(&mut python(name, &server)));
}

async fn run_on_sample(name: &str) {
    let server = server();
    let sample = sample::publish(&server).await;
    passes(Process::spawn(python(name, &server).env("SAMPLE", sample.path())));
}

#[tokio::test]
async fn files_hold_exactly_what_was_selected() {
    run_on_sample("files.Selecting").await;
}

#[test]
fn a_file_appears_whole_or_not_at_all_and_nothing_is_lost_unreported() {
    run("files.Writing");
}

#[test]
fn what_other_protocols_wrote_is_opened() {
    run("files.Protocols");
}

#[test]
fn json_is_typed_by_inference_or_a_given_schema() {
    run("typed.Json");
}

#[test]
fn values_are_typed_by_every_version_of_the_registered_schema() {
    run("typed.Registered");
}

#[tokio::test]
async fn an_incremental_export_writes_each_message_once() {
    run_on_sample("incremental.Directory").await;
}

#[test]
fn origins_are_selected_and_regions_are_not_confused() {
    let server = Server::start("dev --regions us,eu");
    passes(Process::spawn(python("incremental.Regions", &server).env("EU_NATIVE_URL", server.region_url(1))));
}

// The chunkers' heartbeats must go on while this thread waits for Python.
#[tokio::test(flavor = "multi_thread")]
async fn chunks_on_both_sides_of_a_checkpoint_make_one_row() {
    let server = server();
    let mut chunkers = [Chunker::open(&server.url(), 1).await, Chunker::open(&server.url(), 2).await];
    for chunker in &mut chunkers {
        chunker.send(0).await;
    }
    let mut test = Process::spawn(&mut python("incremental.Chunks", &server));
    for (number, chunker) in (1..).zip(&mut chunkers) {
        test.wait_for_stdout(&format!("please finish message {number}"));
        chunker.send(1).await;
        test.write("done\n");
    }
    passes(test);
}

#[tokio::test]
async fn flight_serves_what_was_selected() {
    run_on_sample("flights.Single").await;
}

#[test]
fn flight_keeps_to_its_share_of_memory() {
    let server = Server::start("serve --region us --memory-budget 256MiB");
    passes(Process::spawn(&mut python("flights.SmallBudget", &server)));
}

#[tokio::test]
async fn flight_sends_readers_to_each_partitions_owner() {
    let layout = Layout { storage: 1, flags: "--default-replicas 1", ..Layout::default() };
    let mut cluster = Cluster::start(layout).await;
    let location = |broker: &Server| (broker.url(), format!("grpc://{}", broker.flight_address(0)));
    let locations = json!(cluster.brokers.iter().map(location).collect::<BTreeMap<_, _>>());
    let mut command = python("flights.Cluster", &cluster.brokers[0]);
    let mut test = Process::spawn(command.env("FLIGHT_URLS", locations.to_string()));
    test.wait_for_stdout("please stop the second broker");
    cluster.brokers[1].stop(Signal::TERM).ok();
    test.write("done\n");
    passes(test);
}

#[test]
fn flight_needs_tls_credentials_and_the_right_to_consume() {
    let secured = Secured::start("serve --region us");
    for topic in ["open", "acme/private/open"] {
        secured.run("root", &format!("produce {topic}"), "hello").ok();
    }
    let Secured { server, keys } = &secured;
    let tokens: BTreeMap<_, _> =
        Keys::ROLES.into_iter().chain(["guest"]).map(|role| (role, keys.token(role))).collect();
    let (certificate, password) = (keys.certificate("reader"), Keys::password("reader"));
    let keys = json!({"ca": keys.ca(), "tokens": tokens, "certificate": certificate, "password": password});
    let mut command = python("flights.Secured", server);
    command
        .env("FLIGHT_URL", format!("grpc+tls://{}", server.flight_address(0)))
        .env("KEYS", keys.to_string());
    passes(Process::spawn(&mut command));
}

#[test]
fn the_manuals_example_gives_its_answer() {
    run("manual.Example");
}

#[test]
fn bench_measures_exports_at_two_sizes_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command =
        geminga("bench --export --messages 2000 --partitions 2 --rate 200 --duration 300ms --json");
    let report = Process::run(command.arg("--data-dir").arg(scratch.path()), "").json();
    let figure = |pointer| report.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
    assert_eq!([figure("/tenth/messages"), figure("/whole/messages")], [200.0, 2000.0]);
    assert!((figure("/whole/mb_per_s") * figure("/whole/seconds") - 2.048).abs() < 1e-6, "{report}");
    assert!(figure("/whole/peak_memory_bytes") > 1e6 && figure("/beside/messages") >= 2000.0, "{report}");
    assert!(figure("/publish_alone_ms/p50") > 0.0 && figure("/publish_beside_ms/p50") > 0.0, "{report}");
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}
