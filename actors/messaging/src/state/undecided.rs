//! The acks that a subscription has taken in transactions, and that wait for those to end.

use std::collections::BTreeMap;

use geminga_log::OffsetSet;
use geminga_protocol::transaction::TransactionId;

/// No offset is in two transactions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UndecidedAcks {
    by_transaction: BTreeMap<TransactionId, OffsetSet>,
    all: OffsetSet,
}

impl UndecidedAcks {
    pub fn all(&self) -> &OffsetSet {
        &self.all
    }

    pub fn by_transaction(&self) -> &BTreeMap<TransactionId, OffsetSet> {
        &self.by_transaction
    }

    pub(super) fn add(&mut self, transaction: TransactionId, offsets: &OffsetSet) {
        *self.by_transaction.entry(transaction).or_default() |= offsets;
        self.all |= offsets;
    }

    pub(super) fn remove(&mut self, transaction: TransactionId) {
        if let Some(offsets) = self.by_transaction.remove(&transaction) {
            self.all -= &offsets;
        }
    }
}
