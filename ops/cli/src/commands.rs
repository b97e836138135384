//! The list of commands, and parsing the command line into one.

use std::path::PathBuf;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use crate::admin::{ClusterCommand, GeoCommand, Group, NamespaceCommand, RegionCommand};
use crate::admin::{RoleCommand, SchemaCommand, SubscriptionCommand, TenantCommand, TopicCommand};
use crate::bench::Bench;
use crate::export::Export;
use crate::keys::{AuthCommand, Tls};
use crate::log::LogFormat;
use crate::produce::Produce;
use crate::receive::{Consume, Read};
use crate::server::{Dev, Serve, settings};
use crate::trace::traced;
use crate::usage::{Usage, one_line};

const SERVER_COMMANDS: [&str; 2] = ["dev", "serve"];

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
    /// Manage subscriptions
    Subscription(Group<SubscriptionCommand>),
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
            Self::Subscription(Group { command, cx }) => command.run(cx).await,
            Self::Schema(Group { command, cx }) => command.run(cx).await,
            Self::Namespace(Group { command, cx }) => command.run(cx).await,
            Self::Tenant(Group { command, cx }) => command.run(cx).await,
            Self::Role(Group { command, cx }) => command.run(cx).await,
            Self::Auth(command) => command.run(),
            Self::Tls(tls) => tls.run(),
            Self::Cluster(Group { command, cx }) => command.run(cx).await,
            Self::Geo(Group { command, cx }) => command.run(cx).await,
            Self::Region(Group { command, cx }) => command.run(cx).await,
            Self::Bench(bench) => bench.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut grammar(), "geminga", &mut script);
                crate::terminal::print(&script)
            }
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
pub fn parse() -> Result<Command, Usage> {
    let parsed = with_config_file(grammar())?.try_get_matches();
    parsed.and_then(|matches| Command::from_arg_matches(&matches)).map_err(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        Usage(one_line(&error))
    })
}

fn grammar() -> clap::Command {
    Command::command().mut_subcommands(|command| match SERVER_COMMANDS.contains(&command.get_name()) {
        true => settings::with_variables(command),
        false => command,
    })
}

/// A first, forgiving pass finds `--config`, since the file may supply what the command line lacks.
fn with_config_file(mut grammar: clap::Command) -> Result<clap::Command, Usage> {
    let matches = grammar.clone().ignore_errors(true).try_get_matches().unwrap_or_default();
    if let Some((name, matches)) = matches.subcommand().filter(|(name, _)| SERVER_COMMANDS.contains(name))
        && let Some(path) = matches.get_one::<PathBuf>("config")
        && let Some(command) = grammar.find_subcommand_mut(name)
    {
        *command = settings::with_file(command.clone(), path).map_err(|error| Usage(format!("{error:#}")))?;
    }
    Ok(grammar)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_grammar_is_consistent() {
        super::grammar().debug_assert();
    }
}
