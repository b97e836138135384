//! The benchmark's own server: a child process that ends when this is dropped.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub struct Server {
    child: Child,
    /// The address of each region.
    pub urls: Vec<String>,
}

impl Server {
    /// Blocks until the server is ready. Its log goes to our stderr.
    pub fn start(mut command: Command, regions: usize, directory: &Path) -> Result<Self> {
        command.args([
            "--exit-with-stdin",
            "--pulsar-port",
            "off",
            "--kafka-port",
            "off",
            "--flight-port",
            "off",
        ]);
        command.args(["--native-port", "0", "--peer-port", "0", "--http-port", "off", "--data-dir"]);
        let child = command.arg(directory).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut server = Self { child: child.context("cannot start a server")?, urls: Vec::new() };
        let mut lines = BufReader::new(server.child.stdout.as_mut().expect("it is piped")).lines();
        for _ in 0..regions {
            let ready = lines.next().transpose()?.unwrap_or_default();
            let url = ready.split([' ', ',']).skip_while(|word| *word != "native").nth(1);
            server.urls.push(url.context("the benchmark's server ended before it was ready")?.into());
        }
        Ok(server)
    }

    /// The most memory that it has held, where the system tells.
    pub fn peak_memory_bytes(&self) -> Option<u64> {
        crate::machine::memory_field(&format!("/proc/{}/status", self.child.id()), "VmHWM")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Its data is about to be deleted, so there is nothing to drain.
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
