//! A workload that records what its clients were told, and the verdict on that record.
//!
//! Neither knows what runs the servers, so the same pair judges a simulation, processes and containers.
//!
//! ```text
//! let site = Site::new("us", client);
//! let mut load = Workload::new("orders", seed);            // the topic exists
//! load.subscribe(&site, "audit", SubscriptionType::Shared).await?;
//! load.produce(&site, Producing::default());
//! load.consume(&site, "audit", Consuming::default());
//! load.read(&site);
//! // Make faults, calling `load.progress().await` wherever the system should be serving. Then heal.
//! let history = load.finish(&[site]).await;
//! assert_eq!(verdict(&history), []);
//! ```

mod history;
mod verdict;
mod wire;
mod workload;

pub use history::{Auditor, BankEvent, Event, History, Label, Outcome, Reading, Sighting, Tally, Way};
pub use verdict::{Rule, Violation, verdict};
pub use wire::Gateways;
pub use wire::kafka::Scheme;
pub use workload::{
    Bank, Clerking, Compacting, Consuming, KafkaTelling, Loose, Producing, Site, Telling, Workload,
};
