//! Finding out whether a transaction applied, when its reply does not come.
//!
//! Every transaction also overwrites a *receipt*, a key that nothing else is using, on the condition that the
//! receipt has not changed. When in doubt, the committer races it with a second write that voids the receipt
//! on the same condition. Exactly one of the two can ever apply, and the receipt says which, whatever has
//! happened to the caller's keys since.
//!
//! Receipts are reused, so there are about as many as commits at one time. They are under a lease that nobody
//! renews, which clears them away and also stops a transaction that arrives later still.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_runtime::Backoff;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::handle::{CALL_TIME_MAX, bounded};
use crate::{Condition, Error, LeaseId, MetadataStore, Op, Outcome, Result, Revision, Transaction};

/// Under `geminga/` like every other key, so that a role in etcd needs only that one prefix.
const RECEIPT_PREFIX: &str = "geminga/receipts/";
const RECEIPT_TTL: Duration = Duration::from_secs(3600);
/// A lease serves new commits for this long, which leaves the rest of its time for settling them.
const RECEIPT_USE: Duration = Duration::from_secs(1800);
const APPLIED: Bytes = Bytes::from_static(b"1 \"applied\"");
const VOID: Bytes = Bytes::from_static(b"1 \"void\"");

/// How far one transaction has got.
#[derive(Debug, Default)]
pub(crate) enum Progress {
    /// It has not applied, and nothing that was sent can still apply.
    #[default]
    Unapplied,
    /// It was sent with this receipt. The text is the latest reason for not knowing more.
    InDoubt(Receipt, String),
    /// Its receipt expired while it was in doubt.
    Untraceable,
    Applied(Revision),
}

impl Progress {
    /// What to tell a caller who cannot wait any longer.
    pub(crate) fn give_up(&self) -> Error {
        match self {
            Self::InDoubt(_, reason) => Error::Unknown(reason.clone()),
            Self::Untraceable => Error::Unknown("its receipt has expired".into()),
            Self::Unapplied => Error::Unavailable("no answer".into()),
            Self::Applied(_) => Error::Unknown("no answer".into()),
        }
    }

    pub(crate) fn is_untraceable(&self) -> bool {
        matches!(self, Self::Untraceable)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    lease: LeaseId,
    number: u64,
    revision: Option<Revision>,
}

impl Receipt {
    fn key(&self) -> String {
        format!("{RECEIPT_PREFIX}{:016x}/{}", self.lease.0, self.number)
    }

    fn stamp(&self, mut transaction: Transaction, mark: Bytes) -> Transaction {
        transaction.conditions.push(Condition { key: self.key(), expect: self.revision.into() });
        transaction.ops.insert(self.key(), Op::Put(mark, Some(self.lease)));
        transaction
    }
}

/// The receipts under one lease.
struct Book {
    lease: LeaseId,
    opened: Instant,
    issued: u64,
    free: Vec<Receipt>,
}

pub(crate) struct Committer {
    pub(crate) store: Arc<dyn MetadataStore>,
    book: Mutex<Option<Book>>,
    /// Held while a lease is being granted, so that a burst of commits asks for one.
    opening: tokio::sync::Mutex<()>,
}

impl Committer {
    pub(crate) fn new(store: Arc<dyn MetadataStore>) -> Self {
        Self { store, book: Mutex::default(), opening: Default::default() }
    }

    /// Runs until the outcome is known. `progress` is right at every await, so the caller may drop this.
    pub(crate) async fn commit(&self, transaction: &Transaction, progress: &mut Progress) -> Result<Outcome> {
        let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
        loop {
            match *progress {
                Progress::Applied(revision) => return Ok(Outcome::Committed(revision)),
                Progress::Untraceable => return Err(progress.give_up()),
                Progress::InDoubt(receipt, _) => match self.settle(receipt).await {
                    Ok(settled) => *progress = settled,
                    Err(Error::Unavailable(reason) | Error::Unknown(reason)) => {
                        *progress = Progress::InDoubt(receipt, reason);
                        backoff.wait().await;
                    }
                    Err(error) => return Err(Error::Unknown(error.to_string())),
                },
                Progress::Unapplied => {
                    if let Some(outcome) = self.send(transaction, progress).await? {
                        return Ok(outcome);
                    }
                    backoff.wait().await;
                }
            }
        }
    }

    /// Sends the transaction once. `None` means that `progress` says what comes next.
    async fn send(&self, transaction: &Transaction, progress: &mut Progress) -> Result<Option<Outcome>> {
        let receipt = self.take_receipt().await?;
        let stamped = receipt.stamp(transaction.clone(), APPLIED);
        *progress = Progress::InDoubt(receipt, "no answer".into());
        let answer = match timeout(CALL_TIME_MAX, self.store.transact(&stamped)).await {
            Err(_) => return Ok(None),
            Ok(Err(Error::Unknown(reason))) => {
                *progress = Progress::InDoubt(receipt, reason);
                return Ok(None);
            }
            // etcd applies a write that finds the quota used up as it is applied, and only then answers with the
            // error. The answer shows that the write is no longer on its way, so the receipt is final.
            Ok(Err(Error::Refused(reason))) => match bounded(self.store.get(&receipt.key())).await {
                Ok(Some(stored)) if Some(stored.revision) != receipt.revision => {
                    Ok(Outcome::Committed(stored.revision))
                }
                Ok(_) | Err(Error::Refused(_)) => Err(Error::Refused(reason)),
                Err(_) => {
                    *progress = Progress::InDoubt(receipt, reason);
                    return Ok(None);
                }
            },
            Ok(answer) => answer,
        };
        *progress = Progress::Unapplied;
        // A refusal is the caller's only if the receipt was not its cause.
        let receipt_is_good = match answer {
            Ok(Outcome::Committed(revision)) => {
                *progress = Progress::Applied(revision);
                self.return_receipt(receipt, Some(revision));
                return answer.map(Some);
            }
            Ok(Outcome::Conflict) if receipt.revision.is_some() => {
                bounded(self.store.get(&receipt.key())).await?.map(|stored| stored.revision)
                    == receipt.revision
            }
            Err(Error::LeaseExpired) => match bounded(self.store.keep_alive(receipt.lease)).await {
                Err(Error::LeaseExpired) => false,
                alive => alive.map(|()| true)?,
            },
            _ => true,
        };
        if !receipt_is_good {
            self.close_book(receipt.lease);
            return Ok(None);
        }
        self.return_receipt(receipt, receipt.revision);
        answer.map(Some)
    }

    async fn settle(&self, receipt: Receipt) -> Result<Progress> {
        let void = receipt.stamp(Transaction::default(), VOID);
        let stored = match bounded(self.store.transact(&void)).await {
            Ok(Outcome::Committed(revision)) => {
                self.return_receipt(receipt, Some(revision));
                return Ok(Progress::Unapplied);
            }
            Ok(Outcome::Conflict) => bounded(self.store.get(&receipt.key())).await?,
            Err(Error::LeaseExpired) => None,
            // A store that refuses writes, as a full etcd does, can still show a receipt that has changed.
            Err(error) => {
                let stored = bounded(self.store.get(&receipt.key())).await?;
                Some(stored.filter(|stored| Some(stored.revision) != receipt.revision).ok_or(error)?)
            }
        };
        let Some(stored) = stored else {
            self.close_book(receipt.lease);
            return Ok(Progress::Untraceable);
        };
        self.return_receipt(receipt, Some(stored.revision));
        Ok(if stored.value == APPLIED { Progress::Applied(stored.revision) } else { Progress::Unapplied })
    }

    async fn take_receipt(&self) -> Result<Receipt> {
        if let Some(receipt) = self.receipt_from_book() {
            return Ok(receipt);
        }
        let _opening = self.opening.lock().await;
        if let Some(receipt) = self.receipt_from_book() {
            return Ok(receipt);
        }
        let opened = Instant::now();
        let lease = bounded(self.store.grant(RECEIPT_TTL)).await?;
        *self.book.lock() = Some(Book { lease, opened, issued: 0, free: Vec::new() });
        Ok(Receipt { lease, number: 0, revision: None })
    }

    fn receipt_from_book(&self) -> Option<Receipt> {
        let mut book = self.book.lock();
        let book = book.as_mut().filter(|book| book.opened.elapsed() < RECEIPT_USE)?;
        Some(book.free.pop().unwrap_or_else(|| {
            book.issued += 1;
            Receipt { lease: book.lease, number: book.issued, revision: None }
        }))
    }

    fn return_receipt(&self, receipt: Receipt, revision: Option<Revision>) {
        if let Some(book) = self.book.lock().as_mut().filter(|book| book.lease == receipt.lease) {
            book.free.push(Receipt { revision, ..receipt });
        }
    }

    fn close_book(&self, lease: LeaseId) {
        self.book.lock().take_if(|book| book.lease == lease);
    }
}
