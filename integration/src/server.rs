//! `geminga serve` or `geminga dev` as a process, with ports and a data directory that outlast it.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Ended, Ports, Process, geminga};

/// In the order of their ports. Each region of `dev` has the first ten, and only `serve` opens the last.
const LISTENERS: [&str; 11] = [
    "native",
    "http",
    "https",
    "peer",
    "pulsar",
    "kafka",
    "flight",
    "native-tls",
    "pulsar-tls",
    "kafka-tls",
    "storage",
];

/// A server process. It is killed when this is dropped.
pub struct Server {
    process: Option<Process>,
    arguments: String,
    ports: Ports,
    directory: TempDir,
}

impl Server {
    /// Starts `geminga ARGUMENTS`, such as `serve --region us` or `dev`, and waits until it is ready.
    pub fn start(arguments: &str) -> Self {
        let mut server = Self::prepare(arguments);
        server.restart();
        server
    }

    /// Picks the ports and the directory, and starts nothing.
    pub fn prepare(arguments: &str) -> Self {
        let directory = TempDir::new().expect("the temporary directory can be written");
        Self { process: None, arguments: arguments.into(), ports: Ports::claim(), directory }
    }

    /// The command that starts it. Ports and directory are set by variables, so flags override them.
    pub fn command(&self) -> Command {
        let mut command = geminga(&self.arguments);
        command.env("GEMINGA_DATA_DIR", self.directory());
        for (index, listener) in (0..).zip(LISTENERS) {
            let variable = format!("GEMINGA_{}_PORT", listener.replace('-', "_").to_uppercase());
            command.env(variable, self.ports.port(index).to_string());
        }
        command
    }

    /// Kills it if it runs, starts it on the same ports and directory, and waits until it is ready.
    pub fn restart(&mut self) {
        self.spawn().wait_for_stdout(" is ready");
    }

    /// Like [`Server::restart`], without the wait.
    pub fn spawn(&mut self) -> &Process {
        self.kill();
        let process = Process::spawn(&mut self.command());
        self.process.insert(process)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends a signal and waits for the end.
    pub fn stop(&mut self, signal: Signal) -> Ended {
        self.process().signal(signal);
        self.process.take().expect("the server runs").wait()
    }

    /// The running process.
    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server runs")
    }

    /// Its data directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Where a listener is, such as `kafka-tls`, in a region of `dev` counted from 0.
    pub fn address(&self, listener: &str, region: u16) -> String {
        let index = LISTENERS.iter().position(|name| *name == listener).expect("there is such a listener");
        self.ports.address(index as u16 + 10 * region)
    }

    /// Where clients reach it. Under `dev`, the first region.
    pub fn url(&self) -> String {
        self.region_url(0)
    }

    /// Where clients reach a region of `dev`, counted from 0.
    pub fn region_url(&self, region: u16) -> String {
        self.address("native", region)
    }

    /// Where its HTTP listener is.
    pub fn http_address(&self) -> String {
        self.address("http", 0)
    }

    /// Where Pulsar's clients reach it, or a region of `dev` counted from 0.
    pub fn pulsar_address(&self, region: u16) -> String {
        self.address("pulsar", region)
    }

    /// Likewise for Kafka's clients.
    pub fn kafka_address(&self, region: u16) -> String {
        self.address("kafka", region)
    }

    /// Likewise for Arrow Flight.
    pub fn flight_address(&self, region: u16) -> String {
        self.address("flight", region)
    }

    /// Where its storage listener is, in a cluster.
    pub fn storage_address(&self) -> String {
        self.address("storage", 0)
    }

    /// A client command aimed at it.
    pub fn client(&self, arguments: &str) -> Command {
        let mut command = geminga(arguments);
        command.env("GEMINGA_URL", self.url());
        command
    }

    /// Runs a client command to its end with this input.
    #[track_caller]
    pub fn run(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        Process::run(&mut self.client(arguments), input)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let (true, Some(process)) = (std::thread::panicking(), &self.process) {
            eprintln!("the log of geminga {}:\n{}", self.arguments, process.stderr());
        }
    }
}
