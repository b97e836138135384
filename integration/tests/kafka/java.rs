//! Compiling and running Java programs against Kafka's own jars.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use geminga_integration::{Ports, Process};
use tempfile::TempDir;

/// Java, with Kafka's jars and a directory to work in.
pub struct Java {
    class_path: String,
    pub directory: TempDir,
}

impl Java {
    /// It says why if Java or the jars cannot be had.
    pub fn find() -> Result<Self, String> {
        output(Command::new("javac").arg("-version"))?;
        let jars = output(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kafka-jars")))?;
        let directory = TempDir::new().unwrap();
        Ok(Self { class_path: format!("{}/*:{}", jars.trim_end(), directory.path().display()), directory })
    }

    pub fn compile(&self, sources: &[PathBuf]) {
        let mut javac = Command::new("javac");
        // Some of the jars name others that are not needed, which is all that `path` would report.
        javac.args([
            "-J-XX:TieredStopAtLevel=1",
            "-Xlint:all,-path",
            "-Werror",
            "-proc:none",
            "-encoding",
            "UTF-8",
        ]);
        javac.args(["-cp", &self.class_path, "-d"]).arg(self.directory.path()).args(sources);
        output(&mut javac).unwrap_or_else(|error| panic!("{error}"));
    }

    pub fn class(&self, name: &str) -> Command {
        let mut java = Command::new("java");
        // Nothing runs for long enough to repay an optimising compiler.
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m", "-Dfile.encoding=UTF-8"]);
        java.arg(format!("-Djava.io.tmpdir={}", self.directory.path().display()));
        java.args(["-cp", &self.class_path, name]).current_dir(&self.directory);
        java
    }

    /// Starts one KRaft node, on the data of the last if there was one. Its clients use the first of the ports, and its
    /// controller the second. `more` settings replace the usual ones.
    pub fn start_kafka(&self, ports: &Ports, more: &str) -> Process {
        let (clients, controller) = (ports.address(0), ports.address(1));
        let addresses = format!(
            "listeners=PLAINTEXT://{clients},CONTROLLER://{controller}\ncontroller.quorum.voters=1@{controller}\n"
        );
        let settings = [include_str!("oracle/kafka.properties"), &addresses, more].concat();
        std::fs::write(self.directory.path().join("kafka.properties"), settings).unwrap();
        if !self.directory.path().join("data").exists() {
            let format = ["format", "--cluster-id", "b3JhY2xlb3JhY2xlb3JhYw", "--config", "kafka.properties"];
            output(self.class("kafka.tools.StorageTool").args(format))
                .unwrap_or_else(|error| panic!("{error}"));
        }
        Process::spawn(self.class("kafka.Kafka").arg("kafka.properties"))
    }
}

/// What a command printed, or why it failed.
pub fn output(command: &mut Command) -> Result<String, String> {
    let ended = command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    let [stdout, stderr] =
        [ended.stdout, ended.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if ended.status.success() { Ok(stdout) } else { Err(format!("{command:?}:\n{stdout}{stderr}")) }
}
