//! Which calls a node answers, by what it knows of its directory and its metadata store.

use crate::{Append, StorageError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Its store has been through this many recoveries.
    Serving(u32),
    /// `cluster recover` is reading what the nodes hold, so nothing may be added or deleted.
    Recovering,
    /// It gives out the entries that it has, and nothing else: it may be an old copy or a second one, or be
    /// called on the word of the wrong store. The text says why.
    Withdrawn(String),
}

impl Standing {
    /// Whether it may fence, and say what it holds and lacks.
    pub(crate) fn check_vouches(&self) -> Result<(), StorageError> {
        match self {
            Self::Serving(_) | Self::Recovering => Ok(()),
            Self::Withdrawn(why) => Err(StorageError::Unreachable(why.clone())),
        }
    }

    /// Whether it may store these entries.
    ///
    /// A recovery fences the ledgers that it finds. One that was made in the lost store and has no entry yet is
    /// nowhere to be found, so its writer is known by the count of recoveries that it has seen.
    pub(crate) fn check_append(&self, append: &Append) -> Result<(), StorageError> {
        match (self, append.recoveries) {
            (Self::Serving(recoveries), Some(seen)) if seen < *recoveries => {
                Err(StorageError::Fenced(append.ledger))
            }
            _ => self.check_writes(),
        }
    }

    /// Whether it may store and delete.
    pub(crate) fn check_writes(&self) -> Result<(), StorageError> {
        match self {
            Self::Recovering => {
                Err(StorageError::Unreachable(geminga_metadata::Refusal::Recovering.to_string()))
            }
            _ => self.check_vouches(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AppendClass, LedgerId};

    #[test]
    fn a_recovery_fences_every_earlier_writer_and_lets_copies_pass() {
        let ledger = LedgerId(7);
        let check = |recoveries| {
            let (class, traces) = (AppendClass::Data, Vec::new());
            let append =
                Append { ledger, first: 0, entries: Vec::new(), committed: None, class, recoveries, traces };
            Standing::Serving(2).check_append(&append)
        };
        assert_eq!(
            [Some(1), Some(2), Some(3), None].map(check),
            [Err(StorageError::Fenced(ledger)), Ok(()), Ok(()), Ok(())]
        );
    }
}
