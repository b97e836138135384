//! The state of an export's directory, and the commit that adds files and offsets to it as one.
//!
//! Files are written and synced under `_staging`. Replacing `_checkpoint.json`, which names them, is the commit.
//! They are then moved into place. Whoever opens the directory next finishes those moves and deletes the rest.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use geminga_client::scan::{Scan, Slice};
use geminga_protocol::{Offset, TopicId};
use serde_json::{Map, Value, json};

use super::{Draft, parent, sync_directory};
use crate::Request;
use crate::data::Shape;
use crate::feed::{Parcel, first_of};
use crate::format::{CHECKPOINT_VERSION, Checkpoint, Mark, Part};

const CHECKPOINT: &str = "_checkpoint.json";
const LOCK: &str = "_lock";
const STAGING: &str = "_staging";
const ELSEWHERE: &str = "export to another directory";

/// A directory that this process has to itself.
pub(super) struct Dataset {
    path: PathBuf,
    pub checkpoint: Checkpoint,
    _lock: File,
}

impl Dataset {
    /// Creates the directory, or checks that it is this export's and repairs what a killed run left.
    pub fn open(path: &Path, request: &Request, topic_id: TopicId) -> Result<Self> {
        fs::create_dir_all(path)?;
        sync_directory(parent(path))?;
        let names = || {
            fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        };
        let found: io::Result<Vec<String>> = names();
        let is_foreign =
            |name: &String| !name.starts_with('.') && ![LOCK, STAGING, "lost+found"].contains(&&**name);
        ensure!(
            !found?.iter().any(is_foreign) || path.join(CHECKPOINT).exists(),
            "it holds files and no {CHECKPOINT}, so messages might be written twice: {ELSEWHERE}"
        );
        let lock = File::options().create(true).append(true).open(path.join(LOCK))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another export is writing to it: run this when that has ended")
            }
            locked => locked?,
        }
        let options = options(request)?;
        let checkpoint = match fs::read(path.join(CHECKPOINT)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let (marks, data, files, pending) = Default::default();
                Checkpoint {
                    version: CHECKPOINT_VERSION,
                    options: options.clone(),
                    topic_id,
                    marks,
                    data,
                    files,
                    pending,
                }
            }
            stored => Checkpoint::parse(&stored?)?,
        };
        let dataset = Self { path: path.into(), checkpoint, _lock: lock };
        dataset.move_pending()?;
        dataset.clear_staging()?;
        for name in names()?.iter().filter(|name| name.starts_with(Draft::PREFIX)) {
            fs::remove_file(path.join(name))?;
        }
        dataset.checkpoint.check(&options, topic_id)?;
        Ok(dataset)
    }

    /// Starts each slice where the last run ended, and not before `floor`. A new partition starts where its slice does.
    pub fn resume(&mut self, slices: &mut [Slice], floor: Offset) -> Result<()> {
        for Slice { partition, origin, offsets, .. } in slices {
            let new = || Mark { origin: origin.clone(), next_offset: offsets.start, landmark: None };
            let mark = self.checkpoint.marks.entry(*partition).or_insert_with(new);
            ensure!(
                mark.origin == *origin && mark.next_offset <= offsets.end,
                "it has partition {partition} up to offset {} of {}, and this region has {} offsets of {origin}: \
                 connect to the region that it was exported from, or if that was rebuilt or restored, {ELSEWHERE}",
                mark.next_offset,
                mark.origin,
                offsets.end
            );
            offsets.start = mark.next_offset.max(floor).min(offsets.end);
        }
        Ok(())
    }

    /// Checks that the last run's messages are still where they were. A region that is restored from a backup gives
    /// their offsets to other messages, which this run would pass over.
    pub async fn check_landmarks(&self, scan: &Scan, slices: &[Slice]) -> Result<()> {
        for slice in slices {
            let mark = self.checkpoint.marks.get(&slice.partition);
            let Some((offset, id)) = mark.and_then(|mark| mark.landmark.as_ref()) else { continue };
            let mut one = slice.clone();
            one.offsets = *offset..offset + 1;
            let page = scan.page(&one, 1).await?;
            let found = page.deliveries.first().and_then(|delivery| first_of(slice.partition, delivery));
            if let Some((_, found)) = found.filter(|(_, found)| found != id) {
                bail!(
                    "offset {offset} was message {id} and is now {found}, so the region has been restored from a \
                     backup: {ELSEWHERE}"
                );
            }
        }
        Ok(())
    }

    /// Notes that all of a partition up to the end of a parcel is in the files of the next commit.
    pub fn advance(&mut self, parcel: Parcel) {
        if let Some(mark) = self.checkpoint.marks.get_mut(&parcel.partition) {
            mark.next_offset = parcel.offsets.end;
            mark.landmark = parcel.landmark.or(mark.landmark.take());
        }
    }

    /// Makes a file in staging.
    pub fn stage(&mut self, date: String) -> io::Result<(File, Part)> {
        let part = Part { number: self.checkpoint.files, date };
        self.checkpoint.files += 1;
        fs::create_dir_all(self.path.join(STAGING))?;
        Ok((File::create_new(self.staged(&part))?, part))
    }

    /// Commits files that are synced, and returns where they are now.
    pub fn commit(&mut self, parts: Vec<Part>) -> io::Result<Vec<PathBuf>> {
        if !parts.is_empty() {
            sync_directory(&self.path.join(STAGING))?;
            sync_directory(&self.path)?;
        }
        self.checkpoint.pending = parts;
        let (mut file, draft) = Draft::create(self.path.join(CHECKPOINT))?;
        file.write_all(&serde_json::to_vec_pretty(&self.checkpoint)?)?;
        draft.publish(&file)?;
        self.move_pending()?;
        Ok(self.checkpoint.pending.iter().map(|part| self.placed(part)).collect())
    }

    fn move_pending(&self) -> io::Result<()> {
        for part in &self.checkpoint.pending {
            let (staged, placed) = (self.staged(part), self.placed(part));
            if staged.try_exists()? {
                fs::create_dir_all(parent(&placed))?;
                sync_directory(&self.path)?;
                fs::rename(staged, &placed)?;
            }
            // A run that was killed may have moved it and not synced that.
            if parent(&placed).try_exists()? {
                sync_directory(parent(&placed))?;
            }
        }
        Ok(())
    }

    /// Only when all that is committed has been moved.
    fn clear_staging(&self) -> io::Result<()> {
        match fs::remove_dir_all(self.path.join(STAGING)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// With no extension, so that no pattern for Parquet files finds it.
    fn staged(&self, part: &Part) -> PathBuf {
        self.path.join(STAGING).join(part.number.to_string())
    }

    fn placed(&self, Part { number, date }: &Part) -> PathBuf {
        self.path.join(format!("date={date}/part-{number:010}.parquet"))
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        // After a commit that failed, only the stored checkpoint can tell whether its files count.
        if self
            .checkpoint
            .pending
            .iter()
            .all(|part| self.staged(part).try_exists().is_ok_and(|exists| !exists))
        {
            drop(self.clear_staging());
        }
    }
}

impl Checkpoint {
    fn parse(stored: &[u8]) -> Result<Self> {
        let damaged = || format!("its {CHECKPOINT} is damaged: restore that, or {ELSEWHERE}");
        let json: Value = serde_json::from_slice(stored).with_context(damaged)?;
        let version = json["version"].as_u64().with_context(damaged)?;
        ensure!(
            version == CHECKPOINT_VERSION,
            "its {CHECKPOINT} has version {version}, and this build reads {CHECKPOINT_VERSION}"
        );
        let checkpoint: Self = serde_json::from_value(json).with_context(damaged)?;
        // A type is bound only by files that have it.
        let data = checkpoint.data.filter(|_| checkpoint.files > 0).map(Shape::settled);
        Ok(Self { data, ..checkpoint })
    }

    fn check(&self, options: &Map<String, Value>, topic_id: TopicId) -> Result<()> {
        for (name, now) in options {
            let before = self.options.get(name).unwrap_or(&Value::Null);
            let show = |value: &Value| if value.is_null() { "unset".into() } else { value.to_string() };
            ensure!(
                before == now,
                "it was exported with {name} {}, and now that is {}: keep the options, or {ELSEWHERE}",
                show(before),
                show(now)
            );
        }
        ensure!(
            self.topic_id == topic_id,
            "it holds another topic of this name, which was deleted or is another region's: {ELSEWHERE}"
        );
        Ok(())
    }
}

/// What decides which rows and columns there are. A given schema may grow.
fn options(request: &Request) -> Result<Map<String, Value>> {
    let Request { topic, partitions, start_offset, since, origins, columns, parse, schema, .. } = request;
    let schema = schema.as_ref().map(|_| "given");
    Ok(serde_json::from_value(json!({
        "topic": topic, "partitions": partitions, "start_offset": start_offset, "since": since, "origins": origins,
        "columns": columns, "parse": parse, "schema": schema,
    }))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(path: &Path) -> Dataset {
        Dataset::open(path, &Request::new("t".parse().unwrap()), TopicId(1)).unwrap()
    }

    #[test]
    fn a_run_that_was_killed_between_its_commit_and_its_moves_is_finished_by_the_next() {
        let directory = tempfile::tempdir().unwrap();
        let mut dataset = open(directory.path());
        let parts = ["2026-03-01", "2026-03-02"].map(|date| dataset.stage(date.into()).unwrap().1);
        let placed = dataset.commit(parts.to_vec()).unwrap();
        let uncommitted = dataset.stage("2026-03-03".into()).unwrap().1;
        fs::rename(&placed[1], dataset.staged(&parts[1])).unwrap();
        let uncommitted = [dataset.staged(&uncommitted), dataset.placed(&uncommitted)];
        drop(dataset);
        assert!(uncommitted[0].exists());

        let _dataset = open(directory.path());
        assert!(placed.iter().all(|path| path.exists()));
        assert!(!uncommitted.iter().any(|path| path.exists()));
    }
}
