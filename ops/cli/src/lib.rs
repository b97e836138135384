//! The `geminga` command. It is a library so that the whole-system tests can build the same program.

mod admin;
mod allocator;
mod bench;
mod commands;
mod connect;
mod context;
mod credentials;
mod export;
mod input;
mod keys;
mod log;
mod produce;
mod receive;
mod schema;
mod server;
mod signals;
mod terminal;
mod trace;
mod usage;
mod values;

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::usage::Usage;

/// Runs the process's command line. The exit code is 0 when done, 1 on failure and 2 for wrong usage.
pub fn main() -> ExitCode {
    allocator::tune();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run() -> Result<()> {
    let command = commands::parse(std::env::args_os().collect())?;
    let (filter, format) = command.log();
    log::start(&filter, format)?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Some(threads) = command.threads() {
        runtime.worker_threads(threads.into());
    }
    let runtime = runtime.enable_all().build().context("cannot start threads")?;
    let result = runtime.block_on(command.run());
    // All that must finish has, and a thread that is stuck on a disk must not hold up the exit.
    runtime.shutdown_background();
    result
}
