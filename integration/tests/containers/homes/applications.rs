//! The programs of `integration/applications`, and all that they have told.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, PipeReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use geminga_integration::{Process, program, python_of};
use geminga_runtime::WallClock;
use parking_lot::{Condvar, Mutex};
use tokio::time::Instant;

use crate::kafka::java::Java;

pub const EVENTS: &str = "events";
pub const COUNTS: &str = "events-counts";
pub const PARTITIONS: u32 = 2;
pub const KAFKA_LIBRARIES: [&str; 3] = ["java", "librdkafka", "kafka-python"];
pub const OTHER_LIBRARIES: [&str; 2] = ["pulsar", "geminga"];
/// Those that tell their confirmations.
pub const PRODUCERS: [&str; 4] =
    ["java/producer", "librdkafka/producer", "kafka-python/producer", "pulsar/producer"];
/// They keep their own positions.
pub const READERS: [&str; 4] = ["java/manual", "librdkafka/manual", "librdkafka/file", "kafka-python/manual"];
pub const GROUPS: [&str; 3] = ["java/group", "librdkafka/group", "kafka-python/group"];
/// Each has a subscription that is named after its library.
pub const SUBSCRIBERS: [&str; 2] = ["pulsar/key-shared", "geminga/exclusive"];
/// It reads [`COUNTS`].
pub const STREAMS: &str = "java/streams";
/// Each producer's pace. Each message takes a fetch by every consumer, and a commit by every group.
const SEND_EVERY_MS: &str = "125";
/// With default settings, several of a client's time-outs can follow each other.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn library_of(application: &str) -> &str {
    application.split_once('/').map_or(application, |(library, _)| library)
}

/// How many keys a library's producer writes.
fn keys_of(library: &str) -> usize {
    if library == "geminga" { 1 } else { 4 }
}

pub fn all_keys() -> usize {
    KAFKA_LIBRARIES.into_iter().chain(OTHER_LIBRARIES).map(keys_of).sum()
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("applications").join(name)
}

/// A partition and an offset.
pub type Place = (u32, u64);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    pub key: String,
    pub number: u64,
    pub sent_ms: u64,
}

impl Value {
    pub fn parse(text: &str) -> Option<Self> {
        let [key, number, sent_ms] = Vec::from_iter(text.split(':'))[..] else { return None };
        Some(Self { key: key.into(), number: number.parse().ok()?, sent_ms: sent_ms.parse().ok()? })
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub application: String,
    pub kind: String,
    pub place: Option<Place>,
    pub value: Value,
}

impl Event {
    fn parse(line: &str) -> Option<Self> {
        let [application, kind, partition, offset, value] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        let place = partition.parse().ok().zip(offset.parse().ok());
        Some(Self { application: application.into(), kind: kind.into(), place, value: Value::parse(value)? })
    }

    /// Whether its application is done with the message.
    fn is_progress(&self) -> bool {
        let last_step = match self.application.as_str() {
            name if name.ends_with("/producer") => "confirmed",
            name if GROUPS.contains(&name) => "committed",
            _ => "received",
        };
        self.kind == last_step
    }
}

#[derive(Default)]
pub struct Told {
    pub events: Vec<Event>,
    /// The lines that are no events.
    failures: Vec<String>,
    /// When the latest message was sent that each application is done with: of each key, or for a group of each partition.
    progress: BTreeMap<String, BTreeMap<String, u64>>,
}

impl Told {
    fn note(&mut self, line: String) {
        let Some(event) = Event::parse(&line) else { return self.failures.push(line) };
        if event.is_progress() {
            let part = match event.place {
                Some((partition, _)) if event.kind == "committed" => partition.to_string(),
                _ => event.value.key.clone(),
            };
            let latest = self.progress.entry(event.application.clone()).or_default().entry(part).or_default();
            *latest = event.value.sent_ms.max(*latest);
        }
        self.events.push(event);
    }

    /// The applications that have yet to get through something that was sent since then, in each key or partition.
    fn lagging(&self, libraries: &[&str], since_ms: u64) -> Vec<&'static str> {
        let keys = libraries.iter().copied().map(keys_of).sum();
        let producers = PRODUCERS.map(|name| (name, keys_of(library_of(name))));
        let groups = GROUPS.map(|name| (name, PARTITIONS as usize));
        let consumers = READERS.into_iter().chain(SUBSCRIBERS).chain([STREAMS]).map(|name| (name, keys));
        let lags = |(name, parts): &(&str, usize)| {
            let latest = self.progress.get(*name).into_iter().flat_map(BTreeMap::values);
            libraries.contains(&library_of(name))
                && latest.filter(|sent_ms| **sent_ms > since_ms).count() < *parts
        };
        consumers.chain(producers).chain(groups).filter(lags).map(|(name, _)| name).collect()
    }

    /// The last message of each key whose producer has stopped.
    pub fn last_values(&self) -> Vec<&Value> {
        self.events.iter().filter(|event| event.kind == "finished").map(|event| &event.value).collect()
    }

    fn unfinished(&self) -> Vec<&'static str> {
        let last = self.last_values();
        if last.len() < all_keys() {
            return vec!["the producers"];
        }
        let is_done = |name: &str, value: &Value| {
            let is_others = name.ends_with("/producer") && !value.key.starts_with(library_of(name));
            let is_it = |event: &Event| {
                event.application == name && event.kind != "finished" && event.value == *value
            };
            is_others || self.events.iter().rev().any(is_it)
        };
        let all = [&PRODUCERS[..], &READERS, &GROUPS, &SUBSCRIBERS, &[STREAMS]].concat();
        all.into_iter().filter(|name| !last.iter().all(|value| is_done(name, value))).collect()
    }
}

/// They are killed when this is dropped.
pub struct Applications {
    processes: Vec<(&'static str, Process)>,
    told: Arc<(Mutex<Told>, Condvar)>,
    settings: &'static str,
    java: Java,
}

impl Applications {
    /// None is started.
    pub fn new(java: Java, settings: &'static str) -> Self {
        java.compile(&[source("Applications.java")]);
        Self { processes: Vec::new(), told: Arc::default(), settings, java }
    }

    /// Starts the applications of some libraries, with these hosts as their bootstrap list.
    pub fn start(&mut self, libraries: &[&'static str], hosts: &str) {
        for &library in libraries {
            let mut command = self.java.class("Applications");
            if library != "java" {
                command = Command::new(python_of(None));
                command.arg(source("applications.py")).arg(library).env("GEMINGA", program());
            }
            let (output, input) = std::io::pipe().unwrap();
            let told = self.told.clone();
            std::thread::spawn(move || follow(output, &told));
            command.args([EVENTS, self.settings, hosts, SEND_EVERY_MS]).stdout(input).stderr(Stdio::piped());
            self.processes.push((library, Process::spawn_with(&mut command)));
        }
    }

    /// Waits until every application has got through messages that are sent from now on.
    #[track_caller]
    pub fn advance(&self, when: &str) {
        let now_ms = WallClock::System.now().0;
        let libraries = Vec::from_iter(self.processes.iter().map(|(library, _)| *library));
        self.wait(when, |told| told.lagging(&libraries, now_ms));
    }

    /// How many events have been told.
    pub fn mark(&self) -> usize {
        self.told.0.lock().events.len()
    }

    /// Stops the producers, and waits until every application has their last messages.
    pub fn drain(&mut self) {
        self.processes.iter_mut().for_each(|(_, process)| process.write("stop\n"));
        self.wait("at the end", Told::unfinished);
    }

    pub fn told(&self) -> impl std::ops::Deref<Target = Told> {
        self.told.0.lock()
    }

    #[track_caller]
    fn wait(&self, when: &str, awaited: impl Fn(&Told) -> Vec<&'static str>) {
        let (began, mut told) = (Instant::now(), self.told.0.lock());
        let mut last = None;
        let is_waiting = |told: &mut Told| {
            let first = awaited(told).first().copied();
            last = first.or(last);
            told.failures.is_empty() && first.is_some()
        };
        self.told.1.wait_while_for(&mut told, is_waiting, PATIENCE);
        assert!(told.failures.is_empty(), "{when}: {:#?}", told.failures);
        assert!(awaited(&told).is_empty(), "{when}, these never went on: {:?}", awaited(&told));
        println!("all went on {when}, in {:.1?}, and last {}", began.elapsed(), last.unwrap_or("none"));
    }
}

fn follow(output: PipeReader, (told, changed): &(Mutex<Told>, Condvar)) {
    for line in BufReader::new(output).lines().map_while(Result::ok).chain(["a program has ended".into()]) {
        told.lock().note(line);
        changed.notify_all();
    }
}

impl Drop for Applications {
    fn drop(&mut self) {
        for (library, process) in self.processes.iter().filter(|_| std::thread::panicking()) {
            eprintln!("the log of {library}:\n{}", process.stderr());
        }
    }
}
