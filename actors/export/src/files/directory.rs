//! Adds what is new to a directory of Parquet files, with a folder for each day of publishing.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use geminga_client::Client;

use super::checkpoint::Dataset;
use super::writer::{ROW_GROUP_BYTES, Writer};
use super::{Draft, Format};
use crate::feed::{Feed, Pace, Row, Walk};
use crate::format::Part;
use crate::plan::{Plan, Planner};
use crate::rows::Rows;
use crate::{Progress, Request, Summary};

/// Beyond this many days with an open file, the one that was used longest ago is closed.
const OPEN_DAYS_MAX: usize = 32;
const DAY_MS: u64 = 86_400_000;
/// How Hive spells a null.
const NO_DATE: &str = "__HIVE_DEFAULT_PARTITION__";
/// A Parquet file with the latest schema and no rows, for readers that take theirs from one file.
const SCHEMA_FILE: &str = "_common_metadata";

/// Writes the selected messages that the directory lacks, and commits after about each `commit_bytes` of rows.
pub async fn to_directory(
    client: &Client,
    request: &Request,
    path: &Path,
    commit_bytes: u64,
    progress: &Progress,
) -> Result<Summary> {
    ensure!(
        request.until.is_none() && request.end_offset.is_none() && !request.compacted,
        "an incremental export takes all that is new, so it has no end and cannot read the compacted view"
    );
    let unusable = || format!("cannot export to {}", path.display());
    let planner = Planner::open(client, request, Pace::Ahead).await?;
    // The ends are fixed under the lock, so that they are never behind another run's.
    let mut dataset = Dataset::open(path, request, planner.scan.topic_id()).with_context(unusable)?;
    let mut slices = planner.slices().await?;
    dataset.resume(&mut slices, request.start_offset.unwrap_or(0)).with_context(unusable)?;
    dataset.check_landmarks(&planner.scan, &slices).await.with_context(unusable)?;
    let plan = Arc::new(planner.plan(slices, dataset.checkpoint.data.clone(), progress).await?);
    dataset.checkpoint.data = plan.typing.as_ref().map(|typing| typing.shape.clone());

    let summary = super::begin(&plan, progress);
    let mut feed = Feed::new(planner.scan, plan.clone(), Pace::Ahead)?;
    let mut run = Run { dataset, plan, days: Vec::new(), closed: Vec::new(), bytes: 0, summary };
    let written = async {
        // The schema is committed first, so that it is never behind a file's.
        run.commit()?;
        run.write_schema(path)?;
        while let Some(mut parcel) = super::next(&mut feed, &mut run.summary, progress).await? {
            parcel.walk(|row| run.push(row))?;
            run.dataset.advance(parcel);
            if run.bytes >= commit_bytes {
                run.commit()?;
            }
        }
        run.commit()
    };
    written.await.with_context(unusable)?;
    Ok(run.summary)
}

struct Run {
    dataset: Dataset,
    plan: Arc<Plan>,
    /// The one that was used last comes last.
    days: Vec<Day>,
    closed: Vec<Part>,
    /// Of rows since the last commit.
    bytes: u64,
    summary: Summary,
}

struct Day {
    /// Since 1970, unless the message cannot be read.
    number: Option<u64>,
    rows: Rows,
    writer: Writer,
    part: Part,
}

impl Run {
    fn push(&mut self, row: &Row<'_>) -> Result<Walk> {
        let number = row.record.as_ref().map(|record| record.publish_time.0 / DAY_MS);
        if self.days.last().is_none_or(|day| day.number != number) {
            self.turn_to(number)?;
        }
        let last = self.days.len() - 1;
        loop {
            let rows = &mut self.days[last].rows;
            let (before, walk) = (rows.bytes(), rows.push(row, &mut self.summary)?);
            self.bytes += (rows.bytes() - before) as u64;
            if walk == Walk::Pause || rows.is_full() {
                self.write_batch(last)?;
            }
            if walk == Walk::On {
                return Ok(walk);
            }
        }
    }

    fn write_batch(&mut self, day: usize) -> Result<()> {
        let day = &mut self.days[day];
        day.writer.write(day.rows.take()?)?;
        // All days together hold no more than two of them might.
        if self.days.iter().map(|day| day.writer.memory_bytes()).sum::<usize>() > 2 * ROW_GROUP_BYTES
            && let Some(largest) = self.days.iter_mut().max_by_key(|day| day.writer.memory_bytes())
        {
            largest.writer.end_row_group()?;
        }
        Ok(())
    }

    fn turn_to(&mut self, number: Option<u64>) -> Result<()> {
        if let Some(at) = self.days.iter().position(|day| day.number == number) {
            self.days[at..].rotate_left(1);
            return Ok(());
        }
        if self.days.len() == OPEN_DAYS_MAX {
            let oldest = self.days.remove(0);
            self.close(oldest)?;
        }
        let (rows, (file, part)) = (self.new_rows()?, self.dataset.stage(date(number))?);
        self.days.push(Day {
            number,
            writer: Writer::new(file, Format::Parquet, rows.schema())?,
            rows,
            part,
        });
        Ok(())
    }

    fn close(&mut self, mut day: Day) -> Result<()> {
        day.writer.write(day.rows.take()?)?;
        let (file, bytes) = day.writer.finish()?;
        file.sync_all()?;
        self.summary.bytes += bytes;
        self.closed.push(day.part);
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        for day in std::mem::take(&mut self.days) {
            self.close(day)?;
        }
        self.summary.files.extend(self.dataset.commit(std::mem::take(&mut self.closed))?);
        self.bytes = 0;
        Ok(())
    }

    fn write_schema(&self, directory: &Path) -> Result<()> {
        let (file, draft) = Draft::create(directory.join(SCHEMA_FILE))?;
        let (file, _) = Writer::new(file, Format::Parquet, self.new_rows()?.schema())?.finish()?;
        Ok(draft.publish(&file)?)
    }

    fn new_rows(&self) -> Result<Rows> {
        Ok(Rows::new(self.plan.clone(), Pace::Ahead.limits())?)
    }
}

/// In UTC. A day past the year 9999 has none.
fn date(day: Option<u64>) -> String {
    let midnight =
        day.and_then(|day| jiff::Timestamp::from_millisecond((day * DAY_MS).try_into().ok()?).ok());
    midnight.map_or_else(
        || NO_DATE.into(),
        |midnight| jiff::tz::Offset::UTC.to_datetime(midnight).date().to_string(),
    )
}
