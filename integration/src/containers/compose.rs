//! The project's Compose file, brought up under a name and a loopback address that no other test has.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use super::claim::{self, Claim};
use super::docker::{self, attempt, docker, insist};
use super::images::{ETCD_IMAGE, IMAGES};
use crate::{Ports, Process};

const REGIONS: [&str; 3] = ["us", "eu", "ap"];

/// Its containers, network and volumes are removed when this is dropped.
pub struct Compose {
    /// Labels everything as the claim's, so that it is swept up if this process is killed.
    labels: NamedTempFile,
    claim: Claim,
    ports: Ports,
}

impl Compose {
    /// Like [`Testbed::new`](super::Testbed::new). Nothing is started.
    pub fn new() -> Option<Self> {
        docker::is_running().then(|| {
            claim::sweep();
            let (claim, labels) = (Claim::new(), NamedTempFile::new().expect("the temporary directory can be written"));
            let labelled = serde_json::json!({"labels": [claim.label()]});
            let etcds = REGIONS.iter().chain(&["global"]).map(|name| format!("{name}-etcd"));
            let all: serde_json::Map<_, _> =
                etcds.chain(REGIONS.map(String::from)).map(|name| (name, labelled.clone())).collect();
            let file =
                serde_json::json!({"version": "2.4", "services": all, "volumes": all, "networks": {"default": labelled}});
            std::fs::write(&labels, file.to_string()).expect("the temporary directory can be written");
            Self { labels, claim, ports: Ports::claim() }
        })
    }

    /// Where its ports are published.
    pub fn loopback(&self) -> Ipv4Addr {
        let [high, low] = self.ports.port(0).to_be_bytes();
        Ipv4Addr::new(127, high, low, 1)
    }

    /// Starts it, and waits until every region serves.
    pub fn up(&self) {
        self.run("up --detach");
        for region in REGIONS {
            let container = self.run(&format!("ps --quiet {region}"));
            Process::spawn(&mut docker(&format!("logs --follow {container}"))).wait_for_stdout(" is ready");
        }
    }

    /// Runs a command of Compose that must succeed, and returns its stdout.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let is_plugin = attempt(&mut docker("compose version")).is_ok();
        let mut compose = if is_plugin { docker("compose") } else { Command::new("docker-compose") };
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../ops/compose/compose.yaml");
        compose.arg("--file").arg(file).arg("--file").arg(self.labels.path());
        compose.args(["--project-name", &self.claim.name().to_lowercase()]).args(arguments.split(' '));
        compose.env("GEMINGA_IMAGE", &IMAGES.node).env("GEMINGA_ETCD_IMAGE", &*ETCD_IMAGE);
        insist(compose.env("GEMINGA_LOOPBACK", self.loopback().to_string()))
    }
}
