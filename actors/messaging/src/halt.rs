//! Keeps a Kafka producer's batches in order after one of them was refused.
//!
//! A partition takes a producer's first batch at any sequence, so it could not tell if the second overtook it. Say that
//! a client sends the sequences 0, 1 and 2 without waiting, and 0 is refused. If 1 were stored, 0 would be out of
//! sequence for ever. So 1 and 2 are held back, and the client is let in again once it has gone back to 0.
//!
//! What is held back is refused too. So if the client got 0 to 9 stored by another broker and returns with 10, 11 and 12,
//! it is let in once it has gone back to 10. Letting 12 in would tell it of a gap, at which librdkafka numbers all three anew,
//! and so repeats any that the other broker had stored.

use geminga_entry::KafkaSequence;

/// The last batch that was refused or held back.
#[derive(Debug)]
pub struct Halt(Option<KafkaSequence>);

impl Halt {
    /// A batch has no sequence unless its producer is idempotent.
    pub fn at(batch: Option<KafkaSequence>) -> Self {
        Self(batch)
    }

    /// Whether a batch was sent before its producer went back.
    pub fn holds_back(&mut self, batch: Option<KafkaSequence>) -> bool {
        let follows = batch.zip(self.0).is_some_and(|(batch, refused)| batch.follows(refused));
        if follows {
            self.0 = batch;
        }
        follows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(sequence: u32) -> Option<KafkaSequence> {
        Some(KafkaSequence { producer: 7, epoch: 0, sequence })
    }

    #[test]
    fn batches_are_held_back_until_their_producer_goes_back() {
        let mut halt = Halt::at(batch(10));
        assert!(!halt.holds_back(batch(10)) && !halt.holds_back(None));
        assert!((11..15).all(|sequence| halt.holds_back(batch(sequence))));
        assert!(!halt.holds_back(batch(10)));
        assert!(!Halt::at(None).holds_back(batch(11)));
    }

    #[test]
    fn a_producer_that_returns_from_another_broker_is_let_in_at_its_oldest_batch() {
        let mut halt = Halt::at(batch(10));
        assert!((300..305).all(|sequence| halt.holds_back(batch(sequence))));
        assert!(!halt.holds_back(batch(300)));
    }
}
