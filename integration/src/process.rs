//! Programs run as processes: waited for by what they print, signalled, and killed when dropped.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::process::{Pid, Signal, kill_process};

use crate::PATIENCE;

/// The `geminga` program with these space-separated arguments, and none of the caller's settings for it.
pub fn geminga(arguments: &str) -> Command {
    let mut command = Command::new(program());
    let is_setting = |name: &str| name.starts_with("GEMINGA_") || name.starts_with("OTEL_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.args(arguments.split_whitespace());
    command
}

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// The `geminga` program: by default this package's binary, as seen from a test in `deps`.
pub fn program() -> PathBuf {
    let beside_the_test = || {
        let test = std::env::current_exe().expect("a test has a path");
        test.ancestors().nth(2).expect("a test is in target/PROFILE/deps").join("geminga-under-test")
    };
    PROGRAM.get_or_init(beside_the_test).clone()
}

/// Makes the harness run another build of `geminga`. Call it before anything is started.
pub fn use_program(path: PathBuf) {
    PROGRAM.set(path).expect("no program has been run yet");
}

/// What a process left behind.
#[derive(Debug)]
pub struct Ended {
    /// Its exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// All of its stdout.
    pub stdout: Vec<u8>,
    /// All of its stderr.
    pub stderr: String,
}

impl Ended {
    /// Its stdout, given that it exited with 0.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        String::from_utf8(self.stdout).expect("stdout is UTF-8")
    }

    /// Its stdout as one JSON document, given that it exited with 0.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).expect("stdout is JSON")
    }

    /// Checks that it exited with `code` and one line on stderr, which holds each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} not in {}", self.stderr);
    }
}

/// A running process. Every wait blocks the thread, and panics after [`PATIENCE`].
pub struct Process {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
}

impl Process {
    /// Gives it this long to close its standard output, for one that is known to outlast the usual patience.
    pub fn allow(&self, time: Duration) {
        self.stdout.wait_at_most(time, |_| false);
    }

    /// Starts a command with all three streams piped.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    /// Starts a command with stdin piped, and captures whichever other stream the caller has piped.
    pub fn spawn_with(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Self { stdin: child.stdin.take(), child, stdout, stderr }
    }

    /// Runs a command to its end with this input.
    #[track_caller]
    pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ended {
        let mut process = Self::spawn(command);
        let (mut stdin, input) = (process.stdin.take().expect("it is piped"), input.as_ref().to_vec());
        // A command that fails does not read all of its input.
        std::thread::spawn(move || drop(stdin.write_all(&input)));
        process.wait()
    }

    /// Reads its stderr from this stream, such as the far side of a terminal.
    pub fn capture_stderr(&mut self, stream: impl Read + Send + 'static) {
        self.stderr = Capture::of(Some(stream));
    }

    /// Its id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A figure of its `/proc/PID/status`, such as `VmHWM`, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.id())).expect("the process runs");
        let line =
            status.lines().find_map(|line| line.strip_prefix(field)).expect("the kernel has the field");
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().expect("it is a number of KiB") << 10
    }

    /// Writes to its stdin.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().expect("stdin is open").write_all(input.as_ref()).expect("the process reads");
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process has not been reaped");
    }

    /// Waits until its stdout holds `text`, and returns all of it so far.
    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) -> String {
        self.wait_for(&self.stdout, text)
    }

    /// Waits until its stderr holds `text`, and returns all of it so far.
    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> String {
        self.wait_for(&self.stderr, text)
    }

    /// Its stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Closes its stdin and waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> Ended {
        self.stdin = None;
        for capture in [&self.stdout, &self.stderr] {
            assert!(capture.wait(|captured| captured.closed), "the process does not end: {}", self.stderr());
        }
        let code = self.child.wait().expect("it is our child").code();
        Ended { code, stdout: std::mem::take(&mut self.stdout.0.0.lock().bytes), stderr: self.stderr() }
    }

    #[track_caller]
    fn wait_for(&self, capture: &Capture, text: &str) -> String {
        if !capture.wait(|captured| String::from_utf8_lossy(&captured.bytes).contains(text)) {
            self.stderr.wait_at_most(Duration::from_secs(1), |captured| captured.closed);
            panic!(
                "the process never printed {text:?}\nstdout: {}\nstderr: {}",
                self.stdout.text(),
                self.stderr()
            );
        }
        capture.text()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

#[derive(Default)]
struct Captured {
    bytes: Vec<u8>,
    closed: bool,
}

/// A stream that a thread reads to its end.
#[derive(Clone, Default)]
struct Capture(Arc<(Mutex<Captured>, Condvar)>);

impl Capture {
    fn of(stream: Option<impl Read + Send + 'static>) -> Self {
        let capture = Self::default();
        let shared = capture.0.clone();
        std::thread::spawn(move || {
            let (mut stream, mut block) = (stream, vec![0; 64 << 10]);
            while let Some(Ok(read @ 1..)) = stream.as_mut().map(|stream| stream.read(&mut block)) {
                shared.0.lock().bytes.extend_from_slice(&block[..read]);
                shared.1.notify_all();
            }
            shared.0.lock().closed = true;
            shared.1.notify_all();
        });
        capture
    }

    fn wait(&self, done: impl Fn(&Captured) -> bool) -> bool {
        self.wait_at_most(PATIENCE, done)
    }

    fn wait_at_most(&self, time: Duration, done: impl Fn(&Captured) -> bool) -> bool {
        let mut captured = self.0.0.lock();
        self.0.1.wait_while_for(&mut captured, |captured| !captured.closed && !done(captured), time);
        done(&captured)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.0.lock().bytes).into_owned()
    }
}
