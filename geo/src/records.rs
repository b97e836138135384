//! What a region keeps about its links, in its own store, so that they work while the global one is away.
//!
//! | Key under `geo/` | Record |
//! |---|---|
//! | `life`, `starts`, `loads/<start>` | the region's own [`geminga_broker::Lineage`] |
//! | `links/<region>` | [`LinkRecord`] |
//! | `gaps/<topic id>/<region>/<partition>` | what that region, which may be this one, has missed |
//! | `witnessed/<region>` | the latest load that was seen there |

use geminga_metadata::{Metadata, Outcome, Record, View, retry_conflicts};
use geminga_protocol::{Region, Result};
use serde::{Deserialize, Serialize};

const LINKS: &str = "links/";

/// This region's side of its link to another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LinkRecord {
    /// The other region's incarnation when it was last heard from.
    #[serde(rename = "life")]
    pub incarnation: Option<u64>,
    /// Whether it was retired when that was last looked at.
    pub retired: bool,
    /// How often those two have changed, and how many of those times idle partitions were woken for.
    pub changes: u64,
    pub reviewed: u64,
    pub paused: bool,
    pub bytes_per_s: Option<u64>,
}

impl Record for LinkRecord {
    const KIND: &'static str = "link";
}

pub(crate) struct Records {
    pub metadata: Metadata,
    pub links: View<LinkRecord>,
}

impl Records {
    pub fn new(metadata: &Metadata) -> Self {
        let metadata = metadata.scoped("geo");
        Self { links: View::new(metadata.clone(), LINKS), metadata }
    }

    pub fn link(&self, region: &Region) -> LinkRecord {
        self.links.current().get(region.as_str()).map(|stored| stored.value.clone()).unwrap_or_default()
    }

    /// Changes a link's record. [`Records::link`] has the result when this returns.
    pub async fn update(&self, region: &Region, change: impl Fn(&mut LinkRecord)) -> Result<()> {
        let key = format!("{LINKS}{region}");
        retry_conflicts(format!("the link to {region}"), || async {
            let stored = self.links.refresh().await?.get(region.as_str()).cloned();
            let old = stored.as_ref().map(|stored| stored.value.clone()).unwrap_or_default();
            let mut new = old.clone();
            change(&mut new);
            if new == old {
                return Ok(Some(()));
            }
            let is_renewed = old.incarnation.is_some() && old.incarnation != new.incarnation;
            new.changes += u64::from(is_renewed || old.retired != new.retired);
            let txn = self.metadata.txn().when_at(&key, stored.map(|stored| stored.revision)).put(&key, &new);
            if txn.commit().await? != Outcome::Conflict {
                self.links.refresh().await?;
                return Ok(Some(()));
            }
            Ok(None)
        })
        .await
    }

    /// Takes in the incarnation that another region says it has.
    pub async fn meet(&self, region: &Region, incarnation: u64) -> Result<()> {
        if self.link(region).incarnation == Some(incarnation) {
            return Ok(());
        }
        self.update(region, |link| link.incarnation = Some(incarnation)).await
    }
}

#[cfg(test)]
mod tests {
    use geminga_metadata::testing::pinned;

    use super::*;

    #[test]
    fn a_link_keeps_its_text() {
        let link: LinkRecord =
            pinned(r#"1 {"life":7,"retired":true,"changes":2,"reviewed":1,"paused":true,"bytes_per_s":9}"#);
        assert_eq!(link.incarnation, Some(7));
    }
}
