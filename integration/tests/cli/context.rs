//! Saved contexts.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use geminga_integration::{Ended, Process, Secured, Server, geminga};

/// A command in a home directory of its own.
fn at(home: &Path, arguments: &str) -> Command {
    let mut command = geminga(arguments);
    command.env("HOME", home).env_remove("XDG_CONFIG_HOME").current_dir(home);
    command
}

fn run(home: &Path, arguments: &str) -> Ended {
    Process::run(&mut at(home, arguments), "")
}

#[test]
fn a_context_replaces_a_url_and_a_token_from_any_directory() {
    let (secured, home) = (Secured::start("serve --region eu"), tempfile::tempdir().unwrap());
    let (home, url, token) =
        (home.path(), secured.server.address("native-tls", 0), secured.keys.token("writer"));
    std::fs::copy(secured.keys.ca(), home.join("ca.pem")).unwrap();
    run(home, &format!("context set eu --url {url} --ca-file ca.pem --token {token}")).ok();
    let saved = home.join(".config/geminga/contexts.toml");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let mut produce = at(home, "produce orders --context eu");
    produce
        .current_dir("/")
        .env("GEMINGA_URL", "not an address")
        .env("GEMINGA_PASSWORD", "of another region");
    Process::run(&mut produce, "hello\n").ok();
    let listed = Process::run(at(home, "topic list").env("GEMINGA_CONTEXT", "eu"), "");
    assert_eq!(listed.ok(), "public/default/orders\n");
    run(home, "read orders --context eu").fails(1, &["writer"]);

    std::fs::write(home.join("reader.token"), secured.keys.token("reader")).unwrap();
    assert_eq!(run(home, "read orders --context eu --token-file reader.token").ok(), "hello\n");
    for arguments in ["context list", "context list --json", "read orders --context eu --help"] {
        assert!(!run(home, arguments).ok().contains(&token), "{arguments}");
    }
}

#[test]
fn a_context_from_the_variable_does_not_follow_another_url() {
    let (secured, home) = (Secured::start("serve --region eu"), tempfile::tempdir().unwrap());
    let (home, url) = (home.path(), secured.server.url());
    run(home, &format!("context set eu --url {url} --token {}", secured.keys.token("root"))).ok();
    let elsewhere = format!("topic list --url {url}");
    assert_eq!(Process::run(at(home, &elsewhere).env("GEMINGA_CONTEXT", "eu"), "").code, Some(1));
    run(home, &format!("{elsewhere} --context eu")).ok();
}

#[test]
fn contexts_are_listed_replaced_and_deleted() {
    let (server, home) = (Server::start("dev --regions us,eu"), tempfile::tempdir().unwrap());
    let (home, us, eu) = (home.path(), server.region_url(0), server.region_url(1));
    run(home, &format!("context set us --url {us}")).ok();
    run(home, &format!("context set eu --url {us} --timeout 5s")).ok();
    run(home, &format!("context set eu --url {eu} --standby {us}")).ok();
    let expected = serde_json::json!([
        {"name": "eu", "url": eu, "sets": ["standby"]},
        {"name": "us", "url": us, "sets": []},
    ]);
    assert_eq!(run(home, "context list --json").json(), expected);
    assert_eq!(run(home, "cluster status --json --context eu").json()["region"], "eu");
    assert_eq!(run(home, "cluster --context us status --json").json()["region"], "us");
    run(home, "context delete eu").ok();
    run(home, "topic list --context eu").fails(2, &["no context \"eu\"", "use us"]);
    run(home, "context delete eu").fails(2, &["no context \"eu\""]);
}

#[test]
fn a_wrong_context_is_refused_without_its_secret_and_left_as_it_is() {
    let home = tempfile::tempdir().unwrap();
    let (home, file) = (home.path(), home.path().join("c.toml"));
    run(home, "context set eu --token t").fails(2, &["needs a --url"]);
    for (text, code, words) in [
        ("[eu]\ntoken = hunter2\n", 1, "line 2"),
        ("token = 'hunter2'\n", 1, "under a [name]"),
        ("[eu]\nformat = 'hunter2'\n", 2, "\"format\""),
    ] {
        std::fs::write(&file, text).unwrap();
        let ended = Process::run(at(home, "read t --context eu").env("GEMINGA_CONTEXTS", &file), "");
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
        ended.fails(code, &["c.toml", words]);
    }
    std::fs::write(&file, "[eu").unwrap();
    Process::run(at(home, "context set us --url a").env("GEMINGA_CONTEXTS", &file), "").fails(1, &["line 1"]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "[eu");
}
