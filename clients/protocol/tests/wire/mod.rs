//! The clients' wire, pinned: a call and a reply of every method, as the frames that carry them.
//!
//! Programs that were built against an earlier release send and expect these very bytes. So a line of a golden
//! file never changes, and a new method or variant adds lines.

mod admin;
mod messaging;
mod reports;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::future::poll_fn;
use std::str::FromStr;
use std::time::Duration;

use geminga_protocol::messaging::PartitionRef;
use geminga_protocol::rpc::frame::{FrameReader, FrameWriter};
use geminga_protocol::rpc::methods;
use geminga_protocol::schema::{Schema, SchemaInfo, SchemaKind};
use geminga_protocol::{Origin, TopicId, TopicName};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const HEAD_BYTES_MAX: usize = 1 << 16;

/// Checks the frames of a service's calls or replies. A golden line is a method's name and a frame in hex.
async fn assert_pinned<T: Serialize + DeserializeOwned + Debug>(samples: Vec<T>, golden: &str) {
    let mut lines = BTreeSet::new();
    for sample in samples {
        let mut frame = Vec::new();
        let mut writer = FrameWriter::new(&mut frame, HEAD_BYTES_MAX);
        writer.push(7, &sample).unwrap();
        poll_fn(|cx| writer.poll_flush(cx)).await.unwrap();

        let mut reader = FrameReader::new(&frame[..], HEAD_BYTES_MAX, Duration::from_secs(1));
        let prefix = reader.prefix().await.unwrap().unwrap();
        let (_, read) = reader.body::<T>(prefix).await.unwrap();
        let described = format!("{sample:?}");
        assert_eq!(format!("{read:?}"), described);

        let method = described.split([' ', '(']).next().unwrap();
        let hex: String = frame.iter().map(|byte| format!("{byte:02x}")).collect();
        lines.insert(format!("{method} {hex}"));
    }
    let golden: BTreeSet<_> = golden.lines().map(str::to_owned).collect();
    let only_in = |one: &BTreeSet<String>, other| Vec::from_iter(one.difference(other).cloned()).join("\n");
    assert_eq!(only_in(&golden, &lines), "", "these frames are no longer what is sent");
    assert!(lines == golden, "add these lines to the golden file:\n{}\n", only_in(&lines, &golden));
}

/// The methods of a service that are in use and have no line in a golden file.
fn unpinned<T: DeserializeOwned>(golden: &str) -> Vec<&'static str> {
    let has_line = |method: &str| golden.lines().any(|line| line.split(' ').next() == Some(method));
    methods::<T>()
        .iter()
        .copied()
        .filter(|method| !method.starts_with("Retired") && !has_line(method))
        .collect()
}

#[track_caller]
fn name<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// Makes a value of a type that only the protocol crate can construct.
#[track_caller]
fn value<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn topic() -> TopicName {
    name("a/b/c")
}

fn partition() -> PartitionRef {
    PartitionRef { topic: topic(), topic_id: TopicId(300), index: 2 }
}

fn origin() -> Origin {
    Origin { region: name("us"), epoch: 400 }
}

fn schema(kind: SchemaKind) -> Schema {
    Schema::new(kind, "data").with_properties([("k".into(), "v".into())])
}

fn schema_info() -> SchemaInfo {
    value(json!({"version": 1, "created": 2, "schema": schema(SchemaKind::Avro)}))
}
