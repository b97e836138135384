//! Growing buffers that become Arrow arrays with no further copy, and that can take back a row.

use std::sync::Arc;

use arrow_array::types::ArrowPrimitiveType;
use arrow_array::{ArrayRef, BinaryArray, PrimitiveArray, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};

pub(crate) type Built = Result<ArrayRef, ArrowError>;

/// The most that is reserved on the strength of the batch before.
const RESERVE_BYTES_MAX: usize = 4 << 20;

/// Where each row's items end. The limits on a batch and on a row keep them within an `i32`.
pub(crate) struct Ends(Vec<i32>);

impl Default for Ends {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Ends {
    #[inline]
    pub fn push(&mut self, end: usize) {
        self.0.push(i32::try_from(end).expect("a batch holds less than 2 GiB"));
    }

    /// Keeps `rows`, and returns how many items they have.
    pub fn truncate(&mut self, rows: usize) -> usize {
        self.0.truncate(rows + 1);
        self.last()
    }

    /// How many items all rows have.
    pub fn last(&self) -> usize {
        self.0.last().map_or(0, |end| *end as usize)
    }

    pub fn take(&mut self) -> OffsetBuffer<i32> {
        OffsetBuffer::new(std::mem::take(self).0.into())
    }
}

/// Strings of bytes.
#[derive(Default)]
pub(crate) struct Blobs {
    bytes: Vec<u8>,
    ends: Ends,
    /// What the last batch held, so that this one is not copied as it grows.
    expected_bytes: usize,
}

impl Blobs {
    #[inline]
    pub fn push(&mut self, blob: &[u8]) {
        self.extend(blob);
        self.ends.push(self.bytes.len());
    }

    /// Adds to the front of what is pushed next.
    #[inline]
    pub fn extend(&mut self, part: &[u8]) {
        if self.bytes.capacity() == 0 {
            self.bytes.reserve_exact(self.expected_bytes.max(part.len()));
        }
        self.bytes.extend_from_slice(part);
    }

    pub fn truncate(&mut self, rows: usize) {
        self.bytes.truncate(self.ends.truncate(rows));
    }

    pub fn take_binary(&mut self, nulls: Option<NullBuffer>) -> Built {
        Ok(Arc::new(BinaryArray::try_new(self.ends.take(), self.take_bytes().into(), nulls)?))
    }

    pub fn take_text(&mut self, nulls: Option<NullBuffer>) -> Built {
        Ok(Arc::new(StringArray::try_new(self.ends.take(), self.take_bytes().into(), nulls)?))
    }

    fn take_bytes(&mut self) -> Vec<u8> {
        self.expected_bytes = (self.bytes.len() + self.bytes.len() / 8).min(RESERVE_BYTES_MAX);
        std::mem::take(&mut self.bytes)
    }
}

/// Takes numbers as an array of `data_type`, which is `T`'s apart from its zone or scale.
pub(crate) fn take_numbers<T: ArrowPrimitiveType>(
    numbers: &mut Vec<T::Native>,
    data_type: DataType,
    nulls: Option<NullBuffer>,
) -> Built {
    Ok(Arc::new(
        PrimitiveArray::<T>::try_new(std::mem::take(numbers).into(), nulls)?.with_data_type(data_type),
    ))
}
