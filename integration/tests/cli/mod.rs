//! The commands, run as processes.

mod admin;
mod bench;
mod compaction;
mod config;
mod consume;
mod context;
mod produce;
mod serve;
mod terminal;
mod trash;
mod usage;

use geminga_integration::{Ended, Server};
use serde_json::Value;

fn server() -> Server {
    Server::start("serve --region us")
}

/// The messages that `--format json` printed.
#[track_caller]
fn objects(ended: Ended) -> Vec<Value> {
    ended.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Lines that hold these numbers.
fn numbered(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("message {number}\n")).collect()
}

/// A subscription's unacked messages.
#[track_caller]
fn backlog(server: &Server, topic: &str, subscription: &str) -> u64 {
    let list = server.run(&format!("subscription list {topic} --json"), "").json();
    let found = list.as_array().unwrap().iter().find(|row| row["name"] == subscription);
    found.unwrap()["backlog"].as_u64().unwrap()
}
