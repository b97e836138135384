//! What a payload can do to a terminal: nothing.

use std::process::Command;

use geminga_integration::{Process, program};

use super::server;

#[test]
fn a_terminal_is_given_only_text_and_a_pipe_every_byte() {
    let (server, text) = (server(), "\x1b]0;title\x07\u{9b}2J\r\u{202e}\té");
    server.run("produce t --format raw", text).ok();
    server.run("produce t --format raw", b"\xff").ok();
    let on_terminal = |arguments: &str| {
        let line = format!("\"$PROGRAM\" {arguments} --url {} 2>/dev/null", server.url());
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).env("PROGRAM", program()).env("SHELL", "/bin/sh");
        Process::run(&mut script, "").ok().replace("\r\n", "\n")
    };
    let shown = "\\u001b]0;title\\u0007\\u009b2J\\u000d\\u202e\té";
    assert_eq!(on_terminal("read t"), format!("{shown}\n\\xff\n"));
    assert_eq!(on_terminal("consume t -s s --from earliest -n 1 --format raw"), shown);
    let objects = on_terminal("read t --format json");
    assert!(!objects.contains(['\u{9b}', '\u{202e}']), "{objects}");
    let first: serde_json::Value = serde_json::from_str(objects.lines().next().unwrap()).unwrap();
    assert_eq!(first["value"], text);
    assert_eq!(server.run("read t --format raw", "").stdout, [text.as_bytes(), b"\xff"].concat());
}
