//! Exports to one file, or to a directory that grows.
//!
//! Both write with blocking calls, and are meant for a thread that does nothing else. Dropping either future
//! removes what it had not finished.

mod checkpoint;
mod directory;
mod spill;
mod writer;

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};
use geminga_client::Client;
use tempfile::TempPath;

pub use self::directory::to_directory;
pub use self::writer::Format;
use self::writer::Writer;
use crate::feed::{Feed, Pace, Parcel, Walk};
use crate::plan::{Plan, Planner};
use crate::rows::Rows;
use crate::{Progress, Range, Request, Summary};

/// Where one file goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// To stdout.
    Stdout,
    /// To a file that appears when it is complete. A pipe or a device is written as it is.
    Path(PathBuf),
}

/// Writes the selected messages as one file. `None` means that the reader of a pipe left before the end.
pub async fn to_file(
    client: &Client,
    request: &Request,
    output: &Output,
    format: Format,
    progress: &Progress,
) -> Result<Option<Summary>> {
    let planner = Planner::open(client, request, Pace::Ahead).await?;
    let slices = planner.slices().await?;
    let unwritable = || match output {
        Output::Stdout => "cannot write to stdout".into(),
        Output::Path(path) => format!("cannot write {}", path.display()),
    };
    // Before the pass that infers types, which may take long.
    let (file, draft) = open(output).with_context(unwritable)?;
    let plan = Arc::new(planner.plan(slices, None, progress).await?);
    let (mut summary, mut rows) = (begin(&plan, progress), Rows::new(plan.clone(), Pace::Ahead.limits())?);
    let mut feed = Feed::new(planner.scan, planner.prefixed, plan, Pace::Ahead)?;

    let written = async {
        let mut writer = Writer::new(file, format, rows.schema())?;
        while let Some(mut parcel) = next(&mut feed, &mut summary, progress).await? {
            while parcel.walk(|row| rows.push(row, &mut summary))? == Walk::Pause {
                if !parcel.fetch_schema().await? {
                    writer.write(rows.take()?)?;
                }
            }
            drop(parcel);
            if rows.is_full() {
                writer.write(rows.take()?)?;
            }
        }
        writer.write(rows.take()?)?;
        let file;
        (file, summary.bytes) = writer.finish()?;
        if let Some(draft) = draft {
            summary.files.push(draft.path.clone());
            draft.publish(&file)?;
        }
        anyhow::Ok(())
    };
    let Err(error) = written.await else { return Ok(Some(summary)) };
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::BrokenPipe) => Ok(None),
        Some(_) => Err(error.context(unwritable())),
        None => Err(error),
    }
}

/// Starts the pass that writes, and its summary.
fn begin(plan: &Plan, progress: &Progress) -> Summary {
    progress.begin(false, plan.offsets());
    let ranges = plan.slices.iter().map(|slice| Range {
        partition: slice.partition,
        start_offset: slice.offsets.start,
        end_offset: slice.offsets.end,
    });
    let json_fields = plan.typing.iter().flat_map(|typing| typing.shape.json_fields("data")).collect();
    Summary { partitions: ranges.collect(), json_fields, ..Summary::default() }
}

/// The next parcel, accounted for.
async fn next(feed: &mut Feed, summary: &mut Summary, progress: &Progress) -> Result<Option<Parcel>> {
    // The feed may always have a page ready, and the caller must get to see a signal.
    tokio::task::yield_now().await;
    let Some(parcel) = feed.next().await? else { return Ok(None) };
    summary.expired.add(parcel.expired.end - parcel.expired.start, || parcel.describe_expired());
    // The ranges ascend by partition, and a compaction can move their ends on.
    if let Ok(at) = summary.partitions.binary_search_by_key(&parcel.partition, |range| range.partition) {
        let end = &mut summary.partitions[at].end_offset;
        progress.total.fetch_add(parcel.offsets.end.saturating_sub(*end), Relaxed);
        *end = parcel.offsets.end.max(*end);
    }
    progress.done.fetch_add(parcel.offsets.end - parcel.offsets.start, Relaxed);
    Ok(Some(parcel))
}

fn open(output: &Output) -> Result<(File, Option<Draft>)> {
    let Output::Path(path) = output else {
        // Not through `Stdout`, which would search every value for the end of a line.
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
    };
    let path = match path.metadata() {
        Ok(found) if found.is_dir() => bail!("it is a directory: name a file, or pass --incremental"),
        Ok(found) if !found.is_file() => return Ok((File::options().write(true).open(path)?, None)),
        Ok(_) if path.is_symlink() => path.canonicalize()?,
        _ => path.clone(),
    };
    let (file, draft) = Draft::create(path)?;
    Ok((file, Some(draft)))
}

/// A hidden file beside `path`, which takes its place when it is published and is removed otherwise.
struct Draft {
    temporary: TempPath,
    path: PathBuf,
}

impl Draft {
    const PREFIX: &str = ".geminga-export-";

    fn create(path: PathBuf) -> io::Result<(File, Self)> {
        // What replaces a private file stays private.
        let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut builder = tempfile::Builder::new();
        let (file, temporary) =
            builder.prefix(Self::PREFIX).permissions(permissions).tempfile_in(parent(&path))?.into_parts();
        Ok((file, Self { temporary, path }))
    }

    fn publish(self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        self.temporary.persist(&self.path)?;
        sync_directory(parent(&self.path))
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
