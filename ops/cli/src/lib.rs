//! The `geminga` command. It is a library so that the whole-system tests can build the same program.

mod admin;
mod bench;
mod commands;
mod connect;
mod credentials;
mod input;
mod keys;
mod produce;
mod receive;
mod schema;
mod server;
mod signals;
mod terminal;
mod usage;
mod values;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tracing_subscriber::EnvFilter;

use crate::usage::Usage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the process's command line. The exit code is 0 when done, 1 on failure and 2 for wrong usage.
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run() -> Result<()> {
    let command = commands::parse()?;
    start_log(command.log_filter())?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(command.run());
    // All that must finish has, and a thread that is stuck on a disk must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn start_log(filter: String) -> Result<(), Usage> {
    // The spans of these two libraries halve the rate of calls, so only naming them turns them on.
    let filter = EnvFilter::try_new(format!("warn,tarpc=off,ractor=off,{filter}")).map_err(|error| {
        Usage(format!("{filter:?} is not a log filter ({error}): use a level such as info"))
    })?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // Reporting a closed stderr on stderr would panic.
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    Ok(())
}
