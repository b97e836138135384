//! A partition's segments, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use geminga_protocol::Offset;

use crate::Segment;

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
