//! Consumers that carry a position from one log to another, with the Java client and with librdkafka.
//!
//! Each runs any of three clients. A `reader` is assigned the one partition of `events`, starts at offset 0, and would
//! go on at the end if its offset were out of range. A `member` reads it in a group named after its library. Both print
//! `CLIENT OFFSET VALUE`, and a member also says when it is at the end. A `producer` writes to `beats-LIBRARY` ten times a second.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use geminga_integration::{Process, Server, Signal, eventually, python_test, skip};
use geminga_metadata::testing::Etcd;

use super::java::Java;

const LIBRARIES: [&str; 2] = ["java", "librdkafka"];

struct Clients {
    processes: [Process; 2],
    /// What each reader is to have read so far.
    expected: Vec<String>,
}

impl Clients {
    fn start(java: &Java, servers: &[&Server], clients: &str) -> Self {
        java.compile(&[Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kafka/epochs/Following.java")]);
        let bootstrap = Vec::from_iter(servers.iter().map(|server| server.kafka_address(0))).join(",");
        let processes = [
            Process::spawn(java.class("Following").arg(&bootstrap).args(clients.split(' '))),
            Process::spawn(
                python_test("kafka", "following").env("KAFKA_URL", &bootstrap).env("CLIENTS", clients),
            ),
        ];
        Self { processes, expected: Vec::new() }
    }

    fn signal(&self, signal: Signal) {
        self.processes.iter().for_each(|process| process.signal(signal));
    }

    /// Each reader gets exactly these next, from this offset on.
    #[track_caller]
    fn read(&mut self, from: usize, values: &[String]) {
        self.expected.extend((from..).zip(values).map(|(offset, value)| format!("reader {offset} {value}")));
        for (library, process) in LIBRARIES.iter().zip(&self.processes) {
            let printed = process.wait_for_stdout(&format!("{}\n", self.expected.last().unwrap()));
            let read: Vec<_> = printed.lines().filter(|line| line.starts_with("reader")).collect();
            assert_eq!(read, self.expected, "{library}");
        }
    }

    /// Each group has got all of these and committed them.
    async fn consume_in(&self, region: &Server, values: &[String]) {
        for (library, process) in LIBRARIES.iter().zip(&self.processes) {
            eventually(&format!("the group {library} got everything"), async || {
                let printed = process.wait_for_stdout("member");
                let has = |value| {
                    printed.lines().any(|it| it.starts_with("member") && it.ends_with(&format!(" {value}")))
                };
                values.iter().all(has).then_some(())
            })
            .await;
            eventually(&format!("the group {library} committed everything"), async || {
                let described = region.run(&format!("subscription describe events {library} --json"), "");
                (described.code == Some(0) && described.json()["backlog"] == 0).then_some(())
            })
            .await;
        }
    }

    /// Likewise, and each producer writes to this region.
    async fn work_in(&self, region: &Server, values: &[String]) {
        self.consume_in(region, values).await;
        for library in LIBRARIES {
            region
                .run(&format!("consume beats-{library} -s s{} --from latest --count 1", values.len()), "")
                .ok();
        }
    }
}

fn named(prefix: &str, numbers: Range<u32>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}{number}")).collect()
}

fn publish(server: &Server, values: &[String]) {
    server.run("produce events", values.join("\n") + "\n").ok();
}

fn copy(from: &Path, to: &Path) {
    std::fs::remove_dir_all(to).unwrap();
    Process::run(Command::new("cp").args(["-a", "--sparse=always"]).arg(from).arg(to), "").ok();
}

/// One of the two moves is to a lower epoch.
#[tokio::test]
async fn with_both_regions_as_bootstrap_servers_clients_fail_over_and_back_and_skip_nothing() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, mut eu) = (start("us"), start("eu"));
    for topic in ["events --regions us,eu", "beats-java", "beats-librdkafka"] {
        us.run(&format!("topic create {topic}"), "").ok();
    }
    // Each region has its own messages first.
    let (of_us, of_eu) = (named("us", 0..10), named("eu", 0..20));
    us.run("geo pause eu", "").ok();
    eu.run("geo pause us", "").ok();
    publish(&us, &of_us);
    publish(&eu, &of_eu);
    us.run("geo resume eu", "").ok();
    us.run("geo status --wait-for eu", "").ok();
    eu.kill();

    let mut clients = Clients::start(&java, &[&us, &eu], "reader member producer");
    clients.read(0, &of_us);
    clients.work_in(&us, &of_us).await;

    us.kill();
    eu.restart();
    let in_eu = [&of_eu[..], &of_us].concat();
    clients.read(0, &in_eu);
    clients.work_in(&eu, &in_eu).await;

    // They would otherwise find us as soon as it is back, before it has what eu wrote.
    clients.signal(Signal::STOP);
    us.restart();
    eu.run("geo resume us", "").ok();
    eu.run("geo status --wait-for us", "").ok();
    eu.kill();
    let later = named("later", 0..5);
    publish(&us, &later);
    clients.signal(Signal::CONT);
    let in_us = [of_us, of_eu, later].concat();
    clients.read(0, &in_us);
    clients.work_in(&us, &in_us).await;
}

/// The first members have read the topic that is deleted. The second have only their group's position in theirs.
#[tokio::test]
async fn a_member_skips_nothing_of_a_topic_that_is_made_again() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    let server = Server::start("serve --region us");
    let make_again = |clients: &Clients, values: &[String]| {
        clients.signal(Signal::STOP);
        server.run("topic delete events", "").ok();
        publish(&server, values);
        clients.signal(Signal::CONT);
    };
    let [first, second, third] = [named("first", 0..10), named("second", 0..20), named("third", 0..30)];
    publish(&server, &first);
    let clients = Clients::start(&java, &[&server], "member");
    clients.consume_in(&server, &first).await;
    make_again(&clients, &second);
    clients.consume_in(&server, &second).await;

    drop(clients);
    let clients = Clients::start(&java, &[&server], "member");
    clients.processes.iter().for_each(|process| drop(process.wait_for_stdout("at the end, 20\n")));
    make_again(&clients, &third);
    clients.consume_in(&server, &third).await;
}

/// The readers are stopped during each change, so that their offset is in range again by the time that they look.
#[test]
fn a_reader_goes_back_when_its_topic_is_made_again_or_its_region_is_restored() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    let (mut server, backup) = (Server::start("serve --region us"), tempfile::tempdir().unwrap());
    publish(&server, &named("first", 0..10));
    let mut clients = Clients::start(&java, &[&server], "reader");
    clients.read(0, &named("first", 0..10));

    clients.signal(Signal::STOP);
    server.run("topic delete events", "").ok();
    let backed_up = named("second", 0..20);
    publish(&server, &backed_up);
    clients.signal(Signal::CONT);
    clients.read(0, &backed_up);

    // A restart alone repeats nothing.
    assert_eq!(server.stop(Signal::TERM).code, Some(0));
    copy(server.directory(), backup.path());
    server.restart();
    publish(&server, &named("lost", 0..10));
    clients.read(20, &named("lost", 0..10));

    let mut restore = |recovers, values: &[String]| {
        server.kill();
        copy(backup.path(), server.directory());
        server.restart();
        if recovers {
            server.run("cluster recover --force", "").ok();
        }
        publish(&server, values);
    };
    clients.signal(Signal::STOP);
    restore(true, &named("third", 0..20));
    clients.signal(Signal::CONT);
    clients.read(20, &named("third", 0..20));

    // The epoch falls, and the region has never heard of the readers' log.
    clients.signal(Signal::STOP);
    restore(false, &named("fourth", 0..30));
    clients.signal(Signal::CONT);
    clients.read(0, &[backed_up, named("fourth", 0..30)].concat());
}
