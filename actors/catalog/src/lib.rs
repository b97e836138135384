//! Tenants, namespaces, topics, subscriptions, schemas and policies: the one admin logic behind every gateway.
//!
//! A [`Catalog`] serves from its region's store. Changes to configuration are decided in the store of an
//! [`Authority`], which is that same store unless the region is part of a larger instance.

mod admin;
mod ancestry;
mod authority;
mod cache;
mod catalog;
mod chores;
mod config;
mod copies;
mod deletion_counts;
mod feed;
mod format;
mod grants;
mod group_configs;
mod groups;
mod homes;
mod internal;
mod joins;
pub mod kafka;
mod mirrors;
mod namesakes;
pub mod pulsar;
mod quorum;
mod rebuild;
pub mod registry;
mod rules;
mod schemas;
mod scope;
mod settings;
mod subscriptions;
#[cfg(test)]
mod tests;
mod topics;
mod trash;

pub use ancestry::Relation;
pub use authority::Authority;
pub use catalog::Catalog;
pub use chores::{Chore, TopicPage};
pub use config::Config;
pub use copies::CopiedRegistration;
pub use feed::CatalogChange;
pub use format::{Ancestry, ChoreKind, Definition, Ended, History, Home, Registration, Shape};
pub use format::{Deletion, Fate, Incarnation, Tombstone, Trashed, TrashedSize};
pub use group_configs::{GROUP_CONFIGS, GroupConfig, GroupConfigs, GroupValues};
pub use groups::{SubscriptionKind, name_taken};
pub use homes::not_home;
pub use internal::INTERNAL_PARTITIONS;
pub use joins::Join;
pub use rebuild::{Rebuild, Reinstated, Subscribed, Whereabouts};
pub use schemas::Demand;
pub use scope::Scope;
pub use settings::{Setting, Settings};
pub use topics::Topic;
pub use trash::{Aside, Bin, Deletions, Hearing, Listed, Selection, Trash};
