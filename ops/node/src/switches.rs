//! How `geminga dev stop` and `geminga dev start` reach the running `dev`: by two empty files in a region's directory.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use geminga_protocol::Region;
use tokio::time::{sleep, timeout};

use crate::NodeError;

/// The command makes and removes the first, and `dev` the second.
const WANTED_OFF: &str = "stop";
const OFF: &str = "stopped";
pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(100);
const WAIT: Duration = Duration::from_secs(60);

/// The switch of one of `dev`'s regions.
pub struct RegionSwitch(PathBuf);

impl RegionSwitch {
    /// That of a region under `dev`'s data directory.
    pub fn of(directory: &Path, region: &Region) -> Self {
        Self(directory.join("regions").join(region.as_str()))
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.0
    }

    pub(crate) fn is_wanted_on(&self) -> bool {
        !self.0.join(WANTED_OFF).exists()
    }

    /// Says what `dev` has done.
    pub(crate) fn report(&self, is_on: bool) -> Result<(), NodeError> {
        self.mark(OFF, !is_on)
    }

    /// Each run of `dev` begins with every region on.
    pub(crate) fn reset(&self) -> Result<(), NodeError> {
        self.mark(WANTED_OFF, false).and_then(|()| self.report(true))
    }

    fn mark(&self, name: &str, is_there: bool) -> Result<(), NodeError> {
        let path = self.0.join(name);
        let marked = if is_there { File::create(&path).map(drop) } else { fs::remove_file(&path) };
        match marked {
            Err(error) if is_there || error.kind() != io::ErrorKind::NotFound => {
                Err(NodeError::new(format!("cannot change {}: {error}", path.display())))
            }
            _ => Ok(()),
        }
    }

    /// Has the running `dev` stop the region or start it, and waits until it has.
    pub async fn turn(&self, on: bool) -> Result<(), NodeError> {
        // `dev` holds the directory's lock for as long as it runs.
        let is_held = || File::open(&self.0).is_ok_and(|directory| directory.try_lock_shared().is_err());
        let absent = || {
            NodeError::new(format!(
                "no `geminga dev` runs a region in {}: check the region's name, and give the same --data-dir",
                self.0.display()
            ))
        };
        if !is_held() {
            return Err(absent());
        }
        self.mark(WANTED_OFF, !on)?;
        let done = async {
            while self.0.join(OFF).exists() == on {
                if !is_held() {
                    return Err(absent());
                }
                sleep(LOOK_EVERY).await;
            }
            Ok(())
        };
        timeout(WAIT, done)
            .await
            .map_err(|_| NodeError::new(format!("`geminga dev` has not done so in {WAIT:?}: see its log")))?
    }
}
