//! Tests that need what a machine may lack.

use std::io::Write;

/// Says that the running test is skipped for lack of something, or under `CI=true` fails it.
pub fn skip(needed: &str, why: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "CI needs {needed}: {why}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // The test runner hides what `eprintln!` prints for a test that passes.
    drop(writeln!(std::io::stderr(), "\n*** SKIPPED {test}: it needs {needed}. {why} ***"));
}
