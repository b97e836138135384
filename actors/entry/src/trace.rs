//! Finds the `traceparent` headers in another protocol's batch.
//!
//! It searches for a header's encoded bytes, which costs far less than decoding each message. It does not see
//! through compression. A value that holds the same bytes is taken for a header, which can only misplace a span.

use std::sync::LazyLock;

use geminga_protocol::trace::{Parents, TraceContext};
use memchr::memmem::Finder;

use crate::{Entry, Format};

/// A property: field 1 of 11 bytes, and the start of field 2 of 55.
static PULSAR: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\x0a\x0btraceparent\x12\x37"));
/// A record's header: the same two lengths as zigzag varints.
static KAFKA: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\x16traceparent\x6e"));

impl Entry {
    /// The contexts that its messages carry. A native producer states them beside its batch instead.
    #[inline(never)]
    pub fn trace_parents(&self) -> Parents {
        if self.envelope.format == Format::Native {
            return Parents::default();
        }
        let finder: &Finder = if self.envelope.format == Format::Pulsar { &PULSAR } else { &KAFKA };
        let value = |at: usize| self.body.get(at + finder.needle().len()..)?.get(..TraceContext::TEXT_BYTES);
        // Most are not sampled, which the last digit shows, and one of those is enough.
        let may_matter = |(index, text): &(usize, &[u8])| *index == 0 || !text.ends_with(b"0");
        let values = finder.find_iter(&self.body).filter_map(value).enumerate().filter(may_matter);
        values.filter_map(|(_, text)| TraceContext::parse(text)).collect()
    }
}
