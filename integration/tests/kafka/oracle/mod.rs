//! Real Kafka as the oracle: each script in `scripts/` runs with the Java client against Kafka and against Geminga, and
//! the client must see the same but for `differences.txt`. `ORACLE_SCRIPTS=Groups,Errors` runs only those.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use geminga_integration::{Ports, Server, skip};

use super::java::{Java, output};

const HOME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/oracle");

fn java_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some(OsStr::new("java"))).collect()
}

/// What is wrong, given what was seen as lines of `BROKER | SCRIPT: STEP | OUTCOME`, and the differences that are meant
/// as lines of `SCRIPT: STEP | KAFKA'S OUTCOME | GEMINGA'S OUTCOME`.
fn judge(seen: &str, meant: &str) -> Vec<String> {
    let mut outcomes = BTreeMap::<&str, [&str; 2]>::new();
    for line in seen.lines() {
        let [broker, step, outcome] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            panic!("a script printed {line:?}")
        };
        outcomes.entry(step).or_insert(["not reached"; 2])[usize::from(broker == "geminga")] = outcome;
    }
    let found = outcomes.iter().filter(|(_, [kafka, geminga])| kafka != geminga);
    let found: BTreeSet<_> =
        found.map(|(step, [kafka, geminga])| format!("{step} | {kafka} | {geminga}")).collect();
    let meant: BTreeSet<_> =
        meant.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect();
    let unlisted = found.difference(&meant).map(|line| format!("not listed: {line}"));
    unlisted.chain(meant.difference(&found).map(|line| format!("listed, and not seen: {line}"))).collect()
}

#[test]
fn the_java_client_sees_what_it_sees_of_real_kafka() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    let (ports, scripts) = (Ports::claim(), java_files(&Path::new(HOME).join("scripts")));
    let kafka = java.start_kafka(&ports, "");
    java.compile(&[java_files(Path::new(HOME)), scripts.clone()].concat());
    let geminga = Server::start("serve --region us");

    let mut meant = std::fs::read_to_string(Path::new(HOME).join("differences.txt")).unwrap();
    let mut names: Vec<_> = scripts.iter().map(|path| path.file_stem().unwrap().to_str().unwrap()).collect();
    if let Ok(chosen) = std::env::var("ORACLE_SCRIPTS") {
        names.retain(|name| chosen.split(',').any(|chosen| chosen == *name));
        let is_chosen = |line: &&str| line.split_once(':').is_some_and(|(script, _)| names.contains(&script));
        meant = meant.lines().filter(is_chosen).collect::<Vec<_>>().join("\n");
    }
    let seen = output(java.class("Oracle").args([ports.address(0), geminga.kafka_address(0)]).args(names));
    let seen = seen.unwrap_or_else(|error| panic!("{error}\nKafka's log: {}", kafka.stderr()));
    println!("{seen}");
    assert!(!seen.is_empty(), "no script ran");
    let wrong = judge(&seen, &meant);
    assert!(wrong.is_empty(), "as STEP | KAFKA | GEMINGA:\n{}", wrong.join("\n"));
}

#[test]
fn a_difference_fails_unless_it_is_listed_and_so_does_one_that_is_only_listed() {
    let seen = "kafka | S: a | 1\ngeminga | S: a | 1\nkafka | S: b | 1\ngeminga | S: b | 2\nkafka | S: c | 1";
    assert_eq!(judge(seen, "# Why.\nS: b | 1 | 2\nS: c | 1 | not reached"), [""; 0]);
    assert_eq!(
        judge(seen, "S: a | 1 | 2\nS: c | 1 | not reached"),
        ["not listed: S: b | 1 | 2", "listed, and not seen: S: a | 1 | 2"]
    );
}
