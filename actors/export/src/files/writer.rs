//! Writes record batches in one of the file formats.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::Column;

/// A row group is held in memory until it ends.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// The start of a message of an Arrow stream, and a length that nothing follows.
const TORN_MESSAGE: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 8, 0, 0, 0];

/// A file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Arrow's IPC file, also known as Feather.
    Arrow,
    /// Arrow's IPC stream, which can be read from a pipe.
    ArrowStream,
    /// Parquet, compressed with Zstandard.
    Parquet,
}

pub(super) struct Writer {
    encoder: Encoder,
    is_finished: bool,
}

enum Encoder {
    Arrow(FileWriter<Counted>),
    ArrowStream(StreamWriter<Counted>),
    Parquet(ArrowWriter<Counted>),
}

impl Writer {
    pub fn new(file: File, format: Format, schema: &SchemaRef) -> io::Result<Self> {
        let sink = Counted { file: BufWriter::with_capacity(64 << 10, file), bytes: 0 };
        let encoder = match format {
            Format::Arrow => Encoder::Arrow(FileWriter::try_new(sink, schema).map_err(from_arrow)?),
            Format::ArrowStream => {
                Encoder::ArrowStream(StreamWriter::try_new(sink, schema).map_err(from_arrow)?)
            }
            Format::Parquet => Encoder::Parquet(
                ArrowWriter::try_new(sink, schema.clone(), Some(properties())).map_err(from_parquet)?,
            ),
        };
        Ok(Self { encoder, is_finished: false })
    }

    pub fn write(&mut self, batch: Option<RecordBatch>) -> io::Result<()> {
        let Some(batch) = batch else { return Ok(()) };
        match &mut self.encoder {
            Encoder::Arrow(writer) => writer.write(&batch).map_err(from_arrow),
            Encoder::ArrowStream(writer) => writer.write(&batch).map_err(from_arrow),
            Encoder::Parquet(writer) => writer.write(&batch).map_err(from_parquet),
        }
    }

    /// Ends the file, and returns it with its size.
    pub fn finish(mut self) -> io::Result<(File, u64)> {
        self.is_finished = true;
        let sink = match &mut self.encoder {
            Encoder::Arrow(writer) => writer.finish().map_err(from_arrow).map(|()| writer.get_mut()),
            Encoder::ArrowStream(writer) => writer.finish().map_err(from_arrow).map(|()| writer.get_mut()),
            Encoder::Parquet(writer) => writer.finish().map_err(from_parquet).map(|_| writer.inner_mut()),
        }?;
        sink.flush()?;
        Ok((sink.file.get_ref().try_clone()?, sink.bytes))
    }
}

/// A stream that only stops between two batches reads as complete, so one that failed is torn.
impl Drop for Writer {
    fn drop(&mut self) {
        if let (Encoder::ArrowStream(writer), false) = (&mut self.encoder, self.is_finished) {
            drop(writer.get_mut().write_all(&TORN_MESSAGE));
        }
    }
}

fn properties() -> WriterProperties {
    let builder = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_column_statistics_enabled(Column::Value.name().into(), EnabledStatistics::None);
    let unique = [Column::Offset, Column::Id, Column::Value];
    unique
        .iter()
        .fold(builder, |builder, column| builder.set_column_dictionary_enabled(column.name().into(), false))
        .build()
}

pub(super) fn from_arrow(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}

fn from_parquet(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

struct Counted {
    file: BufWriter<File>,
    bytes: u64,
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
