//! Keeps a broker's exports within their share of its memory.
//!
//! Pages and joined messages have half of the share each. Parsing a large value takes many times its size, so
//! feeds take turns at that. Each asks for these three in that order, so they cannot wait for each other in a circle.

use std::sync::Arc;

use geminga_client::scan::{Page, Scan, Slice};
use geminga_protocol::Result;
use geminga_runtime::{Credit, MemoryPool};

use super::Limits;

const PAGE_BYTES: usize = 1 << 20;
/// Enough that a page of values usually makes one record batch, with the other columns.
const BATCH_BYTES: usize = PAGE_BYTES + PAGE_BYTES / 4;
/// A page, the record batch that is made of it, and that batch's encoding.
const COPIES: usize = 3;

pub(crate) struct Meter {
    pages: MemoryPool,
    joined: MemoryPool,
    turn: MemoryPool,
    value_bytes: u64,
    /// Each feed that waits for credit holds a clone.
    waiting: Arc<()>,
}

impl Meter {
    pub fn new(share: &MemoryPool) -> Self {
        Self {
            pages: share.part(2),
            joined: share.part(2),
            turn: MemoryPool::new(1),
            value_bytes: share.size() as u64,
            waiting: Arc::new(()),
        }
    }

    pub fn limits(&self) -> Limits {
        Limits {
            batch_bytes: BATCH_BYTES,
            value_bytes: self.value_bytes,
            parsed_bytes: 5 << 20,
            usual_bytes: 256 << 10,
        }
    }

    /// Whether credit that is held keeps anyone waiting.
    pub fn is_short(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    pub(super) async fn page(&self, scan: &Scan, slice: &Slice) -> Result<(Page, Credit)> {
        let mut bytes = PAGE_BYTES;
        loop {
            let credit = self.for_page(bytes).await;
            let page = scan.page(slice, PAGE_BYTES as u32).await?;
            if page.bytes <= 2 * bytes {
                return Ok((page, credit));
            }
            // It is one large batch, which must not be held while its credit is waited for.
            bytes = page.bytes;
        }
    }

    pub(super) async fn for_page(&self, bytes: usize) -> Credit {
        self.take(&self.pages, COPIES * bytes.max(PAGE_BYTES)).await
    }

    pub(super) async fn for_joined(&self, bytes: u64) -> Credit {
        self.take(&self.joined, 2 * bytes as usize).await
    }

    pub(super) async fn turn(&self) -> Credit {
        self.take(&self.turn, 1).await
    }

    async fn take(&self, half: &MemoryPool, bytes: usize) -> Credit {
        let _waiting = self.waiting.clone();
        half.take(bytes.min(half.size())).await
    }
}
