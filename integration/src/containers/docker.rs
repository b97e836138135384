//! Calls to the `docker` program.

use std::process::{Command, Output, Stdio};

/// `docker` with these space-separated arguments.
pub(super) fn docker(arguments: &str) -> Command {
    let mut command = Command::new("docker");
    command.args(arguments.split_whitespace());
    command
}

/// Runs a command, and returns its stdout, or what went wrong.
pub(super) fn attempt(command: &mut Command) -> Result<String, String> {
    match command.stdin(Stdio::null()).output() {
        Ok(Output { status, stdout, .. }) if status.success() => {
            Ok(String::from_utf8_lossy(&stdout).trim().into())
        }
        Ok(Output { stderr, .. }) => Err(format!("{command:?}: {}", String::from_utf8_lossy(&stderr).trim())),
        Err(error) => Err(format!("{command:?}: {error}")),
    }
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub(super) fn insist(command: &mut Command) -> String {
    attempt(command).unwrap_or_else(|error| panic!("{error}"))
}

/// Whether there is an engine. If not, it says that the test is skipped, or under `CI=true` fails it.
pub(super) fn is_running() -> bool {
    let Err(error) = attempt(&mut docker("version")) else { return true };
    crate::skip("a Docker engine", &error);
    false
}
