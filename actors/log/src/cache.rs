//! The broker's one tail cache: the newest entries of all its partitions, oldest evicted first.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use geminga_entry::Entry;
use geminga_protocol::Offset;
use parking_lot::Mutex;

/// The cache itself.
#[derive(Clone)]
pub struct Cache(Arc<Mutex<Tails>>);

struct Tails {
    /// Each is a run of consecutive entries that ends at its partition's end.
    tails: BTreeMap<u64, VecDeque<Arc<Entry>>>,
    /// The tail and the size of each entry, oldest first.
    ages: VecDeque<(u64, usize)>,
    bytes: usize,
    bytes_max: usize,
    next_id: u64,
}

impl Cache {
    pub fn new(bytes_max: usize) -> Self {
        let tails = Tails { tails: BTreeMap::new(), ages: VecDeque::new(), bytes: 0, bytes_max, next_id: 0 };
        Self(Arc::new(Mutex::new(tails)))
    }

    /// A place for one loaded partition.
    pub fn tail(&self) -> Tail {
        let mut cache = self.0.lock();
        cache.next_id += 1;
        Tail { cache: self.clone(), id: cache.next_id }
    }
}

/// One partition's part of the cache, which is freed when this is dropped.
pub struct Tail {
    cache: Cache,
    id: u64,
}

impl Tail {
    pub fn push(&self, entries: impl IntoIterator<Item = Arc<Entry>>) {
        // Entries are freed after the lock is released.
        let mut evicted = Vec::new();
        let cache = &mut *self.cache.0.lock();
        let tail = cache.tails.entry(self.id).or_default();
        for entry in entries {
            cache.bytes += entry.memory_bytes();
            cache.ages.push_back((self.id, entry.memory_bytes()));
            tail.push_back(entry);
        }
        while cache.bytes > cache.bytes_max
            && let Some((id, bytes)) = cache.ages.pop_front()
        {
            cache.bytes -= bytes;
            if let Some(tail) = cache.tails.get_mut(&id) {
                evicted.push(tail.pop_front());
                if tail.len() < tail.capacity() / 4 {
                    tail.shrink_to(tail.capacity() / 2);
                }
            }
        }
    }

    /// The offset of the oldest cached entry.
    pub fn start(&self) -> Option<Offset> {
        Some(self.cache.0.lock().tails.get(&self.id)?.front()?.envelope.offset)
    }

    /// The entries from the one that holds the first of `offsets`, until they pass `bytes_max`. Empty if it is not cached.
    pub fn read(&self, offsets: Range<Offset>, bytes_max: usize) -> Vec<Arc<Entry>> {
        let from = offsets.start;
        let cache = self.cache.0.lock();
        let holds =
            |tail: &&VecDeque<Arc<Entry>>| tail.front().is_some_and(|first| first.envelope.offset <= from);
        let Some(tail) = cache.tails.get(&self.id).filter(holds) else { return Vec::new() };
        let first = tail.partition_point(|entry| entry.envelope.end() <= from);
        let mut fits = crate::reader::within(bytes_max);
        let wanted = tail.range(first..).take_while(|entry| entry.envelope.offset < offsets.end);
        wanted.take_while(|entry| fits(entry.memory_bytes())).cloned().collect()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        // Its share of `bytes` is given back as its `ages` come up.
        let _tail = self.cache.0.lock().tails.remove(&self.id);
    }
}
