//! Metrics, traces and logs, as an operator's tools get them.

mod alerts;
mod metrics;
mod traces;

use std::io::{Read, Write};
use std::net::TcpStream;

use geminga_integration::{PATIENCE, Process, Server};
use geminga_metadata::testing::Etcd;

type Variables = Vec<(&'static str, String)>;

/// A server that was started with more variables.
struct Node {
    process: Process,
    server: Server,
}

impl Node {
    fn start(arguments: &str, variables: &Variables) -> Self {
        let server = Server::prepare(arguments);
        let process = Process::spawn(server.command().envs(variables.clone()));
        process.wait_for_stdout(" is ready");
        Self { process, server }
    }

    fn scrape(&self) -> Scrape {
        Scrape::of(&self.server.http_address())
    }
}

/// Region us is a broker and a storage node, and eu is one node. The default namespace is in both.
struct Regions {
    broker: Node,
    storage: Node,
    eu: Node,
    etcd: Etcd,
}

impl Regions {
    async fn start(variables: &Variables) -> Self {
        let etcd = Etcd::start(1).await;
        let url = etcd.urls().join(",");
        let node = |flags: &str| Node::start(&format!("serve --global-etcd {url} {flags}"), variables);
        let us = |role: &str| node(&format!("--region us --etcd {url} --default-replicas 1 --role {role}"));
        let (eu, storage, broker) = (node("--region eu"), us("storage"), us("broker"));
        broker.server.run("namespace update public/default --regions us,eu", "").ok();
        Self { broker, storage, eu, etcd }
    }
}

/// The samples of `/metrics`.
#[derive(Debug)]
struct Scrape(Vec<(String, f64)>);

impl Scrape {
    fn of(address: &str) -> Self {
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET /metrics HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(" 200 ") && head.contains("text/plain; version=0.0.4"), "{response}");
        let samples =
            body.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
        Self(samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// The sum of a metric's series whose labels hold `labels`, if it has any.
    fn get(&self, name: &str, labels: &str) -> Option<f64> {
        let start = format!("geminga_{name}{{");
        let series =
            self.0.iter().filter(|(series, _)| series.starts_with(&start) && series.contains(labels));
        series.map(|(_, value)| *value).reduce(|sum, value| sum + value)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(series, _)| series.split('{').next())
    }
}
