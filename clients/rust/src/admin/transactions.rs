//! A namespace's transactions, as an operator sees them.

use geminga_protocol::rpc::context;

use super::catalog::call;
use super::{Admin, TransactionId, TransactionInfo};
use crate::cluster::Repeat;
use crate::{NamespaceName, Result};

/// Transactions.
impl Admin {
    /// Lists those of a namespace that have not ended in this region, oldest first.
    pub async fn list_transactions(&self, namespace: &str) -> Result<Vec<TransactionInfo>> {
        let (namespace, mut listed) = (namespace.parse::<NamespaceName>()?, Vec::<TransactionInfo>::new());
        loop {
            let after = listed.last().map(|last| last.id);
            let page = self.read(call!(list_transactions(namespace, after))).await?.0;
            if page.is_empty() {
                listed.sort_by_key(|transaction| transaction.began);
                return Ok(listed);
            }
            listed.extend(page);
        }
    }

    /// Aborts an open transaction in all its partitions, and fences its producer.
    pub async fn abort_transaction(&self, namespace: &str, id: TransactionId) -> Result<()> {
        let namespace = namespace.parse::<NamespaceName>()?;
        self.write(Repeat::Safe, call!(abort_transaction(namespace, id))).await
    }
}
