use std::path::Path;
use std::process::Command;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Ports, Process, Server, Signal};

use super::lines;

fn run(program: &str, arguments: &str, directory: &Path) {
    let mut command = Command::new(program);
    Process::run(command.args(arguments.split(' ')).current_dir(directory).env("ETCDCTL_API", "3"), "").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_cluster_is_restored_on_other_addresses_with_its_messages_acks_and_policies() {
    let mut cluster = Cluster::start(Layout { brokers: 1, storage: 3, ..Layout::default() }).await;
    cluster.run("topic create orders --ledger-size 16KiB --retention-time 30d", "").ok();
    cluster.run("produce orders --batch-messages 100", lines(0..5000)).ok();
    cluster.run("consume orders -s audit --from earliest --count 2000", "").ok();
    let written = cluster.run("read orders --format json", "").ok();

    let backup = tempfile::tempdir().unwrap();
    for node in cluster.brokers.iter_mut().chain(&mut cluster.storage) {
        assert_eq!(node.stop(Signal::TERM).code, Some(0));
    }
    run("etcdctl", &format!("--endpoints {} snapshot save etcd.db", cluster.etcd.urls()[0]), backup.path());
    for (index, node) in cluster.storage.iter().enumerate() {
        run("tar", &format!("-cSf {index}.tar -C {} .", node.directory().display()), backup.path());
    }
    drop(cluster);

    let ports = Ports::claim();
    let (url, peer) = (format!("http://{}", ports.address(0)), format!("http://{}", ports.address(1)));
    let member =
        format!("--data-dir etcd --initial-advertise-peer-urls {peer} --initial-cluster default={peer}");
    run("etcdctl", &format!("snapshot restore etcd.db {member}"), backup.path());
    let flags = format!(
        "{member} --listen-peer-urls {peer} --listen-client-urls {url} --advertise-client-urls {url}"
    );
    let _etcd = Process::spawn(Command::new("etcd").args(flags.split(' ')).current_dir(&backup));
    let restore = |index| {
        let mut node = Server::prepare(&format!("serve --region us --role storage --etcd {url}"));
        run("tar", &format!("-xf {index}.tar -C {}", node.directory().display()), backup.path());
        node.restart();
        node
    };
    let _storage = [0, 1, 2].map(restore);
    let broker = Server::start(&format!("serve --region us --role broker --etcd {url}"));

    assert_eq!(broker.run("read orders --format json", "").ok(), written);
    broker.run("produce orders", lines(5000..5100)).ok();
    assert_eq!(broker.run("consume orders -s audit --count 3100", "").ok(), lines(2000..5100));
    let described = broker.run("topic describe orders --json", "").json();
    assert_eq!(described["policies"]["retention_ms"], 30 * 86_400_000_u64);
}
