//! Replication between regions.
//!
//! ```text
//! geo ── link (one per remote region) ── replicator (one per partition)
//! ```
//! A namespace that has a home is replicated in another way, by [`home`], over the same links.
//!
//! A replicator reads a partition for one of its remote regions, and calls the peer service of the broker that owns
//! the same partition in the other region. The broker knows nothing of this crate.

mod actor;
mod alone;
mod control;
mod gaps;
mod geo;
mod global;
mod greeting;
mod home;
mod link;
mod records;
mod replicator;
mod service;
mod sole;
mod status;
mod twins;
mod wire;
mod witness;

pub use alone::Alone;
pub use geo::{Geo, GeoParts};
pub use global::{Global, RegionInfo, Regions};
