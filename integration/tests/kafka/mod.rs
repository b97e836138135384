//! Kafka's protocol: `confluent-kafka`, `kafka-python` and `kcat`, driven by the Python files beside this one.

mod groups;

use std::process::Command;

use geminga_integration::{Process, Server, passes, python_test};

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

#[test]
fn every_version_of_every_api_has_its_layout() {
    let server = server();
    passes(Process::spawn(&mut python("wire.Versions", &server)));
}
