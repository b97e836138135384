//! The signals that ask a command to wind up.

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGINT and SIGTERM. From the moment this is made, neither ends the process by itself.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn listen() -> Result<Self> {
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// For a command that may block on a pipe or a dead server: the future ends at the first signal, and a second
/// signal ends the process.
pub fn first_stop() -> Result<impl Future<Output = ()> + Unpin> {
    let mut stop = Stop::listen()?;
    let first = tokio::spawn(async move {
        stop.next().await;
        tokio::spawn(async move {
            stop.next().await;
            crate::terminal::note("error: interrupted twice, so work in progress was abandoned");
            std::process::exit(1)
        });
    });
    Ok(futures::FutureExt::map(first, drop))
}

/// SIGHUP, which from now on does not end the process.
pub fn hangups() -> Result<Signal> {
    listen(SignalKind::hangup())
}

fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).context("cannot listen for signals")
}
