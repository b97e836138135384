//! Real Kafka as the oracle: each script in `scripts/` runs with the Java client against Kafka and against Geminga, and
//! the client must see the same but for `differences.txt`. `ORACLE_SCRIPTS=Groups,Errors` runs only those.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use geminga_integration::{Ports, Process, Server, skip};
use tempfile::TempDir;

const HOME: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/oracle");

/// Java, with Kafka's jars and a directory to work in.
struct Java {
    class_path: String,
    directory: TempDir,
}

impl Java {
    /// It says why if Java or the jars cannot be had.
    fn find() -> Result<Self, String> {
        output(Command::new("javac").arg("-version"))?;
        let jars = output(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/kafka-jars")))?;
        let directory = TempDir::new().unwrap();
        Ok(Self { class_path: format!("{}/*:{}", jars.trim_end(), directory.path().display()), directory })
    }

    fn compile(&self, sources: &[PathBuf]) {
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

    fn class(&self, name: &str) -> Command {
        let mut java = Command::new("java");
        // Nothing runs for long enough to repay an optimising compiler.
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx768m", "-Dfile.encoding=UTF-8"]);
        java.arg(format!("-Djava.io.tmpdir={}", self.directory.path().display()));
        java.args(["-cp", &self.class_path, name]).current_dir(&self.directory);
        java
    }

    /// Starts one KRaft node, whose clients use the first of the ports.
    fn start_kafka(&self, ports: &Ports) -> Process {
        let (clients, controller) = (ports.address(0), ports.address(1));
        let settings = std::fs::read_to_string(Path::new(HOME).join("kafka.properties")).unwrap();
        let addresses = format!(
            "listeners=PLAINTEXT://{clients},CONTROLLER://{controller}\ncontroller.quorum.voters=1@{controller}\n"
        );
        std::fs::write(self.directory.path().join("kafka.properties"), settings + &addresses).unwrap();
        let format = ["format", "--cluster-id", "b3JhY2xlb3JhY2xlb3JhYw", "--config", "kafka.properties"];
        output(self.class("kafka.tools.StorageTool").args(format)).unwrap_or_else(|error| panic!("{error}"));
        Process::spawn(self.class("kafka.Kafka").arg("kafka.properties"))
    }
}

/// What a command printed, or why it failed.
fn output(command: &mut Command) -> Result<String, String> {
    let ended = command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    let [stdout, stderr] =
        [ended.stdout, ended.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if ended.status.success() { Ok(stdout) } else { Err(format!("{command:?}:\n{stdout}{stderr}")) }
}

fn java_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some(OsStr::new("java"))).collect()
}

/// What is wrong, given what was seen as lines of `BROKER | SCRIPT: STEP | OUTCOME`, and the differences that are meant
/// as lines of `SCRIPT: STEP | KAFKA'S OUTCOME | GEMINGA'S OUTCOME`.
fn judge(seen: &str, meant: &str) -> Vec<String> {
    let mut outcomes = BTreeMap::<&str, [&str; 2]>::new();
    for line in seen.lines() {
        let [broker, step, outcome] = line.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            panic!("a script printed {line:?}")
        };
        outcomes.entry(step).or_insert(["not reached"; 2])[usize::from(broker == "geminga")] = outcome;
    }
    let found = outcomes.iter().filter(|(_, [kafka, geminga])| kafka != geminga);
    let found: BTreeSet<_> =
        found.map(|(step, [kafka, geminga])| format!("{step} | {kafka} | {geminga}")).collect();
    let meant: BTreeSet<_> =
        meant.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect();
    let unlisted = found.difference(&meant).map(|line| format!("not listed: {line}"));
    unlisted.chain(meant.difference(&found).map(|line| format!("listed, and not seen: {line}"))).collect()
}

#[test]
fn the_java_client_sees_what_it_sees_of_real_kafka() {
    let java = match Java::find() {
        Ok(java) => java,
        Err(why) => return skip("Java and Kafka's jars", &why),
    };
    let (ports, scripts) = (Ports::claim(), java_files(&Path::new(HOME).join("scripts")));
    let kafka = java.start_kafka(&ports);
    java.compile(&[java_files(Path::new(HOME)), scripts.clone()].concat());
    let geminga = Server::start("serve --region us");

    let mut meant = std::fs::read_to_string(Path::new(HOME).join("differences.txt")).unwrap();
    let mut names: Vec<_> = scripts.iter().map(|path| path.file_stem().unwrap().to_str().unwrap()).collect();
    if let Ok(chosen) = std::env::var("ORACLE_SCRIPTS") {
        names.retain(|name| chosen.split(',').any(|chosen| chosen == *name));
        let is_chosen = |line: &&str| line.split_once(':').is_some_and(|(script, _)| names.contains(&script));
        meant = meant.lines().filter(is_chosen).collect::<Vec<_>>().join("\n");
    }
    let seen = output(java.class("Oracle").args([ports.address(0), geminga.kafka_address(0)]).args(names));
    let seen = seen.unwrap_or_else(|error| panic!("{error}\nKafka's log: {}", kafka.stderr()));
    println!("{seen}");
    assert!(!seen.is_empty(), "no script ran");
    let wrong = judge(&seen, &meant);
    assert!(wrong.is_empty(), "as STEP | KAFKA | GEMINGA:\n{}", wrong.join("\n"));
}

#[test]
fn a_difference_fails_unless_it_is_listed_and_so_does_one_that_is_only_listed() {
    let seen = "kafka | S: a | 1\ngeminga | S: a | 1\nkafka | S: b | 1\ngeminga | S: b | 2\nkafka | S: c | 1";
    assert_eq!(judge(seen, "# Why.\nS: b | 1 | 2\nS: c | 1 | not reached"), [""; 0]);
    assert_eq!(
        judge(seen, "S: a | 1 | 2\nS: c | 1 | not reached"),
        ["not listed: S: b | 1 | 2", "listed, and not seen: S: a | 1 | 2"]
    );
}
