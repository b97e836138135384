//! What docs/deploying.md and docs/maintenance.md tell an operator to do, done.

mod backup;
mod files;
mod rolling;
mod stored;

use std::path::{Path, PathBuf};

/// A file of the repository.
fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
