//! The tasks that keep a home partition's standbys level. They end with its load.

use std::collections::BTreeMap;

use geminga_catalog::Home;
use geminga_protocol::Region;
use tokio::task::AbortHandle;

use super::Cx;
use crate::PartitionHandle;

#[derive(Default)]
pub(super) struct Shippers {
    running: BTreeMap<Region, AbortHandle>,
    have_ended: bool,
}

impl Shippers {
    /// Has one run for each of a home's standbys.
    pub fn follow(&mut self, home: &Home, partition: &PartitionHandle, cx: &mut Cx) {
        if self.have_ended {
            return;
        }
        let is_former = |region: &Region, _: &mut _| !home.regions.contains(region);
        for (_, task) in self.running.extract_if(.., is_former) {
            task.abort();
        }
        for region in home.standbys() {
            let shared = &partition.0.shared;
            let start = || cx.spawn(shared.remotes.keep_level(&shared.services.catalog, partition, region));
            self.running.entry(region.clone()).or_insert_with(start);
        }
    }

    pub fn end(&mut self) {
        self.have_ended = true;
        for task in std::mem::take(&mut self.running).into_values() {
            task.abort();
        }
    }

    pub fn have_ended(&self) -> bool {
        self.have_ended
    }
}
