//! Sets rows aside on disk by their day, so that each day's file can be written in one go.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;
use arrow_schema::Schema;

use super::writer::from_arrow;

/// Days since 1970, unless a row has no publish time.
pub(super) type Day = Option<i64>;

/// An Arrow file with no name, which is gone when this is, or the process.
pub(super) struct Spill {
    writer: FileWriter<BufWriter<File>>,
    /// The numbers of each day's batches.
    days: BTreeMap<Day, Vec<usize>>,
    batches: usize,
}

/// The same file, once it is complete.
pub(super) struct Spilled(FileReader<File>);

impl Spill {
    pub fn new(directory: &Path, schema: &Schema) -> io::Result<Self> {
        let writer =
            FileWriter::try_new_buffered(tempfile::tempfile_in(directory)?, schema).map_err(from_arrow)?;
        Ok(Self { writer, days: BTreeMap::new(), batches: 0 })
    }

    pub fn push(&mut self, day: Day, batch: &RecordBatch) -> io::Result<()> {
        self.days.entry(day).or_default().push(self.batches);
        self.batches += 1;
        self.writer.write(batch).map_err(from_arrow)
    }

    /// The file, and the numbers of each day's batches in the order in which they came.
    pub fn finish(self) -> io::Result<(Spilled, BTreeMap<Day, Vec<usize>>)> {
        let file = self.writer.into_inner().map_err(from_arrow)?.into_inner()?;
        Ok((Spilled(FileReader::try_new(file, None).map_err(from_arrow)?), self.days))
    }
}

impl Spilled {
    pub fn batch(&mut self, number: usize) -> io::Result<Option<RecordBatch>> {
        self.0.set_index(number).and_then(|()| self.0.next().transpose()).map_err(from_arrow)
    }
}
