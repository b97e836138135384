//! Runs the commands of the runbooks in `docs/geo-replication.md`, and of the README's quick start, against the real program.

use std::collections::BTreeMap;
use std::process::Command;

use geminga_integration::{Process, Server, passes, program, python_test};
use geminga_metadata::testing::Etcd;

const PAGE: &str = include_str!("../../../docs/geo-replication.md");
const README: &str = include_str!("../../../README.md");
const STEPS: [&str; 5] =
    ["Beforehand", "Failing over", "If the region will be away for long", "Bringing it back", "Failing back"];

/// Each step's heading, and its shell blocks as one script.
fn scripts(title: &str) -> Vec<(&'static str, String)> {
    let runbook = PAGE.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let step = |text: &'static str| {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        (text.lines().next().unwrap(), blocks.collect())
    };
    runbook.split("\n### ").skip(1).map(step).collect()
}

/// Runs a script that finds `geminga` on its path, and returns what it prints.
fn shell(script: &str, variables: &[(&str, &str)]) -> String {
    let bin = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(program(), bin.path().join("geminga")).unwrap();
    let path = format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", path).envs(variables.iter().copied());
    Process::run(shell.args(["-euc", script]), "").ok()
}

fn numbers(printed: &str) -> impl Iterator<Item = u32> {
    printed.lines().filter_map(|line| line.parse().ok())
}

/// Follows the runbook through the death of `us`, which comes back with its data or is retired and rebuilt.
async fn drill(rebuilt: bool) {
    let scripts = scripts("Runbook without a home");
    assert!(scripts.iter().map(|(heading, _)| *heading).eq(STEPS), "the test must run every step");
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    let mut consumed = Vec::new();
    let mut run = |step: usize, us: &Server| {
        let printed = shell(&scripts[step].1, &[("US", &us.url()), ("EU", &eu.url())]);
        consumed.extend(numbers(&printed));
        printed
    };

    run(0, &us);
    us.kill();
    assert!(run(1, &us).contains("us cannot store\nregion eu can store\n"));
    eu.run("geo status --wait-for us --timeout 1s", "").fails(1, &["us has not caught up"]);
    if rebuilt {
        run(2, &us);
        us = start("us");
    } else {
        us.restart();
    }
    run(3, &us);
    assert_eq!(us.run("read orders", "").ok().lines().count(), 9, "us was said to have caught up");
    run(4, &us);

    consumed.sort_unstable();
    assert!(consumed.iter().copied().eq(1..=12), "{consumed:?}");
    us.run("geo status --wait-for eu", "").ok();
    for server in [&us, &eu] {
        let mut origins = BTreeMap::new();
        for line in server.run("read orders --format json", "").ok().lines() {
            let message: serde_json::Value = serde_json::from_str(line).unwrap();
            let value: u32 = message["value"].as_str().unwrap().parse().unwrap();
            assert_eq!(origins.insert(value, message["origin"].as_str().unwrap().to_owned()), None);
        }
        assert!(origins.values().eq(&[["us"; 3], ["us"; 3], ["eu"; 3], ["us"; 3]].concat()), "{origins:?}");
    }
}

#[tokio::test]
async fn the_runbook_works_for_a_region_that_returns_with_its_data() {
    drill(false).await;
}

#[tokio::test]
async fn the_runbook_works_for_a_region_that_is_retired_and_rebuilt() {
    drill(true).await;
}

#[tokio::test]
async fn kafka_applications_run_through_their_runbook_with_no_restart() {
    let etcd = Etcd::start(1).await;
    let start = |region| Server::start(&format!("serve --region {region} --global-etcd {}", etcd.urls()[0]));
    let (mut us, eu) = (start("us"), start("eu"));
    let mut applications = python_test("kafka", "homes.Homes.test_runbook");
    applications.env("KAFKA_URL", us.kafka_address(0)).env("STANDBY_KAFKA_URL", eu.kafka_address(0));
    let mut applications = Process::spawn(applications.env("STANDBY_NATIVE_URL", eu.url()));

    let steps: [_; 3] = scripts("Runbook for Kafka applications").try_into().unwrap();
    for ((step, (_, script)), row) in steps.iter().enumerate().zip(["us 1 eu,us", "eu 2 eu ", "us 3 "]) {
        applications.wait_for_stdout(&format!("please take step {step}"));
        match step {
            0 => {}
            1 => us.kill(),
            _ => us.restart(),
        }
        let printed = shell(script, &[("US", &us.url()), ("EU", &eu.url())]);
        let words = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(words.contains(&format!("public/default {row}")), "{printed}");
        applications.write("done\n");
    }
    passes(applications);
}

#[test]
fn the_quick_start_fails_over_with_nothing_lost_or_repeated() {
    let server = Server::start("dev");
    let block = README.split("```").find(|block| block.contains("geminga dev stop")).unwrap();
    let mut script =
        Vec::from_iter(block.lines().skip(1).filter(|line| !line.starts_with("cargo"))).join("\n");
    for region in 0..3 {
        script = script.replace(&format!("127.0.0.1:{}", 7650 + 10 * region), &server.region_url(region));
    }
    let printed = shell(&script, &[("GEMINGA_DATA_DIR", server.directory().to_str().unwrap())]);
    assert!(numbers(&printed).eq(1..=6) && printed.contains("from us, which fell silent"), "{printed}");
}
