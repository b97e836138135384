//! A partition's segments, in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use geminga_ledger::LedgerId;
use geminga_protocol::Offset;

use crate::{Segment, SegmentKind};

/// Oldest first. Each segment starts where the one before it ends, unless what lay between was lost.
///
/// Every commit changes the newest segment and no other. So that one is kept apart, and copies share the rest.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    older: Arc<VecDeque<Segment>>,
    newest: Option<Segment>,
}

impl Chain {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Segment> + Clone {
        self.older.iter().chain(&self.newest)
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Segment> {
        Arc::make_mut(&mut self.older).iter_mut().chain(&mut self.newest)
    }

    pub fn front(&self) -> Option<&Segment> {
        self.iter().next()
    }

    pub fn back(&self) -> Option<&Segment> {
        self.newest.as_ref()
    }

    pub(crate) fn back_mut(&mut self) -> Option<&mut Segment> {
        self.newest.as_mut()
    }

    pub(crate) fn first_ending_after(&self, offset: Offset) -> Option<&Segment> {
        let place = self.older.partition_point(|segment| segment.end <= offset);
        self.older.get(place).or(self.newest.as_ref().filter(|newest| newest.end > offset))
    }

    pub fn push_back(&mut self, segment: Segment) {
        if let Some(before) = self.newest.replace(segment) {
            Arc::make_mut(&mut self.older).push_back(before);
        }
    }

    /// Puts a segment in the place of those that it covers.
    pub fn replace(&mut self, segment: Segment) {
        let before = self.iter().take_while(|old| old.start < segment.start);
        let after = self.iter().skip_while(|old| old.start < segment.end);
        *self = before.chain([&segment]).chain(after).cloned().collect();
    }

    pub fn pop_front(&mut self) -> Option<Segment> {
        Arc::make_mut(&mut self.older).pop_front().or_else(|| self.newest.take())
    }
}

impl FromIterator<Segment> for Chain {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        let mut older = VecDeque::from_iter(segments);
        let newest = older.pop_back();
        Self { older: Arc::new(older), newest }
    }
}

/// A ledger with its summary, if it is sealed.
pub type DataLedger = (LedgerId, Option<Segment>);

/// Puts a partition's ledgers in the order of their offsets, given in the order in which they were made. It also
/// returns those that a rewritten one has replaced, and that an owner had no time to delete.
pub fn arrange(made: Vec<DataLedger>) -> (Vec<DataLedger>, Vec<LedgerId>) {
    let mut chain: Vec<DataLedger> = Vec::new();
    let mut replaced = Vec::new();
    for (ledger, summary) in made {
        let Some(new) = summary.as_ref().filter(|summary| summary.kind != SegmentKind::Appended) else {
            chain.push((ledger, summary));
            continue;
        };
        let starts_in = |(_, old): &DataLedger, offsets: Range<Offset>| {
            old.as_ref().is_some_and(|old| offsets.contains(&old.start))
        };
        let place = chain.iter().rposition(|old| starts_in(old, 0..new.start)).map_or(0, |before| before + 1);
        replaced
            .extend(chain.extract_if(place.., |old| starts_in(old, new.start..new.end)).map(|(old, _)| old));
        chain.insert(place, (ledger, summary));
    }
    (chain, replaced)
}
