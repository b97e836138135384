//! Stored messages as Arrow: files, Parquet and Flight.
