//! Joins chunks into whole values, within caps on how many are unfinished and how large they are.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::batch::{Batch, PackedValue};
use geminga_protocol::limits::{CHUNKS_MAX, MESSAGE_BYTES_MAX};
use geminga_protocol::messaging::Chunk;
use tokio::time::Instant;

use crate::{Error, ErrorCode, Offset, Result};

/// What to keep of unfinished messages. One alone is kept whatever its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caps {
    pub messages: usize,
    pub bytes: u64,
    /// The largest value that is joined. A larger one comes out as an error.
    pub value_bytes: u64,
    /// How long a message may wait for its next chunk.
    pub expiry: Duration,
}

impl Default for Caps {
    fn default() -> Self {
        Self {
            messages: 100,
            bytes: 512 << 20,
            value_bytes: MESSAGE_BYTES_MAX,
            expiry: Duration::from_secs(3600),
        }
    }
}

/// What one chunk led to.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Held,
    /// It does not continue what is held.
    Ignored,
    Whole(Joined),
}

/// A message whose chunks have all come.
#[derive(Debug, PartialEq)]
pub(crate) struct Joined {
    /// Its value, or why its chunks do not make one.
    pub value: Result<Bytes>,
    /// The offset of each chunk.
    pub offsets: Vec<Offset>,
}

/// An unfinished message that was let go: where it came from, and the offset of one of its chunks.
pub(crate) type Abandoned<K> = (K, Offset);

/// Unfinished messages from any number of partitions, each known by a `K`.
pub(crate) struct Assembler<K> {
    caps: Caps,
    /// Oldest first.
    partial: VecDeque<Partial<K>>,
}

struct Partial<K> {
    from: K,
    /// The chunk that must come next.
    next: Chunk,
    value: Result<Value>,
    /// Never empty.
    offsets: Vec<Offset>,
    touched: Instant,
}

#[derive(Default)]
struct Value {
    bytes: Vec<u8>,
    packed: Option<PackedValue>,
}

impl<K: PartialEq> Assembler<K> {
    pub fn new(caps: Caps) -> Self {
        Self { caps, partial: VecDeque::new() }
    }

    /// Takes a chunk. Call [`Self::overflow`] afterwards.
    pub fn push(&mut self, from: K, chunk: Chunk, offset: Offset, batch: &Bytes, now: Instant) -> Step {
        if chunk.index >= chunk.count.min(CHUNKS_MAX) {
            return Step::Ignored;
        }
        let held = |partial: &Partial<K>| partial.from == from && partial.next.message == chunk.message;
        let at = match self.partial.iter().position(held) {
            Some(at) if self.partial[at].next == chunk => at,
            stale if chunk.index == 0 => {
                stale.and_then(|at| self.partial.remove(at));
                self.partial.push_back(Partial {
                    from,
                    next: chunk,
                    value: Ok(Value::default()),
                    offsets: Vec::new(),
                    touched: now,
                });
                self.partial.len() - 1
            }
            _ => return Step::Ignored,
        };
        let partial = &mut self.partial[at];
        partial.offsets.push(offset);
        (partial.next.index, partial.touched) = (chunk.index.saturating_add(1), now);
        if let Ok(value) = &mut partial.value
            && let Err(error) = append(value, &chunk, batch, self.caps.value_bytes)
        {
            partial.value = Err(error);
        }
        match chunk.is_last().then(|| self.partial.remove(at)).flatten() {
            Some(Partial { value, offsets, .. }) => {
                Step::Whole(Joined { value: value.map(|value| value.bytes.into()), offsets })
            }
            None => Step::Held,
        }
    }

    /// Lets go of the oldest message if the caps are passed.
    pub fn overflow(&mut self) -> Option<Abandoned<K>> {
        let bytes = self.partial.iter().fold(0, |sum, partial| partial.next.total_bytes.saturating_add(sum));
        let over =
            self.partial.len() > 1 && (self.partial.len() > self.caps.messages || bytes > self.caps.bytes);
        self.partial.pop_front_if(|_| over).map(|partial| (partial.from, partial.offsets[0]))
    }

    /// When the first of the messages from `from` expires.
    pub fn expiry(&self, from: &K) -> Option<Instant> {
        let touched =
            self.partial.iter().filter(|partial| partial.from == *from).map(|partial| partial.touched);
        touched.min()?.checked_add(self.caps.expiry)
    }

    /// Lets go of a message that has waited too long for its next chunk.
    pub fn expire(&mut self, now: Instant) -> Option<Abandoned<K>> {
        let at = self.partial.iter().position(|partial| now - partial.touched >= self.caps.expiry)?;
        self.partial.remove(at).map(|partial| (partial.from, partial.offsets[0]))
    }

    /// Forgets what came from `from`, which will send it all again.
    pub fn forget(&mut self, from: &K) {
        self.partial.retain(|partial| partial.from != *from);
    }
}

fn append(
    Value { bytes: value, packed }: &mut Value,
    chunk: &Chunk,
    batch: &Bytes,
    bytes_max: u64,
) -> Result<()> {
    let batch = Batch::open(batch)?;
    let piece = batch.records().next().and_then(|record| record.value).unwrap_or_default();
    let size = (value.len() + piece.len()) as u64;
    if chunk.total_bytes > MESSAGE_BYTES_MAX
        || size > chunk.total_bytes
        || (chunk.is_last() && size < chunk.total_bytes)
    {
        return Err(Error::invalid("its chunks do not add up to the size that they state"));
    }
    let largest = chunk.total_bytes.max(packed.map_or(0, |packed| packed.bytes.into()));
    if largest > bytes_max {
        let message = format!("it has {largest} bytes, over the limit of {bytes_max}");
        return Err(Error::new(ErrorCode::TOO_LARGE, message));
    }
    value.reserve_exact(chunk.total_bytes as usize - value.len());
    value.extend_from_slice(piece);
    if !chunk.is_last() && chunk.index == 0 {
        *packed = batch.records().next().as_ref().and_then(PackedValue::of);
    } else if let Some(packed) = packed.filter(|_| chunk.is_last()) {
        *value = packed.unpack(value)?;
    }
    Ok(())
}
