//! What each id that a consumer was sent stands for. It spares acks a read of the log.
//!
//! A part of a batch can come again while the consumer still holds the rest, as when a transaction that has acked that part
//! aborts. Say it holds 0 to 9 under id 0. If 3 comes again it has id 3, which stands for 3 alone, and id 0 keeps its span.
//! If 0 comes again it has id 0 once more, with a mask that withholds 1 to 9, and an ack of id 0 may be of either delivery.

use std::ops::Range;

use geminga_broker::OffsetSet;
use geminga_protocol::{Error, ErrorCode, Offset, Result};

use super::outgoing::Piece;

/// How far back ids are remembered for a consumer that does not ack.
const SENT_OFFSETS: u64 = 1 << 22;

#[derive(Default)]
pub(super) struct Sent {
    ids: OffsetSet,
    /// The offsets that went under the id of an earlier one.
    followers: OffsetSet,
    /// What the latest delivery of each batch has masked.
    withheld: OffsetSet,
    /// The offsets that the client was given, and has neither acked nor asked for again.
    in_hand: OffsetSet,
    end: Offset,
}

impl Sent {
    pub fn note(&mut self, piece: &Piece) {
        if piece.span.start < self.end {
            self.forget_id(piece.span.clone());
        } else if piece.span.end / SENT_OFFSETS > self.end / SENT_OFFSETS {
            self.forget_below(piece.span.start.saturating_sub(SENT_OFFSETS));
        }
        self.end = self.end.max(piece.span.end);
        self.ids.insert(piece.span.start);
        self.followers.insert_range(piece.span.start + 1..piece.span.end);
        self.withheld |= &piece.withheld;
        let mut given = OffsetSet::from(piece.span.clone());
        given -= &piece.withheld;
        self.in_hand |= &given;
    }

    /// The offsets of the body that went under an id.
    pub fn span(&self, id: Offset) -> Option<Range<Offset>> {
        let end = || if self.followers.contains(id) { id + 1 } else { self.followers.first_absent(id + 1) };
        self.ids.contains(id).then(|| id..end())
    }

    /// The offsets of a span that an `ack_set` says are done, apart from those that were masked.
    pub fn acked(&self, span: Range<Offset>, ack_set: &[i64]) -> OffsetSet {
        let mut acked = marked(span.clone(), ack_set);
        acked -= &self.masked(span);
        acked
    }

    /// The same for an ack that must leave nothing out, since the rest of its transaction would commit without that.
    ///
    /// Some clients mark only the messages that they ack, and some the masked ones too.
    pub fn acked_exactly(&self, span: Range<Offset>, ack_set: &[i64]) -> Result<OffsetSet> {
        let (marked, masked) = (marked(span.clone(), ack_set), self.masked(span));
        let mut unmasked = marked.clone();
        unmasked -= &masked;
        let repeats_the_mask = (&marked & &masked).len() == masked.len() && !unmasked.is_empty();
        if marked.is_empty() {
            Err(Error::invalid("the ack names no message of its batch"))
        } else if !repeats_the_mask {
            Ok(marked)
        } else if (&masked & &self.in_hand).is_empty() {
            Ok(unmasked)
        } else {
            let message = "the batch has come twice, and the ack does not say which of its messages it is of";
            Err(Error::new(ErrorCode::CONFLICT, message))
        }
    }

    /// A message that goes alone has no mask.
    fn masked(&self, span: Range<Offset>) -> OffsetSet {
        if self.withheld.is_empty() || span.end - span.start == 1 {
            return OffsetSet::default();
        }
        self.withheld.ranges_in(span).collect()
    }

    /// Takes in that the client has acked some offsets, or has asked for them again.
    pub fn give_back(&mut self, offsets: &OffsetSet) {
        self.in_hand -= offsets;
    }

    /// Takes in that it has dropped all that it had.
    pub fn give_all_back(&mut self) {
        self.in_hand = OffsetSet::default();
    }

    /// Forgets the id that stands for a span.
    pub fn forget_id(&mut self, span: Range<Offset>) {
        if self.followers.contains(span.start) {
            self.ids.remove(span.start);
            return;
        }
        for set in [&mut self.ids, &mut self.followers, &mut self.withheld] {
            set.remove_range(span.clone());
        }
    }

    pub fn forget_below(&mut self, end: Offset) {
        for set in [&mut self.ids, &mut self.followers, &mut self.withheld, &mut self.in_hand] {
            set.remove_range(0..end);
        }
    }
}

/// The offsets of a span that have a 0 in an `ack_set`, or all if it is empty.
fn marked(span: Range<Offset>, ack_set: &[i64]) -> OffsetSet {
    if ack_set.is_empty() {
        return span.into();
    }
    let is_done = |index: usize| ack_set.get(index / 64).is_none_or(|word| word >> (index % 64) & 1 == 0);
    span.enumerate().filter(|(index, _)| is_done(*index)).map(|(_, offset)| offset..offset + 1).collect()
}

#[cfg(test)]
mod tests {
    use geminga_entry::pulsar::Parts;

    use super::*;

    fn piece(span: Range<Offset>, withheld: Range<Offset>) -> Piece {
        Piece { span, withheld: withheld.into(), earlier_chunks: Vec::new(), body: Parts::default() }
    }

    fn sent(pieces: &[Piece]) -> Sent {
        let mut sent = Sent::default();
        pieces.iter().for_each(|piece| sent.note(piece));
        sent
    }

    #[test]
    fn a_one_in_a_mask_is_a_message_still_to_deliver() {
        assert_eq!(piece(100..170, 101..165).ack_set(), [1, 0b11_1110]);
        assert!(piece(100..170, 0..0).ack_set().is_empty());
        assert_eq!(Sent::default().acked(100..170, &[1, 0b11_1110]), (101..165).into());
        assert_eq!(Sent::default().acked(100..170, &[-1]), (164..170).into());
    }

    #[test]
    fn an_ack_covers_only_what_went_under_its_id() {
        let sent = sent(&[piece(0..3, 0..0), piece(3..8, 5..7), piece(8..9, 0..0)]);
        assert_eq!([0, 1, 3, 8].map(|id| sent.span(id)), [Some(0..3), None, Some(3..8), Some(8..9)]);
        assert_eq!(sent.acked(3..8, &[]), [3..5, 7..8].into_iter().collect());
    }

    #[test]
    fn a_message_that_comes_again_alone_takes_none_of_its_batch_with_it() {
        let mut sent = sent(&[piece(0..10, 0..0), piece(3..4, 0..0)]);
        assert_eq!([0, 3].map(|id| sent.span(id)), [Some(0..10), Some(3..4)]);
        sent.forget_id(3..4);
        assert_eq!(sent.span(0), Some(0..10));
    }

    #[test]
    fn in_a_transaction_an_ack_of_a_batch_that_has_come_twice_is_exact_or_refused() {
        let mut sent = sent(&[piece(0..4, 0..0), piece(0..4, 1..4)]);
        let exactly = |sent: &Sent, word| sent.acked_exactly(0..4, &[word]).map_err(|error| error.code());
        assert_eq!([0b1011, 0b1100].map(|word| exactly(&sent, word)), [Ok((2..3).into()), Ok((0..2).into())]);
        assert_eq!(
            [0, 0b1111].map(|word| exactly(&sent, word)),
            [Err(ErrorCode::CONFLICT), Err(ErrorCode::INVALID)]
        );
        sent.give_back(&(1..4).into());
        assert_eq!(exactly(&sent, 0), Ok((0..1).into()));
    }
}
