//! The catalog over a store in memory.

mod admin;
mod caching;
mod groups;
mod mirrors;
mod quorum;
mod rebuild;
mod schemas;
mod subscriptions;
mod trash;

use std::sync::Arc;
use std::time::Duration;

use geminga_metadata::{MemoryStore, Metadata};
use geminga_protocol::policy::{EffectivePolicies, Limit, Policies};
use geminga_protocol::rpc::Tcp;
use geminga_protocol::{ErrorCode, NamespaceName, Result, TopicName};
use geminga_runtime::Env;

use crate::{Catalog, ChoreKind, Scope, Selection};

/// One broker's catalog of region `us`, which follows nothing until it is run.
fn broker(store: &MemoryStore, seed: u64) -> Catalog {
    let env = Env::simulated(seed, Arc::new(Tcp));
    Catalog::new(Metadata::new(store.clone()), env, name("us"), EffectivePolicies::default())
}

pub(crate) fn catalog() -> Catalog {
    broker(&MemoryStore::new(), 1)
}

fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn orders() -> TopicName {
    name("orders")
}

fn public() -> NamespaceName {
    NamespaceName::public_default()
}

fn policies(set: impl FnOnce(&mut Policies)) -> Policies {
    let mut policies = Policies::default();
    set(&mut policies);
    policies
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, code: ErrorCode, words: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(words), "{error:?}");
}

/// Every deleted topic of a name.
fn all_named(topic: TopicName) -> Selection {
    Selection { topic, id: None, orphans: true }
}

async fn chores(catalog: &Catalog) -> Vec<ChoreKind> {
    catalog.chores(None).await.unwrap().into_iter().map(|chore| chore.kind).collect()
}
