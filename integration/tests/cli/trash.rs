//! `trash`.

use geminga_integration::Server;
use serde_json::json;

use super::{backlog, numbered};
use crate::operating::advises;

#[test]
fn a_deleted_topic_is_listed_restored_and_purged() {
    let server = Server::start("serve --region us --log info");
    let run = |arguments: &str| server.run(arguments, "");
    server.run("produce t", numbered(0..5)).ok();
    run("consume t -s s --from earliest --count 3").ok();
    run("topic delete t").ok();
    server.run("produce t", numbered(5..6)).ok();
    run("topic delete t").ok();
    let listed = run("trash list --json").json();
    let kept_ms = listed[0]["expires"].as_u64().unwrap() - listed[0]["deleted"].as_u64().unwrap();
    assert_eq!(kept_ms / 60_000, 24 * 60);
    let first = listed[0]["id"].as_str().unwrap();
    assert_eq!((&listed[1]["topic"], &listed[1]["deleted_in"]), (&json!("public/default/t"), &json!("us")));
    assert!(run("trash list").ok().contains(first));

    run("trash purge t").fails(1, &["has 2 topics named", "--id"]);
    let restored = run(&format!("{} t", advises("trash restore")));
    assert!(restored.stderr.contains("the trash has 1 more named public/default/t"), "{restored:?}");
    assert_eq!(run("read t").ok(), numbered(5..6));
    run("trash restore t").fails(1, &["exists", "--as"]);
    run("trash restore t --as old --id nonsense").fails(1, &["nonsense"]);
    let done = run(&format!("trash restore t --as old --id {first} --json")).json();
    assert_eq!(done, json!({"done": "restored", "topic": "public/default/old"}));
    assert_eq!((run("read old").ok(), backlog(&server, "old", "s")), (numbered(0..5), 2));

    run("topic update t --trash-time 0").ok();
    for command in ["topic delete t", "topic delete old", "trash purge old"] {
        run(command).ok();
    }
    assert_eq!(run("trash list --json").json(), json!([]));
    run("trash purge old").fails(1, &["trash has no topic"]);

    run("topic create brief --trash-time 1s").ok();
    run("topic delete brief").ok();
    server.process().wait_for_stderr("its trash time is over");
    assert_eq!(run("trash list --json").json(), json!([]));
}
