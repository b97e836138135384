//! Replication between the regions of the real program.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use geminga_integration::{PATIENCE, Process, Server, Signal, eventually};
use geminga_metadata::testing::Etcd;

use crate::operating::advises;

fn lines(prefix: &str, count: usize) -> String {
    (0..count).map(|number| format!("{prefix} {number} status installed libc6:amd64 2.36-9\n")).collect()
}

fn consume(server: &Server, url: &str, subscription: &str, count: usize) -> String {
    let arguments =
        format!("consume orders --url {url} --subscription {subscription} --from earliest --count {count}");
    server.run(&arguments, "").ok()
}

#[test]
fn a_file_comes_out_of_another_region_line_for_line_and_again_after_a_kill() {
    let mut server = Server::start("dev");
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), lines("log", 5000));
    std::fs::write(&file, &text).unwrap();
    server.run(&format!("produce orders --file {}", file.path().display()), "").ok();
    let eu = server.region_url(1);
    let audit = format!("consume orders --url {eu} --subscription audit --from earliest");
    assert!(server.run(&format!("{audit} --count 5000"), "").ok() == text);

    server.restart();
    assert_eq!(server.run(&format!("{audit} --idle-timeout 1s"), "").ok(), "");
    for region in [1, 2] {
        assert!(consume(&server, &server.region_url(region), &format!("again{region}"), 5000) == text);
    }
}

#[test]
fn kills_under_load_from_two_regions_leave_every_region_with_each_line_once() {
    const ROUNDS: usize = 4;
    const LINES: usize = 5000;
    let mut server = Server::start("dev");
    server.run("topic create orders", "").ok();
    let produce = |region| {
        Process::spawn(&mut server.client(&format!("produce orders --url {}", server.region_url(region))))
    };
    let mut producers = [("us", produce(0), String::new()), ("eu", produce(1), String::new())];
    for round in 0..ROUNDS {
        let follow = format!("read orders --follow --url {}", server.region_url(2));
        let watcher = Process::spawn(&mut server.client(&follow));
        for (region, producer, all) in &mut producers {
            let text = lines(&format!("{region}{round}"), LINES);
            producer.write(&text);
            *all += &text;
        }
        watcher.wait_for_stdout(&format!("us{round} 0 "));
        server.restart();
    }
    let sent = producers.map(|(region, producer, all)| (region, producer.wait().ok(), all));
    for index in 0..3 {
        let url = server.region_url(index);
        consume(&server, &url, &format!("wait{index}"), 2 * ROUNDS * LINES);
        let held = server.run(&format!("read orders --url {url}"), "").ok();
        for (origin, _, all) in &sent {
            assert!(
                held.lines().filter(|line| line.starts_with(origin)).eq(all.lines()),
                "{origin} at {url}"
            );
        }
    }
}

#[tokio::test]
async fn served_regions_replicate_once_told_to_and_go_on_without_the_global_store() {
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, mut eu) = (start("us"), start("eu"));
    let (before, during) = (lines("before", 100), lines("during", 100));
    us.run("produce orders", &before).ok();
    assert_eq!(eu.run("read orders", "").ok(), "");
    eu.run("namespace update public/default --regions us,eu", "").ok();
    assert_eq!(consume(&eu, &eu.url(), "s", 100), before);

    drop(etcd);
    eventually("us had the first acks", async || is_level(&eu).then_some(())).await;
    assert_eq!(us.stop(Signal::TERM).code, Some(0));
    us.restart();
    eu.restart();
    us.run("produce orders", &during).ok();
    assert_eq!(consume(&eu, &eu.url(), "s", 100), during);
    eventually("us had the acks", async || is_level(&eu).then_some(())).await;
    assert_eq!(us.run("subscription list orders --json", "").json()[0]["backlog"], 0);
}

fn is_level(server: &Server) -> bool {
    server.run("geo status", "").ok().contains("nothing that is replicated")
}

fn metrics(server: &Server) -> String {
    let (mut stream, mut response) = (TcpStream::connect(server.http_address()).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn the_commands_steer_links_and_regions_and_the_status_shows_it() {
    let server = Server::start("dev");
    let run = |arguments: &str| server.run(arguments, "");
    run("geo pause eu").ok();
    run("geo limit ap 1MiB").ok();
    server.run("produce orders --acks regions:2", lines("log", 7)).ok();
    let links = run("geo status orders --json").json()["links"].clone();
    assert!(links[0]["messages"] == 0 && links[0]["bytes_per_s"] == 1 << 20, "{links}");
    assert!(links[1]["state"] == "paused" && links[1]["topics"][0]["messages"] == 7, "{links}");
    let (text, metrics) = (run("geo status").ok(), metrics(&server));
    assert!(text.contains("eu lacks 7 messages") && text.contains("geminga geo resume eu"), "{text}");
    for sample in [
        r#"geminga_geo_link_up{region="us",to="eu"} 0"#,
        r#"geminga_geo_link_unshipped_messages{region="us",to="ap"} 0"#,
        r#"geminga_geo_topic_unshipped_messages{region="us",to="eu",topic="public/default/orders"} 7"#,
    ] {
        assert!(metrics.lines().any(|line| line == sample), "{metrics}");
    }
    run("geo resume eu").ok();
    eventually("eu had the messages", async || is_level(&server).then_some(())).await;

    run("geo remove-region orders eu").ok();
    assert_eq!(run(&format!("read orders --url {}", server.region_url(1))).ok(), lines("log", 7));
    run("region retire ap").ok();
    assert_eq!(run("region list").ok(), "ap (retired)\neu\nus\n");
    run("region reinstate ap").ok();
    assert_eq!(run("region list --json").json()[0]["retired"], false);

    run("geo remove-region orders eu").fails(1, &["eu is not one of the regions"]);
    run("geo pause sa").fails(1, &["no region sa", "ap, eu, us"]);
    run("region retire us").fails(1, &["this is region us"]);
    run("geo limit eu 0").fails(1, &["pause"]);
    run("geo status nothing").fails(1, &["does not exist"]);
}

/// Puts a copy of one stopped server's data directory in the place of another's.
fn copy_directory(from: &Path, to: &Path) {
    std::fs::remove_dir_all(to).unwrap();
    Process::run(Command::new("cp").args(["-a", "--sparse=always"]).arg(from).arg(to), "").ok();
}

#[tokio::test]
async fn a_region_whose_disk_is_rolled_back_is_made_good_and_a_second_copy_of_it_is_refused() {
    let etcd = Etcd::start(1).await;
    let arguments = |region| format!("serve --region {region} --global-etcd {}", etcd.urls()[0]);
    let (mut us, mut eu) = (Server::start(&arguments("us")), Server::start(&arguments("eu")));
    let (kept, lost, new) = (lines("kept", 100), lines("lost", 100), lines("new", 150));
    us.run("topic create orders --regions us,eu", "").ok();
    us.run("produce orders --acks regions:2", &kept).ok();
    us.stop(Signal::TERM);
    let copy = Server::prepare(&arguments("us"));
    copy_directory(us.directory(), copy.directory());
    us.restart();
    for _ in 0..2 {
        Process::run(&mut copy.command(), "").fails(1, &[advises("region us is already running at")]);
    }
    us.run("produce orders --acks regions:2", &lost).ok();
    assert_eq!(consume(&eu, &eu.url(), "s", 200), format!("{kept}{lost}"));

    eu.stop(Signal::TERM);
    us.kill();
    copy_directory(copy.directory(), us.directory());
    us.restart();
    us.run("produce orders", &new).ok();
    us.restart();
    eu.restart();
    for (from, to) in [(&us, "eu"), (&eu, "us")] {
        from.run(&format!("{} {to}", advises("geo status --wait-for")), "").ok();
    }
    us.process().wait_for_stderr(advises("this region has been restored"));
    assert_eq!(us.run("read orders", "").ok(), format!("{kept}{new}{lost}"));
    assert_eq!(eu.run("read orders", "").ok(), format!("{kept}{lost}{new}"));
    assert_eq!(us.run("consume orders --subscription s --idle-timeout 1s", "").ok(), new);
}

#[test]
fn an_incremental_export_refuses_to_go_on_in_a_lone_region_that_was_restored() {
    let (mut us, backup) = (Server::start("serve --region us"), tempfile::tempdir().unwrap());
    let lake = tempfile::tempdir().unwrap();
    let export = format!("export orders --output {}/lake --incremental", lake.path().display());
    us.run("produce orders", lines("kept", 10)).ok();
    us.stop(Signal::TERM);
    copy_directory(us.directory(), backup.path());
    us.restart();
    us.run("produce orders", lines("lost", 10)).ok();
    us.run(&export, "").ok();

    us.kill();
    copy_directory(backup.path(), us.directory());
    us.restart();
    us.run("produce orders", lines("new", 20)).ok();
    us.run(&export, "").fails(1, &["the region has been restored from a backup"]);
}
