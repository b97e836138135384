//! The list of commands, and parsing the command line into one.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use crate::admin::{ClusterCommand, GeoCommand, Group, NamespaceCommand, RegionCommand};
use crate::admin::{GroupCommand, MirrorCommand, TransactionCommand, TrashCommand};
use crate::admin::{RoleCommand, SchemaCommand, SubscriptionCommand, TenantCommand, TopicCommand};
use crate::bench::Bench;
use crate::context::{self, ContextCommand};
use crate::export::Export;
use crate::keys::{AuthCommand, Tls};
use crate::log::LogFormat;
use crate::produce::Produce;
use crate::receive::{Consume, Read};
use crate::server::settings::{self, ConfigFile};
use crate::server::{ConfigCommand, Dev, Serve};
use crate::trace::traced;
use crate::usage::{Usage, one_line};

pub const SERVERS: [&str; 2] = ["serve", "dev"];

/// Durable messaging across regions
#[derive(Debug, clap::Parser)]
#[command(name = "geminga", bin_name = "geminga", version, max_term_width = 110)]
#[command(after_help = "To begin:
  geminga dev
  echo hello | geminga produce greetings
  geminga read greetings

Exit codes: 0 done, 1 failed, 2 wrong usage.")]
pub enum Command {
    /// Run several regions in one process, to try things out
    Dev(Dev),
    /// Run one node
    Serve(Serve),
    /// Publish a file or stdin. Exits 0 only when every message is confirmed
    Produce(Produce),
    /// Print a subscription's messages, and ack each once it is written out
    Consume(Consume),
    /// Print a topic's messages with no subscription
    Read(Read),
    /// Write a topic's messages as Arrow or Parquet
    Export(Export),
    /// Manage topics
    Topic(Group<TopicCommand>),
    /// List, restore and purge deleted topics
    Trash(Group<TrashCommand>),
    /// Manage subscriptions
    Subscription(Group<SubscriptionCommand>),
    /// List, describe, reset and delete Kafka's consumer groups
    Group(Group<GroupCommand>),
    /// List open transactions, and abort one
    Transaction(Group<TransactionCommand>),
    /// Manage topics' schemas
    Schema(Group<SchemaCommand>),
    /// Manage namespaces
    Namespace(Group<NamespaceCommand>),
    /// Manage tenants
    Tenant(Group<TenantCommand>),
    /// Grant, revoke and list the rights of roles
    Role(Group<RoleCommand>),
    /// Make keys, tokens and users
    #[command(subcommand)]
    Auth(AuthCommand),
    /// Make a certificate authority, and certificates for nodes and clients
    Tls(Tls),
    /// Inspect and manage this region's nodes
    Cluster(Group<ClusterCommand>),
    /// Inspect and steer replication from this region to the others
    Geo(Group<GeoCommand>),
    /// List, retire and reinstate regions
    Region(Group<RegionCommand>),
    /// Follow an outside Kafka cluster with the same offsets, and cut over from it
    Mirror(Group<MirrorCommand>),
    /// Check a server's configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Save a region's address and credentials under a name, for --context
    #[command(subcommand)]
    Context(ContextCommand),
    /// Measure throughput and latency, beside the bare disk
    Bench(Bench),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(geminga completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Dev(dev) => dev.run().await,
            Self::Serve(serve) => serve.run().await,
            Self::Produce(produce) => traced(async |tracer| produce.run(tracer).await).await,
            Self::Consume(consume) => traced(async |tracer| consume.run(tracer).await).await,
            Self::Read(read) => read.run().await,
            Self::Export(export) => export.run().await,
            Self::Topic(Group { command, cx }) => command.run(cx).await,
            Self::Trash(Group { command, cx }) => command.run(cx).await,
            Self::Subscription(Group { command, cx }) => command.run(cx).await,
            Self::Group(Group { command, cx }) => command.run(cx).await,
            Self::Transaction(Group { command, cx }) => command.run(cx).await,
            Self::Schema(Group { command, cx }) => command.run(cx).await,
            Self::Namespace(Group { command, cx }) => command.run(cx).await,
            Self::Tenant(Group { command, cx }) => command.run(cx).await,
            Self::Role(Group { command, cx }) => command.run(cx).await,
            Self::Auth(command) => command.run(),
            Self::Tls(tls) => tls.run(),
            Self::Cluster(Group { command, cx }) => command.run(cx).await,
            Self::Geo(Group { command, cx }) => command.run(cx).await,
            Self::Region(Group { command, cx }) => command.run(cx).await,
            Self::Mirror(Group { command, cx }) => command.run(cx).await,
            Self::Config(command) => command.run().await,
            Self::Context(command) => command.run(),
            Self::Bench(bench) => bench.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar(), "geminga", &mut script);
                crate::terminal::print(&script)
            }
        }
    }

    /// How many threads the runtime is to have, if not one for each core.
    pub fn threads(&self) -> Option<u16> {
        match self {
            Self::Dev(Dev { node, .. }) | Self::Serve(Serve { node, .. }) => node.threads,
            Self::Bench(bench) => bench.threads,
            _ => None,
        }
    }

    pub fn log(&self) -> (String, LogFormat) {
        match self {
            Self::Dev(Dev { node, .. }) | Self::Serve(Serve { node, .. }) => {
                (node.log.clone(), node.log_format)
            }
            _ => (std::env::var("GEMINGA_LOG").unwrap_or_else(|_| "warn".into()), LogFormat::Text),
        }
    }
}

/// Prints help or the version and exits, if that is what was asked for.
pub fn parse(mut words: Vec<OsString>) -> Result<Command> {
    // A first, forgiving pass finds `--config` or `--context`, since those supply what the command line lacks.
    let (mut extended, first) = (grammar(), grammar().ignore_errors(true).try_get_matches_from(&words));
    if let Some((name, matches)) = first.unwrap_or_default().subcommand()
        && let Some(command) = extended.find_subcommand_mut(name)
    {
        if !is_server(command) {
            words.splice(2..2, context::flags::apply(command, matches)?);
        } else if let Some(path) = matches.get_one::<PathBuf>("config") {
            let file = ConfigFile::read(path).map_err(|error| Usage(format!("{error:#}")))?;
            file.apply(command, &grammar()).into_iter().try_for_each(|fault| Err(Usage(fault)))?;
        }
    }
    let parsed = extended.try_get_matches_from(words);
    parsed.and_then(|matches| Command::from_arg_matches(&matches)).map_err(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        Usage(one_line(&error)).into()
    })
}

pub fn is_server(command: &clap::Command) -> bool {
    SERVERS.contains(&command.get_name())
}

pub fn grammar() -> clap::Command {
    Command::command().mut_subcommands(|command| match is_server(&command) {
        true => settings::with_variables(command),
        false => context::flags::offer(command),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_grammar_is_consistent() {
        super::grammar().debug_assert();
    }
}
