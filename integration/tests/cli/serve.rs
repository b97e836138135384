//! `serve` and `dev`: settings, signals, restarts and what stops them from starting.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use geminga_integration::{PATIENCE, Ports, Process, Server, Signal, geminga};

use super::{numbered, server};

fn http_get(address: &str, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response.split(' ').nth(1).unwrap().into()
}

#[test]
fn messages_and_acks_survive_every_way_of_stopping() {
    let mut server = server();
    for (round, (signal, code)) in
        (0..).zip([(Signal::KILL, None), (Signal::TERM, Some(0)), (Signal::INT, Some(0))])
    {
        server.run("produce t", numbered(100 * round..100 * (round + 1))).ok();
        let consumed = server.run("consume t -s s --from earliest --count 50", "").ok();
        assert_eq!(consumed, numbered(50 * round..50 * (round + 1)));
        let ended = server.stop(signal);
        assert_eq!(ended.code, code, "{}", ended.stderr);
        server.restart();
    }
    assert_eq!(server.run("read t", "").ok(), numbered(0..300));
}

#[test]
fn a_server_is_quiet_answers_http_and_outlives_a_hangup() {
    let mut server = server();
    server.process().signal(Signal::HUP);
    server.run("produce t", "a\n").ok();
    let statuses = ["/ready", "/health", "/other"].map(|path| http_get(&server.http_address(), path));
    assert_eq!(statuses, ["200", "200", "404"]);
    let ended = server.stop(Signal::TERM);
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_server_has_the_threads_that_it_is_given_and_works_with_one() {
    let threads = |count| {
        let server = Server::start(&format!("serve --region us --threads {count}"));
        server.run("produce t --compression zstd", numbered(0..100_000)).ok();
        assert_eq!(server.run("read t", "").ok(), numbered(0..100_000));
        std::fs::read_dir(format!("/proc/{}/task", server.process().id())).unwrap().count()
    };
    assert!(threads(1) < 100 && threads(100) > 100);
    Process::run(&mut geminga("serve --region us --threads 0"), "").fails(2, &["--threads"]);
}

#[test]
fn a_node_waits_for_an_etcd_that_is_down_and_says_so() {
    let etcd = Ports::claim();
    let mut server = Server::prepare(&format!("serve --region us --role broker --etcd {}", etcd.address(0)));
    server.spawn().wait_for_stderr("waiting for");
    assert_eq!(["/ready", "/health"].map(|path| http_get(&server.http_address(), path)), ["503", "200"]);
    assert_eq!(server.stop(Signal::TERM).code, Some(0));
    assert_eq!(std::fs::read_dir(server.directory()).unwrap().count(), 0);
}

#[test]
fn a_port_in_use_is_one_line() {
    let server = Server::prepare("serve --region us");
    let _taken = TcpListener::bind(server.url()).unwrap();
    Process::run(&mut server.command(), "").fails(1, &[&server.url(), "in use", "--native-port"]);
}

#[test]
fn a_data_directory_that_is_in_use_or_not_ours_is_one_line() {
    let mut server = server();
    let directory = server.directory().to_owned();
    let start =
        |arguments| Process::run(Server::prepare(arguments).command().arg("--data-dir").arg(&directory), "");
    start("serve --region us").fails(1, &[directory.to_str().unwrap(), "in use"]);
    server.kill();
    start("serve --region eu").fails(1, &["was made by `geminga serve --region us`"]);
    start("dev").fails(1, &["was made by `geminga serve --region us`"]);
    std::fs::write(directory.join("LABEL"), "geminga data directory, version 99\n").unwrap();
    start("serve --region us").fails(1, &["version 99"]);
}

#[test]
fn a_data_directory_that_has_lost_its_metadata_or_its_log_is_refused_and_can_be_restored() {
    let (mut server, aside) = (server(), tempfile::tempdir().unwrap());
    server.run("produce t", "kept\n").ok();
    server.kill();
    for name in ["metadata.redb", "storage"] {
        let (place, copy) = (server.directory().join(name), aside.path().join(name));
        std::fs::rename(&place, &copy).unwrap();
        if name == "storage" {
            Process::run(&mut server.command(), "").fails(1, &["storage is missing"]);
        } else {
            server.spawn().wait_for_stderr("the metadata store is empty");
            server.kill();
        }
        std::fs::rename(copy, place).unwrap();
    }
    server.restart();
    assert_eq!(server.run("read t", "").ok(), "kept\n");
}

#[test]
fn a_flag_wins_over_a_variable_which_wins_over_the_file() {
    let (ports, scratch) = (Ports::claim(), tempfile::tempdir().unwrap());
    let settings = format!(
        "region = 'file'\nnative-port = {}\nhttp-port = 'off'\npulsar-port = 'off'\nkafka-port = 'off'\nflight-port = 'off'\n",
        ports.port(0)
    );
    std::fs::write(scratch.path().join("g.toml"), settings).unwrap();
    for (flag, variable, region) in
        [("", None, "file"), ("", Some("env"), "env"), ("--region flag", Some("env"), "flag")]
    {
        let mut command =
            geminga(&format!("serve --config g.toml --port-offset 5 --data-dir {region} {flag}"));
        command.current_dir(&scratch).envs(variable.map(|region| ("GEMINGA_REGION", region)));
        let server = Process::spawn(&mut command);
        server.wait_for_stdout(" is ready");
        let listed = Process::run(&mut geminga(&format!("region list --url {}", ports.address(5))), "");
        assert_eq!(listed.ok().trim(), region);
    }
}

#[test]
fn a_wrong_setting_in_the_file_is_refused_with_its_line() {
    let scratch = tempfile::tempdir().unwrap();
    for (line, words) in [
        ("data_dir = 'x'", "\"data_dir\" is not a setting"),
        ("native-port = 70000", "70000"),
        ("zone = ['a']", "array"),
        ("zone = a b", "quoted"),
    ] {
        std::fs::write(scratch.path().join("g.toml"), format!("region = 'us'\n\n{line}\n")).unwrap();
        let mut command = Server::prepare("serve --config g.toml").command();
        Process::run(command.current_dir(&scratch), "").fails(2, &["g.toml, line 3", words]);
    }
}

#[test]
fn dev_serves_each_region_ten_ports_further() {
    let mut server = Server::start("dev");
    let banner = server.process().wait_for_stdout("geminga consume");
    for (index, region) in (0..).zip(["us", "eu", "ap"]) {
        let url = server.region_url(index);
        assert!(banner.contains(&url), "{banner}");
        assert_eq!(server.run(&format!("cluster status --json --url {url}"), "").json()["region"], region);
    }
    assert_eq!(server.stop(Signal::INT).code, Some(0));
}
