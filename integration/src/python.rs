//! Tests written in Python, for other people's clients. They run in the environment that `integration/venv` makes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::Process;

const HOME: &str = env!("CARGO_MANIFEST_DIR");

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| python_of(None));

/// The interpreter of the tests' environment, or of the one with this name, which is made first if need be.
pub fn python_of(environment: Option<&str>) -> PathBuf {
    let made = Command::new(Path::new(HOME).join("venv")).args(environment).stderr(Stdio::inherit()).output();
    let made = made.expect("integration/venv can be run");
    assert!(made.status.success(), "integration/venv could not make the Python environment");
    Path::new(String::from_utf8_lossy(&made.stdout).trim_end()).join("python")
}

/// Runs a module, class or method of `unittest` from a folder of `integration/tests`. `GEMINGA` names the program.
pub fn python_test(folder: &str, name: &str) -> Command {
    let mut command = Command::new(&*PYTHON);
    command.current_dir(Path::new(HOME).join("tests").join(folder));
    command.env("PYTHONPATH", Path::new(HOME).join("tests"));
    command.args(["-B", "-u", "-m", "unittest", name]).env("GEMINGA", crate::program());
    command
}

/// Waits for a [`python_test`], fails unless it ran and passed, and returns what it printed.
#[track_caller]
pub fn passes(test: Process) -> String {
    let ended = test.wait();
    let printed = String::from_utf8_lossy(&ended.stdout).into_owned();
    assert!(ended.code == Some(0) && !ended.stderr.contains("Ran 0 tests"), "{printed}\n{}", ended.stderr);
    printed
}
