//! What brokers store for operators to see.

use geminga_metadata::Record;
use geminga_protocol::admin::ProblemInfo;
use serde::{Deserialize, Serialize};

/// A node's present problems.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Published {
    pub problems: Vec<ProblemInfo>,
}

impl Record for Published {
    const KIND: &'static str = "node's problems";
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn records_keep_their_text() {
        pinned::<Published>(
            r#"1 {"problems":[{"node":"b:1","kind":"k","severity":"not-ready","subject":"s","message":"m"}]}"#,
        );
    }
}
