//! Which calls a node answers, by what it knows of its directory and its metadata store.

use crate::StorageError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Serving,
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
            Self::Serving | Self::Recovering => Ok(()),
            Self::Withdrawn(why) => Err(StorageError::Unreachable(why.clone())),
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
