//! Keeps a Kafka producer's batches in order after one of them was refused.
//!
//! A partition takes a producer's first batch at any sequence, so it could not tell if the second overtook it. Say that
//! a client sends the sequences 0, 1 and 2 without waiting, and 0 is refused. If 1 were stored, 0 would be out of
//! sequence for ever. So 1 and 2 are held back, and the client is let in again once it has gone back to 0.

use geminga_entry::KafkaSequence;

/// How many batches an idempotent producer can have sent behind one that was refused.
const FOLLOWERS_MAX: u8 = 4;

/// The first batch that was refused.
#[derive(Debug)]
pub struct Halt {
    batch: Option<KafkaSequence>,
    followers: u8,
}

impl Halt {
    /// A batch has no sequence unless its producer is idempotent.
    pub fn at(batch: Option<KafkaSequence>) -> Self {
        Self { batch, followers: 0 }
    }

    /// Whether a batch was sent before its producer heard of the refusal.
    pub fn holds_back(&mut self, batch: Option<KafkaSequence>) -> bool {
        let follows = batch.zip(self.batch).is_some_and(|(batch, refused)| batch.follows(refused));
        self.followers = self.followers.saturating_add(follows.into());
        follows && self.followers <= FOLLOWERS_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(sequence: u32) -> Option<KafkaSequence> {
        Some(KafkaSequence { producer: 7, epoch: 0, sequence })
    }

    #[test]
    fn only_the_batches_that_were_in_flight_behind_a_refused_one_are_held_back() {
        let mut halt = Halt::at(batch(10));
        assert!(!halt.holds_back(batch(10)) && !halt.holds_back(None));
        assert!((11..15).all(|sequence| halt.holds_back(batch(sequence))));
        assert!(!halt.holds_back(batch(15)), "the client has given the refused batch up");
        assert!(!Halt::at(None).holds_back(batch(11)));
    }
}
