//! A message's place in a trace, as W3C Trace Context defines it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A span that later work continues from. Its text is the value of a `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(not(feature = "exhaustive"), non_exhaustive)]
pub struct TraceContext {
    /// The trace.
    pub trace_id: [u8; 16],
    /// The span.
    pub span_id: [u8; 8],
    /// Whether the trace is being recorded.
    pub sampled: bool,
}

impl TraceContext {
    /// The header that carries it in a message.
    pub const HEADER: &str = "traceparent";

    /// The length of its text.
    #[doc(hidden)]
    pub const TEXT_BYTES: usize = 55;

    /// The context of a span, from its ids as OpenTelemetry has them.
    pub fn new(trace_id: [u8; 16], span_id: [u8; 8], sampled: bool) -> Self {
        Self { trace_id, span_id, sampled }
    }

    /// Reads a header's value. One that is malformed counts as absent.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (text, more) = text.split_at_checked(Self::TEXT_BYTES)?;
        let ([version], [flags]) = (hex(&text[..2])?, hex(&text[53..])?);
        // A later version may add fields.
        let ends = more.is_empty() || (version > 0 && more[0] == b'-');
        let (trace_id, span_id) = (hex(&text[3..35])?, hex(&text[36..52])?);
        let is_whole = ends && version != 0xff && [text[2], text[35], text[52]] == *b"---";
        let context = Self { trace_id, span_id, sampled: flags & 1 == 1 };
        (is_whole && trace_id != [0; 16] && span_id != [0; 8]).then_some(context)
    }
}

fn hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let digit = |digit: u8| match digit {
        b'0'..=b'9' => Some(digit - b'0'),
        b'a'..=b'f' => Some(digit - b'a' + 10),
        _ => None,
    };
    let mut bytes = [0; N];
    for (byte, pair) in bytes.iter_mut().zip(text.chunks_exact(2)) {
        *byte = digit(pair[0])? << 4 | digit(pair[1])?;
    }
    Some(bytes)
}

impl FromStr for TraceContext {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let form = "00-, 32 hex digits, -, 16 hex digits, and -01 if sampled or else -00";
        Self::parse(text.as_bytes()).ok_or_else(|| Error::invalid(format!("a traceparent is {form}")))
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (trace, span) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        write!(f, "00-{trace:032x}-{span:016x}-{:02x}", u8::from(self.sampled))
    }
}

/// The contexts of a batch's messages. The broker's work on the batch is a child of the first, and is linked
/// to the others. One that is not sampled is kept only while none is, to say that the batch is not to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parents(Vec<TraceContext>);

impl Parents {
    /// The most that a batch has.
    pub const MAX: usize = 32;

    /// Takes in the next message's context.
    pub fn add(&mut self, context: TraceContext) {
        match self.0.first() {
            Some(first) if !first.sampled => self.0[0] = context,
            Some(_) if !context.sampled => {}
            _ if self.0.len() >= Self::MAX || self.0.contains(&context) => {}
            _ => self.0.push(context),
        }
    }

    /// The parent, and then the links.
    pub fn iter(&self) -> impl Iterator<Item = TraceContext> {
        self.0.iter().copied().take(Self::MAX)
    }
}

impl FromIterator<TraceContext> for Parents {
    fn from_iter<I: IntoIterator<Item = TraceContext>>(contexts: I) -> Self {
        let mut parents = Self::default();
        contexts.into_iter().for_each(|context| parents.add(context));
        parents
    }
}
