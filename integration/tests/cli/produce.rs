//! `produce`, checked by what `read` then finds.

use geminga_integration::{Process, Signal};
use serde_json::json;

use super::{numbered, objects, server};

#[test]
fn text_gives_the_same_messages_however_it_was_saved() {
    let server = server();
    let formats = [
        ("lines", "a é\nb\n", "a é\nb\n"),
        ("jsonl --key-field ID", "{\"id\": \"é\"}\n{\"id\":2}\n", "{\"id\": \"é\"}\n{\"id\":2}\n"),
        (
            "csv --key-field ID",
            "Orders\n\nid;note\n1;\"é\nb\"\n;\n2;x\n",
            "{\"id\":\"1\",\"note\":\"é\\nb\"}\n{\"id\":\"2\",\"note\":\"x\"}\n",
        ),
    ];
    for (topic, (format, text, expected)) in formats.into_iter().enumerate() {
        let windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.trim_end().into(), windows.into_bytes(), utf16] {
            server.run(&format!("produce t{topic} --format {format}"), saved).ok();
        }
        assert_eq!(server.run(&format!("read t{topic}"), "").ok(), expected.repeat(3));
    }
    let keys: Vec<_> =
        objects(server.run("read t2 --count 2 --format json", "")).iter().map(|m| m["key"].clone()).collect();
    assert_eq!(keys, ["1", "2"]);
}

#[test]
fn a_raw_file_larger_than_an_entry_comes_back_byte_for_byte() {
    let server = server();
    let bytes: Vec<u8> = b"\xff\xfe\r\n\0".iter().copied().cycle().take(11 << 20).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();
    Process::run(server.client("produce t --format raw --file").arg(file.path()), "").ok();
    assert!(server.run("read t --format raw", "").stdout == bytes);
}

#[test]
fn broken_input_names_its_line_and_what_was_confirmed_before_it() {
    let server = server();
    server
        .run("produce j --format jsonl", "1\n\n2\n{oops\n3\n")
        .fails(1, &["line 4", "2 messages were confirmed"]);
    assert_eq!(server.run("read j", "").ok(), "1\n2\n");
    server.run("produce c --format csv", "a,b\n1,2\n3\n").fails(1, &["line 3", "1 message was confirmed"]);
    let endless = format!("a\n{}", "x".repeat(1 << 20));
    server.run("produce l --max-line-size 1KiB", endless).fails(1, &["line 2", "longer than", "1 message"]);
}

#[test]
fn a_table_gives_every_row_or_names_the_flag_that_settles_its_header() {
    let server = server();
    let cases = [
        ("1,ida\n2,jo\n", "--no-header", "--columns column_1,who"),
        ("Saved,2026-05-06\n,who\n1,ida\n2,jo\n", "--header-line", "--header-line 2"),
        (",who\n1,ida\n2,jo\n", "", ""),
    ];
    for (topic, (table, advice, flags)) in cases.into_iter().enumerate() {
        let produce = format!("produce t{topic} --format csv");
        if !advice.is_empty() {
            server.run(&produce, table).fails(1, &["line 1", advice, "0 messages"]);
        }
        server.run(format!("{produce} {flags}").trim(), table).ok();
        let expected = [json!({"column_1": "1", "who": "ida"}), json!({"column_1": "2", "who": "jo"})];
        assert_eq!(objects(server.run(&format!("read t{topic}"), "")), expected);
    }
}

#[test]
fn a_line_is_sent_while_the_pipe_is_still_open() {
    let server = server();
    server.run("topic create t", "").ok();
    let reader = Process::spawn(&mut server.client("read t --follow"));
    let mut producer = Process::spawn(&mut server.client("produce t"));
    producer.write("first\n");
    reader.wait_for_stdout("first\n");
    producer.signal(Signal::INT);
    producer.wait_for_stderr("1 message was confirmed");
    producer.wait().fails(1, &["interrupted"]);
}

#[test]
fn keys_headers_and_partitions_show_in_json() {
    let server = server();
    server.run("topic create t --partitions 3", "").ok();
    let flags = "--partition 2 --key k --header a=1 --header a=x=y --compression zstd --json";
    assert_eq!(server.run(&format!("produce t {flags}"), b"\xff\n").json()["messages"], 1);
    let mut message = objects(server.run("read t --format json", "")).remove(0);
    let id = message["id"].take();
    assert!(id.as_str().is_some_and(|id| id.starts_with("us:") && id.ends_with("/2/0")), "{id}");
    assert!(message["publish_time"].take().as_str().is_some_and(|time| time.ends_with('Z')));
    let expected = json!({
        "topic": "public/default/t", "partition": 2, "offset": 0, "id": null, "origin": "us", "key": "k",
        "value_base64": "/w==", "headers": [["a", "1"], ["a", "x=y"]], "publish_time": null,
    });
    assert_eq!(message, expected);
    server.run("produce t --partition 3", "x\n").fails(1, &["partition 3"]);
}

#[test]
fn a_named_producer_that_numbers_its_messages_stores_a_file_once() {
    let server = server();
    for lines in [3, 5] {
        server.run("produce t --producer-name import --first-sequence 0", numbered(0..lines)).ok();
    }
    assert_eq!(server.run("read t", "").ok(), numbered(0..5));
}

#[test]
fn an_exclusive_producer_keeps_others_out() {
    let server = server();
    server.run("topic create t", "").ok();
    let mut first = Process::spawn(&mut server.client("produce t --access exclusive"));
    first.write("mine\n");
    server.run("read t --follow --count 1", "").ok();
    server.run("produce t", "theirs\n").fails(1, &["xclusive"]);
    first.wait().ok();
}

#[test]
fn a_refusal_ends_the_command_though_its_pipe_is_quiet() {
    let server = server();
    let mut producer = Process::spawn(&mut server.client("produce t --acks regions:4"));
    producer.write("first\n");
    producer.wait_for_stderr("cannot be met");
    server.run("produce t --regions mars", "a\n").fails(1, &["no region mars"]);
}

#[test]
fn a_second_run_says_how_many_were_stored_already() {
    let (server, command) = (server(), "produce t --producer-name p --first-sequence 0");
    assert!(!server.run(command, numbered(0..3)).stderr.contains("already"));
    assert!(server.run(command, numbered(0..5)).stderr.contains("had 3 already"));
}

#[test]
fn a_long_input_takes_no_more_memory_than_a_short_one() {
    let (server, megabyte) = (server(), format!("{}\n", "x".repeat(9999)).repeat(100));
    let mut producer = Process::spawn(&mut server.client("produce t --window 4MiB"));
    let peaks = [40, 360].map(|megabytes| {
        (0..megabytes).for_each(|_| producer.write(&megabyte));
        producer.memory("VmHWM")
    });
    assert!(peaks[1] < peaks[0] + (40 << 20), "{peaks:?}");
    assert!(producer.wait().stderr.contains("40000 messages confirmed"));
}

#[test]
fn a_send_that_the_server_never_confirms_fails_with_the_count() {
    let mut server = server();
    server.run("topic create t", "").ok();
    let mut producer = Process::spawn(&mut server.client("produce t --timeout 3s"));
    producer.write("first\n");
    server.run("consume t -s s --from earliest --count 1", "").ok();
    server.kill();
    producer.write("second\n");
    producer.wait().fails(1, &["confirmed"]);
}

#[test]
fn progress_is_drawn_on_a_terminal_only() {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    let server = server();
    assert_eq!(server.run("produce t", "a\n").stderr.lines().count(), 1);

    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let path = ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
    let terminal = std::fs::OpenOptions::new().write(true).open(path).unwrap();
    let mut producer = Process::spawn_with(server.client("produce t").env("TERM", "xterm").stderr(terminal));
    producer.write("a\n");
    // Input is still open, so only a progress line can say this.
    producer.capture_stderr(std::fs::File::from(screen));
    producer.wait_for_stderr("1 confirmed");
    producer.wait().ok();
}

#[test]
fn a_transaction_publishes_all_of_its_input_or_none() {
    let server = server();
    server.run("topic create t --partitions 3", "").ok();
    let (rows, command) =
        ("{\"id\":1}\n{\"id\":2}\n", "produce t --transaction --format jsonl --key-field id");
    server.run(command, format!("{rows}{{broken\n")).fails(1, &["line 3", "nothing was published"]);

    let mut interrupted = Process::spawn(&mut server.client(command));
    interrupted.write(rows);
    while server.run("transaction list --json", "").json() == json!([]) {
        assert_eq!(interrupted.stderr(), "");
    }
    interrupted.signal(Signal::INT);
    interrupted.wait_for_stderr("nothing was published");
    interrupted.wait().fails(1, &["interrupted"]);

    assert_eq!(server.run(&format!("{command} --json"), rows).json()["messages"], 2);
    server.run("read t --follow --count 2", "").ok();
    assert_eq!(server.run("read t", "").ok().lines().count(), 2);
    server.run(&format!("{command} --transaction-timeout 2h"), rows).fails(1, &["time-out"]);
}
