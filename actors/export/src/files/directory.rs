//! Adds what is new to a directory of Parquet files, with a folder for each day of publishing.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::UInt32Array;
use arrow_select::take::take_record_batch;
use geminga_client::Client;

use super::checkpoint::Dataset;
use super::spill::{Day, Spill};
use super::writer::Writer;
use super::{Draft, Format};
use crate::feed::{Feed, Pace, Row, Walk};
use crate::format::Part;
use crate::plan::Planner;
use crate::rows::{Rows, readable_publish_time};
use crate::{Progress, Request, Summary};

const DAY_MS: i64 = 86_400_000;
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
    let mut feed = Feed::new(planner.scan, planner.prefixed, plan.clone(), Pace::Ahead)?;
    let rows = Rows::new(plan, Pace::Ahead.limits())?;
    let mut run = Run { path, dataset, rows, days: Vec::new(), first: None, spill: None, bytes: 0, summary };
    let written = async {
        // The schema is committed first, so that it is never behind a file's.
        run.commit()?;
        run.write_schema()?;
        while let Some(mut parcel) = super::next(&mut feed, &mut run.summary, progress).await? {
            while parcel.walk(|row| run.push(row))? == Walk::Pause {
                parcel.fetch_schema().await?;
            }
            run.dataset.advance(parcel);
            if run.bytes + run.rows.bytes() as u64 >= commit_bytes {
                run.commit()?;
            }
        }
        run.commit()
    };
    written.await.with_context(unusable)?;
    Ok(run.summary)
}

/// Each commit has one file for each of its days, in whatever order their rows come, and only one file is open.
struct Run<'a> {
    path: &'a Path,
    dataset: Dataset,
    rows: Rows,
    /// The day of each of those rows.
    days: Vec<Day>,
    /// The file of the commit's first day, which is usually its only one.
    first: Option<DayFile>,
    /// The rows of its other days.
    spill: Option<Spill>,
    /// Of rows since the last commit.
    bytes: u64,
    summary: Summary,
}

struct DayFile {
    day: Day,
    writer: Writer,
    part: Part,
}

impl Run<'_> {
    fn push(&mut self, row: &Row<'_>) -> Result<Walk> {
        while self.rows.push(row, &mut self.summary)? == Walk::Pause {
            self.write_batch()?;
        }
        self.days.push(
            row.record.as_ref().and_then(|record| Some(readable_publish_time(record.publish_time)? / DAY_MS)),
        );
        if self.rows.is_full() {
            self.write_batch()?;
        }
        Ok(Walk::On)
    }

    fn write_batch(&mut self) -> Result<()> {
        self.bytes += self.rows.bytes() as u64;
        let Some(batch) = self.rows.take()? else { return Ok(()) };
        let mut by_day = BTreeMap::<Day, Vec<u32>>::new();
        for (day, row) in self.days.drain(..).zip(0..) {
            by_day.entry(day).or_default().push(row);
        }
        for (day, rows) in by_day {
            let part = match rows.len() == batch.num_rows() {
                true => batch.clone(),
                false => take_record_batch(&batch, &UInt32Array::from(rows))?,
            };
            if self.first.is_none() {
                self.first = Some(self.open(day)?);
            }
            match (&mut self.first, &mut self.spill) {
                (Some(first), _) if first.day == day => first.writer.write(Some(part))?,
                (_, Some(spill)) => spill.push(day, &part)?,
                (_, none) => none.insert(Spill::new(self.path, self.rows.schema())?).push(day, &part)?,
            }
        }
        Ok(())
    }

    fn open(&mut self, day: Day) -> Result<DayFile> {
        let (file, part) = self.dataset.stage(date(day)?)?;
        Ok(DayFile { day, writer: Writer::new(file, Format::Parquet, self.rows.schema())?, part })
    }

    fn close(&mut self, DayFile { writer, part, .. }: DayFile) -> Result<Part> {
        let (file, bytes) = writer.finish()?;
        file.sync_all()?;
        self.summary.bytes += bytes;
        Ok(part)
    }

    fn commit(&mut self) -> Result<()> {
        self.write_batch()?;
        let mut parts = Vec::new();
        if let Some(first) = self.first.take() {
            parts.push(self.close(first)?);
        }
        if let Some(spill) = self.spill.take() {
            let (mut spilled, days) = spill.finish()?;
            for (day, numbers) in days {
                let mut file = self.open(day)?;
                for number in numbers {
                    file.writer.write(spilled.batch(number)?)?;
                }
                parts.push(self.close(file)?);
            }
        }
        self.summary.files.extend(self.dataset.commit(parts)?);
        self.bytes = 0;
        Ok(())
    }

    fn write_schema(&self) -> Result<()> {
        let (file, draft) = Draft::create(self.path.join(SCHEMA_FILE))?;
        let (file, _) = Writer::new(file, Format::Parquet, self.rows.schema())?.finish()?;
        Ok(draft.publish(&file)?)
    }
}

/// In UTC.
fn date(day: Day) -> Result<String> {
    let Some(day) = day else { return Ok(NO_DATE.into()) };
    Ok(jiff::civil::date(1970, 1, 1).checked_add(jiff::Span::new().try_days(day)?)?.to_string())
}
