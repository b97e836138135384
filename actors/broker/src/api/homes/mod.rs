//! A namespace that has a home, from outside the partitions' actors.

mod copies;
mod feed;
pub(super) mod handing;
mod outgoing;
mod standby;

pub use self::copies::RegionCopies;
pub use self::feed::{Shippable, StandbyFeed, StandbyProgress};
pub(crate) use self::outgoing::Outbound;
pub use self::standby::StandbySide;
