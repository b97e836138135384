//! The promise that stored data opens whole. `integration/fixtures/README.md` describes the directories.

use std::path::{Path, PathBuf};
use std::process::Command;

use geminga_integration::{Ports, Process, Server, eventually, geminga};
use geminga_runtime::Level;
use serde_json::{Value, json};

const OLD_VIEW: &str = "0.1.0-view.tar.gz";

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
        name.ends_with(".tar.gz")
            && !name.ends_with(OLD_VIEW)
            && name.ends_with("-cluster.tar.gz") == of_cluster
    });
    archives.sort();
    assert!(!archives.is_empty());
    archives
}

/// Unpacks an archive, and takes its steps out of the directory.
fn unpack(archive: &Path, directory: &Path) -> Vec<Value> {
    Process::run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(directory), "").ok();
    let path = directory.join("steps.json");
    let mut steps: Vec<Value> = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
    // The steps publish this one message themselves, so its id is of the origin that today's start has made.
    if let Some(marked) = steps.iter_mut().find(|step| step["command"] == "read marked --format json") {
        marked["output"][3].as_object_mut().unwrap().remove("id");
    }
    steps
}

/// Runs the steps against the regions us and eu, at these addresses.
fn repeat(steps: &[Value], urls: &[String; 2], archive: &Path) {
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

/// What a command prints as JSON in a region.
fn report(command: &str, url: &str) -> Value {
    serde_json::from_str(&Process::run(&mut geminga(&format!("{command} --json --url {url}")), "").ok())
        .unwrap()
}

/// Checks what every archive holds and its steps do not ask for. It must come before them, since they change some of it.
fn check_the_rest(urls @ [us, eu]: &[String; 2]) {
    assert_eq!(report("geo status", us)["links"][0]["state"], "paused");
    for url in urls {
        let policies = &report("namespace describe public/default", url)["policies"];
        assert_eq!(*policies, json!({"regions": ["eu", "us"], "retention_ms": "unlimited"}));
        assert_eq!(report("topic describe native", url)["policies"], json!({"ledger_bytes": 1024}));
        assert_eq!(report("role list acme/billing", url), json!({"clerk": ["produce", "consume"]}));
    }
    assert_eq!(report("schema list typed", eu), report("schema list typed", us));
    let group = report("subscription describe kafka group", us);
    assert_covers(&group, &json!({"kind": "group", "partitions": [{"floor": 4}]}), "the group");
    assert_covers(&report("group list", us), &json!([{"name": "group", "state": "Empty"}]), "the groups");
    assert_covers(&report("group describe group", us), &json!({"partitions": [{"offset": 4}]}), "the group");
}

/// Ends the upgrade, and publishes in each region behind what is stored.
fn go_on(urls: &[String; 2]) {
    let has_raised_it = async || {
        let upgrade = Process::run(&mut geminga(&format!("cluster upgrade --json --url {}", urls[0])), "");
        // Until the other region has published its level, it is refused.
        serde_json::from_slice::<Value>(&upgrade.stdout).ok()
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let change = runtime.block_on(eventually("the upgrade was taken", has_raised_it));
    assert_eq!(change["active"], Level::NEWEST.0);
    for url in urls {
        Process::run(&mut geminga(&format!("produce marked --acks regions:2 --url {url}")), "later\n").ok();
    }
}

/// Checks, after a restart, that today's program has stored again all that it migrated.
fn check_again(steps: &[Value], urls: &[String; 2], archive: &Path) {
    let is_repeatable = |step: &&Value| {
        let command = step["command"].as_str().unwrap();
        !["consume", "produce", "geo", "subscription list pulsar", "read marked"]
            .iter()
            .any(|it| command.starts_with(it))
    };
    repeat(&Vec::from_iter(steps.iter().filter(is_repeatable).cloned()), urls, archive);
    assert_eq!(report("subscription list pulsar", &urls[0])[0]["backlog"], 0);
    for url in urls {
        let marked = Process::run(&mut geminga(&format!("read marked --url {url}")), "").ok();
        assert_eq!(marked, "once 0\nonce 1\nonce 2\nonce 3\nlater\nlater\n");
    }
}

/// Geminga 0.1.0 refuses a directory whose label has another version than 1.
fn assert_relabelled(directory: &Path) {
    let label = std::fs::read_to_string(directory.join("LABEL")).unwrap();
    assert!(label.starts_with("geminga data directory, version 2\ngeminga "), "{label}");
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
        let urls = [0, 1].map(|region| server.region_url(region));
        check_the_rest(&urls);
        repeat(&steps, &urls, &archive);
        go_on(&urls);
        server.restart();
        check_again(&steps, &urls, &archive);
        for directory in [".", "regions/us", "regions/eu"] {
            assert_relabelled(&server.directory().join(directory));
        }
    }
}

#[test]
fn a_view_that_has_outlived_its_log_opens_whole_and_reaches_a_region_that_is_added() {
    let (mut server, archive) =
        (Server::prepare("dev --regions us,eu"), super::file("integration/fixtures").join(OLD_VIEW));
    let steps = unpack(&archive, server.directory());
    for _ in 0..2 {
        server.restart();
        repeat(&steps, &[0, 1].map(|region| server.region_url(region)), &archive);
    }
    let urls = [0, 1].map(|region| server.region_url(region));
    let run = |command: &str, url: &str, input: &str| {
        Process::run(&mut geminga(&format!("{command} --url {url}")), input).ok()
    };
    run("topic update table --regions us,eu --compaction-in-place true", &urls[0], "");
    run("geo status --wait-for eu", &urls[0], "");
    run("produce table --key b --acks regions:2", &urls[0], "9");
    for url in &urls {
        run("topic compact table", url, "");
        assert_eq!(run("read table --compacted", url, ""), "2\n3\n2\n1\n9\n");
        assert_eq!(report("geo status", url)["gaps"], json!([]));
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
        let mut storage = [0, 1, 2].map(|index| serve(&storage, &format!("storage-{index}")));
        let mut us =
            serve(&format!("--region us --etcd {local} --role broker --global-etcd {global}"), "broker");
        let mut eu = serve(&format!("--region eu --global-etcd {global}"), "eu");
        let urls = [us.url(), eu.url()];
        check_the_rest(&urls);
        repeat(&steps, &urls, &archive);
        go_on(&urls);
        for server in storage.iter_mut().chain([&mut us, &mut eu]) {
            server.restart();
        }
        check_again(&steps, &urls, &archive);
        assert_relabelled(&directory.path().join("storage-0"));
    }
}
