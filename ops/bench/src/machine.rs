//! What the benchmark ran on.

use std::path::Path;

use serde::Serialize;

/// The machine that made the load. What the system does not tell is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct Machine {
    /// The processor's model.
    pub cpu: Option<String>,
    /// The cores that this process may use.
    pub cores: usize,
    /// Its memory.
    pub memory_bytes: Option<u64>,
    /// The kernel and architecture.
    pub system: String,
    /// The file system of the data directory. On `tmpfs` a sync does nothing.
    pub file_system: Option<String>,
}

impl Machine {
    pub(crate) fn describe(directory: Option<&Path>) -> Self {
        let uname = rustix::system::uname();
        let system = [uname.sysname(), uname.release(), uname.machine()].map(|part| part.to_string_lossy());
        Self {
            cpu: field("/proc/cpuinfo", "model name"),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: memory_field("/proc/meminfo", "MemTotal"),
            system: system.join(" "),
            file_system: directory.and_then(file_system),
        }
    }
}

/// The most memory that this process has held, where the system tells.
pub fn peak_memory_bytes() -> Option<u64> {
    memory_field("/proc/self/status", "VmHWM")
}

/// A size in a file of `/proc`, in bytes.
pub(crate) fn memory_field(file: &str, name: &str) -> Option<u64> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
}

fn file_system(directory: &Path) -> Option<String> {
    let (directory, mounts) = (directory.canonicalize().ok()?, std::fs::read_to_string("/proc/mounts").ok()?);
    let holders = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        let (point, kind) = (words.next()?, words.next()?);
        directory.starts_with(point).then_some((point.len(), kind))
    });
    holders.max_by_key(|(depth, _)| *depth).map(|(_, kind)| kind.to_owned())
}
