//! What an idle partition stores of its subscriptions' backlogs.

use geminga_metadata::Record;
use geminga_protocol::{SubscriptionName, Timestamp, TopicName};
use serde::{Deserialize, Serialize};

/// What a subscription has not acked in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// Its name, or `None` for the sum of the smallest in an idle partition that has very many.
    pub subscription: Option<SubscriptionName>,
    /// How many messages and chunks.
    pub messages: u64,
    /// When the oldest of them was stored.
    pub oldest: Option<Timestamp>,
}

/// One partition's backlogs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlogs {
    /// Its topic.
    pub topic: TopicName,
    /// The broker that has it loaded, or last had.
    pub broker: String,
    /// One for each subscription. Once it is idle, those with no backlog are left out.
    pub subscriptions: Vec<Backlog>,
}

impl Record for Backlogs {
    const KIND: &'static str = "backlog";
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn it_keeps_its_text() {
        pinned::<Backlogs>(
            r#"1 {"topic":"a/b/c","broker":"b:1","subscriptions":[{"subscription":"s","messages":1,"oldest":2}]}"#,
        );
    }
}
