//! Counts those who are using something, however each one's use ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub(crate) struct Users(Arc<AtomicUsize>);

/// One use, which lasts until this is dropped.
pub(crate) struct Use(Arc<AtomicUsize>);

impl Users {
    pub fn enter(&self) -> Use {
        Use::begin(&self.0)
    }

    pub fn any(&self) -> bool {
        self.0.load(Ordering::Acquire) > 0
    }
}

impl Use {
    fn begin(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Ordering::AcqRel);
        Self(count.clone())
    }

    /// A second use of the same thing.
    pub fn another(&self) -> Self {
        Self::begin(&self.0)
    }
}

impl Drop for Use {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::AcqRel);
    }
}
