//! The promise that stored data opens whole. `integration/fixtures/README.md` describes the directories.

use std::path::{Path, PathBuf};
use std::process::Command;

use geminga_integration::{Ports, Process, Server, geminga};
use serde_json::Value;

/// Fails unless `found` has all that `expected` does. Later versions may report more fields.
#[track_caller]
fn assert_covers(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields
                .iter()
                .for_each(|(name, field)| assert_covers(&found[name], field, &format!("{place} .{name}")));
        }
        (Value::Array(found), Value::Array(items)) => {
            assert_eq!(found.len(), items.len(), "the length of {place}");
            for (index, (found, item)) in found.iter().zip(items).enumerate() {
                assert_covers(found, item, &format!("{place} [{index}]"));
            }
        }
        _ => assert!(found == expected, "{place} is {found:.200}, and was {expected:.200}"),
    }
}

/// The archives of one layout, oldest first.
fn archives(of_cluster: bool) -> Vec<PathBuf> {
    let files = std::fs::read_dir(super::file("integration/fixtures")).unwrap();
    let mut archives: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    archives.retain(|path| {
        let name = path.to_str().unwrap();
        name.ends_with(".tar.gz") && name.ends_with("-cluster.tar.gz") == of_cluster
    });
    archives.sort();
    assert!(!archives.is_empty());
    archives
}

/// Unpacks an archive, and takes its steps out of the directory.
fn unpack(archive: &Path, directory: &Path) -> Vec<Value> {
    Process::run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(directory), "").ok();
    let path = directory.join("steps.json");
    let steps: Vec<Value> = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(!steps.is_empty());
    steps
}

/// Runs the steps against the regions us and eu, at these addresses.
fn repeat(steps: &[Value], urls: [String; 2], archive: &Path) {
    for step in steps {
        let (region, command) = (step["region"].as_u64().unwrap(), step["command"].as_str().unwrap());
        let arguments = format!("{command} --url {}", urls[region as usize]);
        let printed = Process::run(&mut geminga(&arguments), step["input"].as_str().unwrap()).ok();
        let mut found: Vec<Value> =
            serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect();
        // Partitions may take turns in any order.
        found.sort_by_key(|message| message["partition"].as_u64());
        assert_covers(&found.into(), &step["output"], &format!("{}: `{arguments}`", archive.display()));
    }
}

/// Starts an etcd from the snapshot `NAME.db`, on two ports from `first_port`. Returns it with its URL.
fn restore_etcd(name: &str, directory: &Path, ports: &Ports, first_port: u16) -> (Process, String) {
    let [url, peer] = [first_port, first_port + 1].map(|index| format!("http://{}", ports.address(index)));
    let member = format!(
        "--data-dir {name}.etcd --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
    );
    let mut restore = Command::new("etcdctl");
    restore.args(format!("snapshot restore {name}.db {member}").split(' ')).env("ETCDCTL_API", "3");
    Process::run(restore.current_dir(directory), "").ok();
    let flags = format!(
        "{member} --listen-peer-urls {peer} --listen-client-urls {url} --advertise-client-urls {url}"
    );
    (Process::spawn(Command::new("etcd").args(flags.split(' ')).current_dir(directory)), url)
}

#[test]
fn the_data_directory_of_every_version_opens_whole() {
    for archive in archives(false) {
        let mut server = Server::prepare("dev --regions us,eu");
        let steps = unpack(&archive, server.directory());
        server.restart();
        repeat(&steps, [0, 1].map(|region| server.region_url(region)), &archive);
    }
}

#[test]
fn the_cluster_of_every_version_opens_whole() {
    for archive in archives(true) {
        let (directory, ports) = (tempfile::tempdir().unwrap(), Ports::claim());
        let steps = unpack(&archive, directory.path());
        let (_local, local) = restore_etcd("us", directory.path(), &ports, 0);
        let (_global, global) = restore_etcd("global", directory.path(), &ports, 2);
        let serve = |flags: &str, data: &str| {
            let data = directory.path().join(data);
            Server::start(&format!("serve {flags} --segment-size 4MiB --data-dir {}", data.display()))
        };
        let storage = format!("--region us --etcd {local} --role storage");
        let _storage = [0, 1, 2].map(|index| serve(&storage, &format!("storage-{index}")));
        let us = serve(&format!("--region us --etcd {local} --role broker --global-etcd {global}"), "broker");
        let eu = serve(&format!("--region eu --global-etcd {global}"), "eu");
        repeat(&steps, [us.url(), eu.url()], &archive);
    }
}
