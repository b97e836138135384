//! TLS between nodes, between regions, and to etcd.

use std::process::Command;
use std::sync::Arc;

use geminga_client::ErrorCode;
use geminga_client::admin::Right;
use geminga_cluster::{Peer, Peers};
use geminga_gateway_pulsar::commands::{self, Lookup};
use geminga_integration::{Keys, Ports, Process, Server, eventually, within};
use geminga_protocol::access::Credentials;
use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::rpc::{self, Connection, Network, ServiceId, Tcp, handshake};
use tempfile::TempDir;

use super::ways::pulsar::Wire;
use super::{Tls, bearer, fails_with, http};

/// One member that takes only clients with a certificate of its own CA.
struct Etcd {
    _process: Process,
    ports: Ports,
    keys: Keys,
    _directory: TempDir,
}

impl Etcd {
    fn start() -> Self {
        let (ports, keys, directory) = (Ports::claim(), Keys::generate(), TempDir::new().unwrap());
        let (url, peer) = (format!("https://{}", ports.address(0)), format!("http://{}", ports.address(1)));
        let mut etcd = Command::new("etcd");
        etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--client-cert-auth"]);
        etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        etcd.arg(format!("--initial-cluster=default={peer}")).arg("--data-dir").arg(directory.path());
        for (flag, name) in
            [("--cert-file", "node.pem"), ("--key-file", "node.key"), ("--trusted-ca-file", "ca.pem")]
        {
            etcd.arg(flag).arg(keys.path(name));
        }
        let process = Process::spawn(&mut etcd);
        process.wait_for_stderr("ready to serve client requests");
        Self { _process: process, ports, keys, _directory: directory }
    }

    /// `store` is `etcd` or `global-etcd`, and `shown` has the certificate for it.
    fn flags(&self, store: &str, shown: &Keys) -> String {
        let (address, ca, (certificate, key)) =
            (self.ports.address(0), self.keys.ca(), shown.certificate("writer"));
        let [ca, certificate, key] = [ca, certificate, key].map(|path| path.display().to_string());
        format!(
            "--{store} https://{address} --{store}-ca {ca} --{store}-cert {certificate} --{store}-key {key}"
        )
    }
}

/// Checks that a node's certificate is the only thing that opens a service for nodes.
async fn admits_only_nodes(keys: &Keys, address: &str, service: ServiceId) {
    let opens = async |network: &dyn Network| match network.connect(address).await {
        Ok(mut socket) => within(handshake::offer(&mut socket, service)).await.is_ok(),
        Err(_) => false,
    };
    assert!(opens(&Tls::new(keys, Some((keys, "node")))).await);
    assert!(!opens(&Tcp).await, "no TLS");
    assert!(!opens(&Tls::new(keys, None)).await, "no certificate");
    assert!(!opens(&Tls::new(keys, Some((keys, "root")))).await, "a superuser's certificate");
    assert!(!opens(&Tls::new(keys, Some((&Keys::generate(), "node")))).await, "another CA's node");
}

#[tokio::test]
async fn a_cluster_runs_on_tls_alone_and_sends_clients_to_tls_ports() {
    let (etcd, keys) = (Etcd::start(), Keys::generate());
    let flags =
        format!("--region us --default-replicas 1 {} {}", keys.flags(), etcd.flags("etcd", &etcd.keys));
    let storage = Server::start(&format!("serve --role storage --tls-only {flags}"));
    // One has a plain port too, and is known to the other by it.
    let brokers =
        ["--tls-only", ""].map(|only| Server::start(&format!("serve --role broker {only} {flags}")));
    let run = |broker: usize, role, arguments, input: &str| {
        Process::run(&mut keys.command(&brokers[broker], role, arguments), input)
    };
    eventually("the brokers met", async || {
        let status = |broker| run(broker, "watcher", "cluster status --json", "").json();
        [0, 1].map(status).iter().all(|status| status["brokers"].as_array().unwrap().len() == 2).then_some(())
    })
    .await;
    assert!(
        Tcp.connect(&brokers[0].url()).await.is_err()
            && Tcp.connect(&brokers[0].http_address()).await.is_err()
    );

    run(0, "root", "topic create t --partitions 4", "").ok();
    run(1, "writer", "produce t", "x").fails(1, &["lacks"]);
    run(0, "root", "role grant writer public/default --rights produce,consume", "").ok();
    let lines: String = (0..40).map(|number| format!("{{\"key\":{number}}}\n")).collect();
    run(1, "writer", "produce t --format jsonl --key-field key", &lines).ok();
    assert_eq!(run(0, "writer", "read t", "").ok().lines().count(), 40);

    let (tls, token) = (Tls::new(&keys, None), keys.token("writer"));
    let addresses =
        |listener| std::collections::BTreeSet::from([0, 1].map(|index| brokers[index].address(listener, 0)));
    let (url, shown) = (brokers[1].address("native-tls", 0), Credentials::token(token.clone()));
    let native: Connection<MessagingClient> =
        rpc::connect_as(&tls, &url, ServiceId::MESSAGING, &shown).await.unwrap();
    let route = native.lookup(rpc::context(), "t".parse().unwrap(), false).await.unwrap().unwrap();
    assert_eq!(addresses("native-tls"), route.brokers.into_iter().collect());
    let socket = tls.connect(&brokers[1].address("pulsar-tls", 0)).await.unwrap();
    let (mut wire, mut told) = (Wire::connect(socket, "token", token.clone()).await.unwrap(), Vec::new());
    for topic in (0..4).map(|index| format!("t-partition-{index}")) {
        let answer = wire.ask(commands::Command::Lookup(Lookup { topic, ..Default::default() })).await;
        let Some(commands::Command::LookupResponse(answer)) = answer else { panic!("{answer:?}") };
        told.push(answer.tls_url().strip_prefix("pulsar+ssl://").unwrap().to_owned());
    }
    assert_eq!(addresses("pulsar-tls"), told.into_iter().collect());
    // The admin API asks both brokers, as a node.
    let stats = "GET /admin/v2/persistent/public/default/t/partitioned-stats";
    assert_eq!(http(&tls, &brokers[0].address("https", 0), stats, &bearer(&token), "").await.0, 200);
    for (role, status) in [("writer", 403), ("watcher", 200)] {
        let scraped =
            http(&tls, &storage.address("https", 0), "GET /metrics", &bearer(&keys.token(role)), "").await;
        assert_eq!(scraped.0, status);
    }

    // A revocation through one broker reaches a connection to the other.
    let client = keys.builder(&brokers[1]).token(token).connect().await.unwrap();
    let mut consumer = client.consumer::<String>("t", "s").open().await.unwrap();
    run(0, "root", "role revoke writer public/default", "").ok();
    fails_with(ErrorCode::FORBIDDEN, within(consumer.receive()).await);
    eventually("the other broker closed its connection", async || native.is_closed().then_some(())).await;

    admits_only_nodes(&keys, &storage.storage_address(), ServiceId::STORAGE).await;

    // The service between brokers shares the clients' port, and takes no client.
    let list_brokers = async |certificate: Option<&str>, shown| {
        let network = Arc::new(Tls::new(&keys, certificate.map(|name| (&keys, name))));
        within(Peers::new("native-tls", network, shown).at(url.clone()).list_brokers()).await
    };
    assert_eq!(list_brokers(Some("node"), Credentials::None).await.unwrap().brokers.len(), 2);
    fails_with(ErrorCode::FORBIDDEN, list_brokers(None, Credentials::token(keys.token("root"))).await);
    fails_with(ErrorCode::UNAUTHENTICATED, list_brokers(None, Credentials::None).await);
}

#[tokio::test]
async fn a_node_that_etcd_refuses_says_so_and_joins_once_it_is_given_the_right_certificate() {
    let (etcd, keys) = (Etcd::start(), Keys::generate());
    let mut server = Server::prepare(&format!("serve --region us {}", etcd.flags("etcd", &keys)));
    let process = server.spawn();
    process.wait_for_stderr("waiting for the metadata store");
    for name in ["writer.pem", "writer.key"] {
        keys.write(name, etcd.keys.read(name));
    }
    process.signal(geminga_integration::Signal::HUP);
    process.wait_for_stdout(" is ready");
}

#[tokio::test]
async fn two_regions_replicate_messages_and_rights_over_tls() {
    let (etcd, keys) = (Etcd::start(), Keys::generate());
    let flags = format!("--tls-only {} {}", keys.flags(), etcd.flags("global-etcd", &etcd.keys));
    let [us, eu] = ["us", "eu"].map(|region| Server::start(&format!("serve --region {region} {flags}")));
    let run = |server, role, arguments, input: &str| {
        Process::run(&mut keys.command(server, role, arguments), input)
    };
    run(&us, "root", "topic create t --regions us,eu", "").ok();
    run(&us, "root", "role grant reader public --rights consume", "").ok();
    run(&us, "root", "produce t", "across").ok();

    let reader = keys.builder(&eu).token(keys.token("reader")).connect().await.unwrap();
    let open = async || reader.reader::<String>("t").follow(true).open().await.ok();
    let mut follower = eventually("the right reached eu", open).await;
    assert_eq!(within(follower.receive()).await.unwrap().unwrap().value().unwrap().unwrap(), "across");
    let root = keys.builder(&us).token(keys.token("root")).connect().await.unwrap();
    root.admin().revoke("reader", "public", Right::ALL).await.unwrap();
    fails_with(ErrorCode::FORBIDDEN, within(follower.receive()).await);

    admits_only_nodes(&keys, &eu.address("peer", 0), ServiceId::LINK).await;
}

#[tokio::test]
async fn dev_with_only_a_token_key_links_its_regions_and_nobody_else() {
    let keys = Keys::generate();
    let key = keys.path("token.key");
    let server =
        Server::start(&format!("dev --regions us,eu --token-secret-key {} --superusers root", key.display()));
    let run = |arguments: &str, input| {
        Process::run(server.client(arguments).env("GEMINGA_TOKEN", keys.token("root")), input)
    };
    run("produce t", "across").ok();
    let consume =
        format!("consume t --subscription s --from earliest --count 1 --url {}", server.region_url(1));
    assert_eq!(run(&consume, "").ok(), "across\n");
    let stats = "GET /admin/v2/persistent/public/default/t/stats";
    assert_eq!(http(&Tcp, &server.http_address(), stats, &bearer(&keys.token("root")), "").await.0, 200);
    let mut socket = Tcp.connect(&server.address("peer", 0)).await.unwrap();
    assert!(handshake::offer(&mut socket, ServiceId::LINK).await.is_err());
}
