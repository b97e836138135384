//! Pulsar's protocol: the official Python client, driven by the files beside this one, and frames of our own.

mod crossing;
#[macro_use]
mod frames;
mod magnetar;
mod other_clients;
mod transactions;
mod wire;

use std::process::Command;
use std::time::Duration;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, Secured, Server, passes, python_test};
use geminga_metadata::testing::Etcd;

fn server() -> Server {
    Server::start("serve --region us")
}

fn python(name: &str, server: &Server) -> Command {
    let mut command = python_test("pulsar", name);
    command.env("PULSAR_URL", format!("pulsar://{}", server.pulsar_address(0)));
    command.env("HTTP_URL", format!("http://{}", server.http_address())).env("NATIVE_URL", server.url());
    command
}

#[test]
fn the_official_client_produces() {
    let server = server();
    passes(Process::spawn(&mut python("single.Producing", &server)));
}

#[test]
fn the_official_client_consumes() {
    let server = server();
    passes(Process::spawn(&mut python("single.Consuming", &server)));
}

#[test]
fn the_official_client_reads_seeks_and_uses_every_kind_of_topic() {
    let server = server();
    passes(Process::spawn(&mut python("single.Topics", &server)));
}

#[test]
fn the_official_client_gets_what_it_assumes_of_its_broker() {
    let server = Server::start("dev --regions us,eu");
    let mut command = python("assumptions", &server);
    command.env("EU_PULSAR_URL", format!("pulsar://{}", server.pulsar_address(1)));
    passes(Process::spawn(command.env("EU_NATIVE_URL", server.region_url(1))));
}

#[test]
fn the_official_client_follows_a_topic_that_grows() {
    let server = server();
    let test = Process::spawn(&mut python("growth", &server));
    test.allow(Duration::from_secs(60));
    passes(test);
}

#[test]
fn the_official_client_s_sends_time_out_on_a_full_disk() {
    let server = Server::start("serve --region us --storage-limit 16MiB");
    passes(Process::spawn(&mut python("faults.FullDisk", &server)));
}

#[test]
fn the_official_client_keeps_its_connection_under_a_new_token_of_the_same_role() {
    let secured = Secured::start("serve --region us");
    secured.run("root", "topic create slowed --publish-rate 1", "").ok();
    let mut test = Process::spawn(&mut python("faults.Tokens", &secured.server));
    test.wait_for_stdout("please issue tokens");
    let expiring = secured.keys.token_for("keeper", Some(Duration::from_secs(5)));
    test.write(format!(
        "done\n{expiring} {} {}\n",
        secured.keys.token("keeper"),
        secured.keys.token("owner")
    ));
    passes(test);
}

#[tokio::test]
async fn a_killed_broker_loses_and_repeats_nothing_that_was_confirmed() {
    let mut cluster = Cluster::start(Layout { storage: 3, ..Layout::default() }).await;
    let mut test = Process::spawn(&mut python("faults.Cluster", &cluster.brokers[0]));
    test.wait_for_stdout("please kill a broker");
    cluster.brokers[1].kill();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_consumer_fails_over_to_another_region_and_gets_exactly_what_it_had_not_acked() {
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    let mut command = python("faults.Regions", &us);
    command.env("EU_PULSAR_URL", format!("pulsar://{}", eu.pulsar_address(0))).env("EU_NATIVE_URL", eu.url());
    let mut test = Process::spawn(&mut command);
    test.wait_for_stdout("please kill us");
    us.kill();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_region_that_joins_with_other_schema_versions_says_so() {
    let etcd = Etcd::start(1).await;
    let global = &etcd.urls()[0];
    let us = Server::start(&format!("serve --region us --global-etcd {global}"));
    let mut eu = Server::start("serve --region eu");
    us.run("schema upload t --schema-type string", "").ok();
    eu.run("schema upload t --schema-type int32", "").ok();
    eu.kill();
    let joined = Process::spawn(eu.command().args(["--global-etcd", global]));
    joined.wait_for_stderr("topic public/default/t is not replicated");
}
