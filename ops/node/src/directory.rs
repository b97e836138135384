//! A data directory: used by one process at a time, and only for what it was made for.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::NodeError;

/// Holds the version on its first line, and on its second the command that made the directory.
const LABEL: &str = "LABEL";
const VERSION_PREFIX: &str = "geminga data directory, version ";
const VERSION: &str = "2";
/// That of Geminga 0.1.0. Such a label is replaced before anything else is written, which keeps that release out.
const FIRST_VERSION: &str = "1";

/// A data directory, locked until this is dropped or the process ends.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Opens or makes the directory of `command`, such as `geminga serve --region us`.
    pub fn open(path: &Path, command: &str) -> Result<Self, NodeError> {
        let refuse = |why: String| NodeError::new(format!("the data directory {} {why}", path.display()));
        let unusable = |error: io::Error| refuse(format!("cannot be used: {error}"));
        fs::create_dir_all(path).map_err(unusable)?;
        let lock = File::open(path).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse("is in use: stop the other server, or pass another --data-dir".into())
            }
            TryLockError::Error(error) => unusable(error),
        })?;
        match fs::read(path.join(LABEL)) {
            Ok(label) => {
                if check(&String::from_utf8_lossy(&label), command).map_err(refuse)? == FIRST_VERSION {
                    write_label(path, command).map_err(unusable)?;
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                write_label(path, command).map_err(unusable)?
            }
            Err(error) => return Err(unusable(error)),
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Returns the label's version.
fn check<'a>(label: &'a str, command: &str) -> Result<&'a str, String> {
    let mut lines = label.lines();
    match (lines.next().and_then(|line| line.strip_prefix(VERSION_PREFIX)), lines.next()) {
        (Some(version @ (VERSION | FIRST_VERSION)), Some(made_by)) if made_by == command => Ok(version),
        (Some(VERSION | FIRST_VERSION), Some(made_by)) => Err(format!(
            "was made by `{made_by:.200}`, not `{command}`: run that, or pass another --data-dir"
        )),
        (Some(VERSION | FIRST_VERSION) | None, _) => {
            Err(format!("has a file {LABEL} that is not Geminga's: pass another --data-dir"))
        }
        (Some(version), _) => Err(format!(
            "is of version {version:.20}, and this build reads {VERSION}: run the build that made it"
        )),
    }
}

/// A crash leaves either what was there or a whole label, and the directory itself survives a power cut.
fn write_label(path: &Path, command: &str) -> io::Result<()> {
    let draft = path.join(LABEL).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(format!("{VERSION_PREFIX}{VERSION}\n{command}\n").as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path.join(LABEL))?;
    File::open(path)?.sync_all()?;
    // A parent that this user may not read was made by someone else, who had to sync it.
    File::open(path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
}
