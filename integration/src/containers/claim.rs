//! Ownership of containers, networks and volumes, so that they are removed however a test ends.
//!
//! Each is labelled with the path of a file that its test holds locked. A killed test leaves the lock free,
//! and the next one removes what has that label. Nothing without the label is ever touched.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;

use tempfile::NamedTempFile;

use super::docker::{attempt, docker};

const LABEL: &str = "geminga-test-owner";

/// Removes everything that has its label when it is dropped.
pub(super) struct Claim(NamedTempFile);

impl Claim {
    pub fn new() -> Self {
        let file =
            NamedTempFile::with_prefix("geminga-test-").expect("the temporary directory can be written");
        file.as_file().lock().expect("the file is new");
        Self(file)
    }

    /// A name that no other test has.
    pub fn name(&self) -> String {
        self.0.path().file_name().expect("a file has a name").to_string_lossy().into()
    }

    /// The flag that labels something as this test's.
    pub fn flag(&self) -> String {
        format!("--label={}", self.label())
    }

    pub fn label(&self) -> String {
        format!("{LABEL}={}", self.0.path().display())
    }

    /// Frees the lock, as the death of the process would.
    pub fn abandon(&self) {
        self.0.as_file().unlock().expect("the file is open");
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        remove(&self.0.path().to_string_lossy());
    }
}

/// Removes what killed tests left behind.
pub(super) fn sweep() {
    let owners = |list| {
        let format = format!("--format={{{{.Label \"{LABEL}\"}}}}");
        attempt(docker(&format!("{list} --filter label={LABEL}")).arg(format)).unwrap_or_default()
    };
    let owners = [owners("ps --all"), owners("network ls"), owners("volume ls")].join("\n");
    for owner in owners.lines().filter(|owner| !owner.is_empty()).collect::<BTreeSet<_>>() {
        match File::open(owner) {
            // Holding a shared lock, this does not look like the owner to another sweep.
            Ok(file) if file.try_lock_shared().is_ok() => remove(owner),
            Err(error) if error.kind() == ErrorKind::NotFound => remove(owner),
            _ => {}
        }
    }
}

/// It does not panic, since it runs while a test unwinds. What it misses, the next sweep finds.
fn remove(owner: &str) {
    for (list, remove) in
        [("ps --all", "rm --force --volumes"), ("network ls", "network rm"), ("volume ls", "volume rm")]
    {
        let found =
            attempt(docker(&format!("{list} --quiet")).arg(format!("--filter=label={LABEL}={owner}")));
        if let Some(ids) = found.ok().filter(|ids| !ids.is_empty()) {
            drop(attempt(docker(remove).args(ids.lines())));
        }
    }
}
