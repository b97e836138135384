//! Lets any region tell whether another lacks a message that it never had itself.
//!
//! Say us publishes message 0 for ap alone and message 1 for all. Only message 1 reaches eu, and us is lost. When eu
//! passes message 1 on, ap's mark moves past message 0, and eu cannot know that ap wanted it. So us says so in
//! message 1: "for ap, there is one before 1". Each later entry repeats that, until one has gone to every region.

use std::collections::BTreeMap;

use geminga_entry::Envelope;
use geminga_protocol::Region;

/// Producers choose the names, so there must be a bound. No instance comes near it.
const REGIONS_MAX: usize = 64;

/// For each region, the sequence after the last message that named it, since the last message for all regions.
#[derive(Debug, Default)]
pub struct Restricted(BTreeMap<Region, u64>);

impl Restricted {
    /// Whether the next entry would have nothing to say.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Tells the origin's next entry of those before it.
    pub fn stamp(&mut self, envelope: &mut Envelope) {
        envelope.restricted_before = self.0.iter().map(|(region, end)| (region.clone(), *end)).collect();
        match &envelope.regions {
            Some(named) => {
                for region in named.iter().filter(|region| **region != envelope.origin.region) {
                    if self.0.len() < REGIONS_MAX || self.0.contains_key(region) {
                        self.0.insert(region.clone(), envelope.origin_end());
                    }
                }
            }
            None => self.0.clear(),
        }
    }
}
