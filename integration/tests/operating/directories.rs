//! A storage node's directory comes back older, or runs twice.

use std::path::Path;
use std::process::Command;

use geminga_integration::cluster::{Cluster, Layout};
use geminga_integration::{Process, Server, Signal};

use super::{advises, lines};

const LAYOUT: Layout = Layout { etcd: 1, brokers: 1, storage: 3, flags: "" };
const OLDER: &str = "is an older copy of storage node";

fn copy(from: &Path, to: &Path) {
    std::fs::remove_dir_all(to).unwrap();
    Process::run(Command::new("cp").args(["-a", "--sparse=always"]).arg(from).arg(to), "").ok();
}

fn back_up(node: &mut Server, to: &Path) {
    assert_eq!(node.stop(Signal::TERM).code, Some(0));
    copy(node.directory(), to);
    node.restart();
}

async fn until_fully_copied(cluster: &Cluster) {
    cluster.status_when("every ledger has its copies", |status| status.under_replicated_ledgers == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_directory_never_vouches_for_the_end_of_a_ledger_and_gets_its_copies_again() {
    let (mut cluster, backup) = (Cluster::start(LAYOUT).await, tempfile::tempdir().unwrap());
    back_up(&mut cluster.storage[0], backup.path());
    cluster.run("produce orders", lines(0..100)).ok();
    // These are on the first two nodes alone. Then the first forgets them, and the second is away.
    cluster.storage[2].kill();
    cluster.run("produce orders", lines(100..200)).ok();
    cluster.brokers[0].kill();
    cluster.storage[..2].iter_mut().for_each(Server::kill);
    copy(backup.path(), cluster.storage[0].directory());
    cluster.storage[0].restart();
    cluster.storage[2].restart();
    cluster.brokers[0].restart();
    cluster.run("read orders --timeout 3s", "").fails(1, &[]);
    cluster.storage[0].process().wait_for_stderr(advises(OLDER));

    cluster.storage[1].restart();
    assert_eq!(cluster.run("read orders", "").ok(), lines(0..200));
    until_fully_copied(&cluster).await;
    cluster.storage[1].kill();
    assert_eq!(cluster.run("read orders", "").ok(), lines(0..200));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_a_running_node_is_refused_each_time_that_it_starts() {
    let mut cluster = Cluster::start(LAYOUT).await;
    let twin =
        Server::prepare(&format!("serve --region us --role storage --etcd {}", cluster.etcd.urls()[0]));
    cluster.run("produce orders", lines(0..100)).ok();
    back_up(&mut cluster.storage[0], twin.directory());
    let address = cluster.storage[0].storage_address();

    for _ in 0..2 {
        let ended = Process::run(&mut twin.command(), "");
        assert_eq!(ended.code, Some(1), "{}", ended.stderr);
        assert!(
            ended.stderr.contains(&format!("{} {address}", advises("is already running at"))),
            "{}",
            ended.stderr
        );
    }
    cluster.run("produce orders", lines(100..200)).ok();
    assert_eq!(cluster.storage_info(0).await.address, address);
    assert_eq!(cluster.run("read orders", "").ok(), lines(0..200));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_slept_while_its_copy_took_over_stands_back_until_the_copy_stops() {
    let mut cluster = Cluster::start(LAYOUT).await;
    let mut twin =
        Server::prepare(&format!("serve --region us --role storage --etcd {}", cluster.etcd.urls()[0]));
    back_up(&mut cluster.storage[0], twin.directory());
    cluster.run("produce orders", lines(0..100)).ok();
    cluster.storage[0].process().signal(Signal::STOP);
    twin.restart();
    cluster.run("produce orders", lines(100..200)).ok();

    cluster.storage[0].process().signal(Signal::CONT);
    cluster.storage[0]
        .process()
        .wait_for_stderr(&format!("is already running at {}", twin.storage_address()));
    assert_eq!(twin.stop(Signal::TERM).code, Some(0));
    cluster.storage[0].process().wait_for_stderr(OLDER);
    cluster.run("produce orders", lines(200..300)).ok();
    until_fully_copied(&cluster).await;
    assert_eq!(cluster.run("read orders", "").ok(), lines(0..300));
}

#[test]
fn a_single_node_with_an_older_log_says_so_and_gives_no_offset_out_again_until_the_newest_is_back() {
    let mut server = Server::start("serve --region us");
    let (backup, newest) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    server.run("produce orders", lines(0..10)).ok();
    back_up(&mut server, backup.path());
    server.run("produce orders", lines(10..20)).ok();
    server.kill();
    let log = server.directory().join("storage");
    copy(&log, newest.path());
    copy(&backup.path().join("storage"), &log);

    server.restart();
    server.process().wait_for_stderr(OLDER);
    server.run("produce orders --timeout 2s", "lost\n").fails(1, &[]);
    server.kill();
    copy(newest.path(), &log);
    server.restart();
    // It lacks whatever the older one was given meanwhile, so only an operator can say that it has everything.
    let status = server.run("cluster status --json", "").json();
    let node = status["storage_nodes"][0]["id"].as_str().unwrap();
    server.run("read orders --timeout 2s", "").fails(1, &[]);
    server.run(&format!("cluster give-up {node} --accept-loss"), "").ok();
    assert_eq!(server.run("read orders", "").ok(), lines(0..20));
}
