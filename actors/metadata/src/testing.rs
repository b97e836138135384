//! For tests: real etcd processes on loopback, and golden records. Every call panics if it fails.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType};
use geminga_runtime::Env;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::record::{decode, encode};
use crate::{EtcdStore, Metadata, MetadataStore, Record, Revision, Versioned};

const START_TIME_MAX: Duration = Duration::from_secs(60);

/// An etcd cluster in a temporary directory. Dropping it kills its members and removes their data.
pub struct Etcd {
    members: Vec<Member>,
    directory: TempDir,
    flags: Vec<String>,
}

struct Member {
    url: String,
    peer_url: String,
    process: Option<Child>,
}

impl Etcd {
    /// Starts a cluster from the `etcd` on the path, and waits until every member serves.
    pub async fn start(members: usize) -> Self {
        Self::start_with(members, &[]).await
    }

    /// Like [`Etcd::start`], with more flags for every member.
    pub async fn start_with(members: usize, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| (*flag).to_owned()).collect();
        let listeners: Vec<_> = (0..2 * members).map(|_| reserve_port()).collect();
        let url = |index: usize| format!("http://{}", listeners[index].local_addr().expect("a bound port"));
        let members = (0..members).map(|index| Member {
            url: url(2 * index),
            peer_url: url(2 * index + 1),
            process: None,
        });
        let mut etcd = Self {
            members: members.collect(),
            directory: TempDir::new().expect("a directory for etcd"),
            flags,
        };
        drop(listeners);
        (0..etcd.members.len()).for_each(|member| etcd.launch(member));
        for member in 0..etcd.members.len() {
            etcd.serving(member).await;
        }
        etcd
    }

    /// Each member's client URL.
    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| member.url.clone()).collect()
    }

    /// A new client of all the members.
    pub async fn store(&self) -> EtcdStore {
        EtcdStore::new(self.urls()).await.expect("the cluster's own URLs")
    }

    /// A handle on a new client of all the members.
    pub async fn metadata(&self) -> Metadata {
        Metadata::new(self.store().await)
    }

    /// Kills a member as `kill -9` does, if it is running.
    pub fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].process.take() {
            drop((process.kill(), process.wait()));
        }
    }

    /// Kills a member if it is running, and starts it with its data and ports without waiting for it.
    pub fn launch(&mut self, member: usize) {
        self.kill(member);
        let cluster: Vec<_> =
            self.members.iter().enumerate().map(|(index, m)| format!("m{index}={}", m.peer_url)).collect();
        let Member { url, peer_url, .. } = &self.members[member];
        let log = File::create(self.log(member)).expect("a log for etcd");
        let process = Command::new("etcd")
            .args(["--name", &format!("m{member}"), "--initial-cluster", &cluster.join(",")])
            .args(["--listen-client-urls", url, "--advertise-client-urls", url])
            .args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url])
            .args(&self.flags)
            .arg("--data-dir")
            .arg(self.directory.path().join(format!("m{member}")))
            .stdout(log.try_clone().expect("a log for etcd"))
            .stderr(log)
            .spawn()
            .expect("etcd is on the path: install Debian's etcd-server");
        self.members[member].process = Some(process);
    }

    /// Like [`Etcd::launch`], and waits until it serves, which takes a quorum.
    pub async fn restart(&mut self, member: usize) {
        self.launch(member);
        self.serving(member).await;
    }

    /// Saves a snapshot, as a backup does.
    pub fn save(&self, file: &Path) {
        etcdctl(
            Command::new("etcdctl").args(["--endpoints", &self.members[0].url, "snapshot", "save"]).arg(file),
        );
    }

    /// Kills the only member and moves its data to `aside`. It starts again from a snapshot, or else empty.
    pub async fn replace(&mut self, aside: &Path, snapshot: Option<&Path>) {
        self.kill(0);
        let data = self.directory.path().join("m0");
        std::fs::rename(&data, aside).expect("the place is free");
        if let Some(snapshot) = snapshot {
            let peer = &self.members[0].peer_url;
            let mut restore = Command::new("etcdctl");
            restore.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(data);
            restore.args(["--name", "m0", "--initial-cluster", &format!("m0={peer}")]);
            etcdctl(restore.args(["--initial-advertise-peer-urls", peer]));
        }
        self.restart(0).await;
    }

    /// Starts the only member again with the data that [`Etcd::replace`] moved aside.
    pub async fn bring_back(&mut self, aside: &Path) {
        self.kill(0);
        let data = self.directory.path().join("m0");
        std::fs::remove_dir_all(&data).expect("the member has data");
        std::fs::rename(aside, data).expect("the data was moved aside");
        self.restart(0).await;
    }

    /// Raises or disarms the alarm by which a cluster that is out of quota refuses writes.
    pub async fn set_full(&self, is_full: bool) {
        let mut client =
            etcd_client::Client::connect(self.urls(), None).await.expect("the cluster's own URLs");
        let status = client.status().await.expect("etcd serves");
        let mut member = etcd_client::AlarmOptions::new();
        member.with_member(status.header().expect("a reply has a header").member_id());
        let action = if is_full { AlarmAction::Activate } else { AlarmAction::Deactivate };
        client.alarm(action, AlarmType::Nospace, Some(member)).await.expect("etcd serves");
    }

    /// Freezes a member with SIGSTOP.
    pub fn pause(&self, member: usize) {
        self.signal(member, Signal::STOP);
    }

    /// Thaws a member.
    pub fn resume(&self, member: usize) {
        self.signal(member, Signal::CONT);
    }

    /// Waits until a member answers a read.
    pub async fn serving(&mut self, member: usize) {
        let store = EtcdStore::new([&self.members[member].url]).await.expect("the member's own URL");
        let deadline = Instant::now() + START_TIME_MAX;
        while let Err(error) = store.get("ready").await {
            let running = self.members[member]
                .process
                .as_mut()
                .is_some_and(|process| matches!(process.try_wait(), Ok(None)));
            let log = || std::fs::read_to_string(self.log(member)).unwrap_or_default();
            assert!(running && Instant::now() < deadline, "etcd did not start: {error}\n{}", log());
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn signal(&self, member: usize, signal: Signal) {
        let process = self.members[member].process.as_ref().expect("the member is running");
        kill_process(Pid::from_child(process), signal).expect("a signal to our own child");
    }

    fn log(&self, member: usize) -> std::path::PathBuf {
        self.directory.path().join(format!("m{member}.log"))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }
}

fn etcdctl(command: &mut Command) {
    let output =
        command.env("ETCDCTL_API", "3").output().expect("etcdctl is on the path: install etcd-client");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A port below those of the kernel and of the whole-system tests, so that nothing takes it while its member is down.
fn reserve_port() -> TcpListener {
    let rng = Env::real().rng;
    let bind = |_| TcpListener::bind(("127.0.0.1", 12_000 + rng.below(8_000) as u16)).ok();
    (0..1000).find_map(bind).expect("a free port on loopback")
}

/// Reads a record from the text that a store holds, and checks that it is written as the same text.
#[track_caller]
pub fn pinned<T: Record>(stored: &str) -> T {
    migrated(stored, stored)
}

/// Reads a record that an earlier release stored, and checks how it is written today.
#[track_caller]
pub fn migrated<T: Record>(stored: &str, today: &str) -> T {
    let stored = Versioned { value: stored.to_owned().into(), revision: Revision(1) };
    let record = decode::<T>("golden", &stored).expect("the text is read").value;
    assert_eq!(String::from_utf8_lossy(&encode(&record)), today);
    record
}
