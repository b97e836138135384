//! What docs/deploying.md and docs/maintenance.md tell an operator to do, done.

mod backup;
mod directories;
mod files;
mod levels;
mod recover;
mod rolling;
mod stored;

use std::path::{Path, PathBuf};

/// A file of the repository.
fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|number| format!("order {number}\n")).collect()
}

/// Returns a command or a message, which docs/maintenance.md must have.
#[track_caller]
pub fn advises(words: &str) -> &str {
    let manual = std::fs::read_to_string(file("docs/maintenance.md")).unwrap();
    assert!(manual.contains(words), "docs/maintenance.md lacks {words:?}");
    words
}
