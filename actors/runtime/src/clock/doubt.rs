//! What a node tells its operator about clocks.

use std::fmt;

/// Why a node is not sure of the time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It has yet to read the time that its region last stored.
    Unchecked,
    /// It started so long after the time that its region last stored, and no other clock has vouched for that.
    Away(Skew),
    /// Its wall clock is so far from the time that it has kept, and no other clock has settled it.
    Stepped(Skew),
    /// This other node's clock is so far from its own, and neither has more support.
    Disputed(String, Skew),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchecked => write!(f, "the wall clock has not been checked yet"),
            Self::Away(skew) => write!(
                f,
                "the wall clock reads {skew} the last time that the region stored, and no other machine has \
                 confirmed it"
            ),
            Self::Stepped(skew) => {
                write!(f, "the wall clock reads {skew} the time that this node has kept, and goes on keeping")
            }
            Self::Disputed(witness, skew) => write!(
                f,
                "the clock of {witness} reads {skew} this node's, and no majority says which is right"
            ),
        }
    }
}

/// How many milliseconds one clock is ahead of another. It prints as "3 hours ahead of" or "40 seconds behind".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Skew(pub i64);

impl fmt::Display for Skew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size_ms = self.0.unsigned_abs();
        let units = [("days", 86_400_000), ("hours", 3_600_000), ("minutes", 60_000)];
        let (unit, unit_ms) =
            units.into_iter().find(|(_, ms)| size_ms >= 2 * ms).unwrap_or(("seconds", 1000));
        let side = if self.0 < 0 { "behind" } else { "ahead of" };
        write!(f, "{} {unit} {side}", (size_ms + unit_ms / 2) / unit_ms)
    }
}
