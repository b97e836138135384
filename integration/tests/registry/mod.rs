//! The schema registry, through `confluent-kafka`'s client and serializers in the Python files beside this one.

use std::process::Command;

use geminga_integration::{Keys, Process, Secured, Server, passes, python_test};
use geminga_metadata::testing::Etcd;

fn python(name: &str, server: &Server) -> Command {
    let mut command = python_test("registry", name);
    command.env("KAFKA_URL", server.kafka_address(0)).env("NATIVE_URL", server.url());
    command.env("HTTP_URL", format!("http://{}", server.http_address()));
    command.env("FLIGHT_URL", format!("grpc://{}", server.flight_address(0)));
    command
}

#[track_caller]
fn on_one_node(name: &str) {
    passes(Process::spawn(&mut python(name, &Server::start("serve --region us"))));
}

#[test]
fn the_routes_follow_confluents_rules_and_error_codes() {
    on_one_node("routes.Routes");
}

#[test]
fn three_serializers_write_and_read_with_references_and_evolution() {
    on_one_node("serializers.Serializers");
}

#[test]
fn commands_the_console_and_exports_decode_values_with_the_prefix() {
    on_one_node("decoding.Decoding");
}

#[tokio::test]
async fn two_regions_agree_on_ids_and_go_on_without_the_global_store() {
    let mut etcd = Etcd::start(1).await;
    let in_region = |name| Server::start(&format!("serve --region {name} --global-etcd {}", etcd.urls()[0]));
    let [us, mut eu] = ["us", "eu"].map(in_region);
    let mut command = python("regions.Regions", &us);
    command.env("EU_HTTP_URL", format!("http://{}", eu.http_address())).env("EU_NATIVE_URL", eu.url());
    let mut test = Process::spawn(&mut command);
    test.wait_for_stdout("please kill the global store, and restart eu");
    etcd.kill(0);
    eu.restart();
    test.write("done\n");
    passes(test);
}

#[tokio::test]
async fn a_region_that_joins_keeps_its_values_readable_though_its_versions_get_other_numbers() {
    let etcd = Etcd::start(1).await;
    let joined = format!("--global-etcd {}", etcd.urls()[0]);
    let (us, mut eu) =
        (Server::start(&format!("serve --region us {joined}")), Server::start("serve --region eu"));
    let mut command = python("regions.Joining", &us);
    command.env("EU_HTTP_URL", format!("http://{}", eu.http_address()));
    let mut test = Process::spawn(&mut command);
    test.wait_for_stdout("please join eu");
    eu.kill();
    let eu = Process::spawn(eu.command().args(joined.split(' ')));
    eu.wait_for_stdout(" is ready");
    test.write("done\n");
    passes(test);
}

#[test]
fn each_route_needs_its_right() {
    let Secured { server, keys } = &Secured::start("serve --region us");
    let mut command = python("secured.Secured", server);
    for role in Keys::ROLES {
        command.env(format!("TOKEN_{role}"), keys.token(role));
        command.env(format!("PASSWORD_{role}"), Keys::password(role));
    }
    passes(Process::spawn(&mut command));
}
