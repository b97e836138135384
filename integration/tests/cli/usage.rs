//! What the program says with no server.

use geminga_integration::{Ended, Ports, Process, geminga};

fn run(arguments: &str) -> Ended {
    Process::run(&mut geminga(arguments), "")
}

#[test]
fn wrong_usage_is_one_line_and_exit_code_2() {
    for (arguments, words) in [
        ("topic create a/b", "\"a/b\" is not a valid topic name"),
        ("topic create a\x1b[2Jb", "not a valid topic name"),
        ("topic create t --retention-time 7", "with its unit"),
        ("topic update t --unset retention", "retention-time"),
        ("topic update t", "nothing to change"),
        ("produce t --acks most", "none, leader, all or regions:N"),
        ("produce t --key-field id", "--format csv or jsonl"),
        ("produce t --no-header", "--format csv"),
        ("produce t --format csv --columns a,,b", "empty name"),
        ("export t --output s3://bucket/t.parquet", "is a URL"),
        ("export t --output gs:/bucket/t --incremental", "is a URL"),
        ("serve --region us --data-dir s3://bucket/us", "is a URL"),
        ("consume t", "--subscription"),
        ("read t --from 2026-03-01", "earliest, latest, an offset"),
        ("prodcue t", "produce"),
        ("serve", "--region"),
        ("serve --region us --role broker", "--etcd"),
        ("serve --region us --default-replicas 3", "--etcd"),
        ("dev --memory-budget 256MiB", "memory"),
        ("topic list --user ann", "go together"),
        ("serve --region us --memory-budget 1MiB", "256.0 MiB"),
        ("dev --regions us,us", "twice"),
        ("bench --size 4", "16"),
    ] {
        let ended = run(arguments);
        assert!(!ended.stderr.contains('\x1b') && ended.stdout.is_empty(), "{ended:?}");
        ended.fails(2, &[words]);
    }
}

#[test]
fn an_unreachable_server_is_one_line_that_names_it() {
    let ports = Ports::claim();
    let url = ports.address(0);
    for command in ["produce t", "consume t -s s", "read t", "topic list", "cluster status", "bench"] {
        run(&format!("{command} --url {url}")).fails(1, &[&url]);
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    run("produce t --file /no/such.csv").fails(1, &["/no/such.csv", "No such file"]);
}

#[test]
fn help_and_completions_go_to_stdout() {
    assert!(run("produce --help").ok().contains("geminga produce orders --file"));
    assert!(run("completions bash").ok().contains("--retention-time"));
}
