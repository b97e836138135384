//! The form in which an entry goes to a Pulsar consumer.
//!
//! | Entry | Goes as | With the id |
//! |---|---|---|
//! | a Pulsar body that is all for this consumer, and that every client takes | it is | of its first offset |
//! | one whose first message is for it, and not all others | it is, with a mask | the same |
//! | the one that the client sought into with a mask | it is, with a mask | the same |
//! | any other | messages that stand alone | of each one's offset |
//!
//! Masks are kept for those cases because some clients ignore them, and some never ack a masked batch. In the first,
//! the first message alone would have the id of the whole, and an ack that crosses a reconnection could mean either.

use std::ops::Range;
use std::sync::Arc;

use geminga_broker::{Dispatched, OffsetSet};
use geminga_entry::pulsar::{Parts, Singles};
use geminga_entry::{Entry, Format};
use geminga_protocol::{Offset, Region};
use geminga_runtime::Credit;

/// Whether an entry's messages always go one by one, whichever of them are wanted.
///
/// A Pulsar batch has one publish time, so no other format's can be one.
pub(super) fn is_split(entry: &Entry, key_shared: bool) -> bool {
    let envelope = &entry.envelope;
    let has_mixed_keys = || entry.key_slots().is_ok_and(|slots| slots.iter().any(|slot| *slot != slots[0]));
    envelope.format != Format::Pulsar
        || envelope.kept.is_some()
        || entry.is_dropped_by_pulsar_clients()
        || (key_shared && envelope.count > 1 && envelope.key_slot.is_none() && has_mixed_keys())
}

/// Whether the message at an offset, when it goes alone, goes as a batch of one.
pub(super) fn is_batch_of_one(entry: &Entry, offset: Offset, here: &Region) -> bool {
    match entry.pulsar_singles(here) {
        Ok(mut singles) => singles.take(offset).is_some_and(|single| single.is_batch),
        Err(_) => entry.envelope.format != Format::Pulsar,
    }
}

enum Form {
    Whole(Parts),
    Singles(Box<Singles>),
    /// It does not open, so each of its messages is this.
    StandIn(Parts),
}

/// What is left to send of one dispatched entry.
pub(super) struct Outgoing {
    entry: Arc<Entry>,
    pub redeliveries: u32,
    pub credit: Option<Arc<Credit>>,
    /// Descending.
    wanted: Vec<Range<Offset>>,
    /// Decided when its turn comes, so that only one entry is open at a time.
    form: Option<Form>,
}

/// What goes under one id.
pub(super) struct Piece {
    /// The offsets that its body has. The first is its id.
    pub span: Range<Offset>,
    /// Those that the client is to skip.
    pub withheld: OffsetSet,
    /// The frames that go before `body`, if the message had to be cut.
    pub earlier_chunks: Vec<Parts>,
    pub body: Parts,
}

impl Piece {
    pub fn messages(&self) -> u64 {
        self.span.end - self.span.start - self.withheld.len()
    }

    /// The mask, in which a 1 is a message to deliver. It is empty if all are.
    pub fn ack_set(&self) -> Vec<i64> {
        if self.withheld.is_empty() {
            return Vec::new();
        }
        let mut words = vec![0; (self.span.end - self.span.start).div_ceil(64) as usize];
        for (index, _) in self.span.clone().enumerate().filter(|(_, offset)| !self.withheld.contains(*offset))
        {
            words[index / 64] |= 1 << (index % 64);
        }
        words
    }
}

impl From<Dispatched> for Outgoing {
    fn from(Dispatched { entry, mut wanted, redeliveries, credit, .. }: Dispatched) -> Self {
        wanted.reverse();
        Self { entry, redeliveries, credit: Some(credit), wanted, form: None }
    }
}

impl Outgoing {
    pub fn is_done(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn next(&mut self, here: &Region, key_shared: bool, masked_batch: Option<Offset>) -> Option<Piece> {
        let (entry, first) = (&self.entry, self.wanted.last()?.start);
        let form = self.form.get_or_insert_with(|| {
            let starts_whole = [Some(first), masked_batch].contains(&Some(entry.envelope.offset))
                && !is_split(entry, key_shared);
            match starts_whole.then(|| entry.pulsar_body(here)).flatten() {
                Some(body) => Form::Whole(body),
                None => match entry.pulsar_singles(here) {
                    Ok(singles) => Form::Singles(Box::new(singles)),
                    Err(why) => entry
                        .pulsar_body(here)
                        .map_or_else(|| Form::StandIn(entry.pulsar_stand_in(&why)), Form::Whole),
                },
            }
        });
        let (earlier_chunks, body) = match form {
            Form::Whole(body) => {
                let (span, mut withheld) =
                    (entry.envelope.offset..entry.envelope.end(), OffsetSet::default());
                if self.wanted != [span.clone()] {
                    withheld = span.clone().into();
                    self.wanted.iter().for_each(|range| _ = withheld.remove_range(range.clone()));
                }
                self.wanted.clear();
                return Some(Piece {
                    span,
                    withheld,
                    earlier_chunks: Vec::new(),
                    body: std::mem::take(body),
                });
            }
            Form::Singles(singles) => {
                singles.take(first).map(|single| (single.earlier_chunks, single.body))?
            }
            Form::StandIn(body) => (Vec::new(), body.clone()),
        };
        self.wanted.last_mut()?.start += 1;
        self.wanted.pop_if(|range| range.is_empty());
        Some(Piece { span: first..first + 1, withheld: OffsetSet::default(), earlier_chunks, body })
    }
}
