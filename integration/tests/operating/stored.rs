//! The promise that stored data opens whole. `integration/fixtures/README.md` describes the directories.

use std::path::Path;
use std::process::Command;

use geminga_integration::{Process, Server};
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

fn opens_whole(archive: &Path) {
    let mut server = Server::prepare("dev --regions us,eu");
    Process::run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(server.directory()), "").ok();
    let path = server.directory().join("steps.json");
    let steps: Vec<Value> = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
    server.restart();
    assert!(!steps.is_empty());
    for step in steps {
        let (region, command) = (step["region"].as_u64().unwrap(), step["command"].as_str().unwrap());
        let arguments = format!("{command} --url {}", server.region_url(region as u16));
        let printed = server.run(&arguments, step["input"].as_str().unwrap()).ok();
        let mut found: Vec<Value> =
            serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect();
        // Partitions may take turns in any order.
        found.sort_by_key(|message| message["partition"].as_u64());
        assert_covers(&found.into(), &step["output"], &format!("{}: `{arguments}`", archive.display()));
    }
}

#[test]
fn the_data_directory_of_every_version_opens_whole() {
    let files =
        std::fs::read_dir(super::file("integration/fixtures")).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|ending| ending == "gz")).collect();
    assert!(!archives.is_empty());
    archives.iter().for_each(|archive| opens_whole(archive));
}
