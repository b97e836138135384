//! A connection that is closed for its client's fault leaves one warning, which says who, in what and why.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use geminga_integration::{Keys, PATIENCE, Process, Server};

/// Sends bytes, waits until the server has closed the connection, and returns the client's address.
fn closed_after(address: &str, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    // It is a reset if the server left bytes unread.
    drop(socket.read_to_end(&mut Vec::new()));
    socket.local_addr().unwrap().to_string()
}

/// Waits for a warning that has `text`, and returns every line that has it.
#[track_caller]
fn warnings(server: &Server, text: &str) -> Vec<String> {
    let log = server.process().wait_for_stderr(text);
    let lines: Vec<_> = log.lines().filter(|line| line.contains(text)).map(String::from).collect();
    assert!(lines.iter().all(|line| line.contains("WARN")), "{log}");
    lines
}

#[track_caller]
fn expect_warning(server: &Server, peer: &str, rest: &str) {
    let lines = warnings(server, &format!("closed the connection of {peer}"));
    assert!(lines.len() == 1 && lines[0].contains(&format!("{peer}{rest}")), "{lines:?}");
}

fn kafka_frame(key: u8, version: u8, client: &str, body: &[u8]) -> Vec<u8> {
    let rest = [&[0, key, 0, version, 0, 0, 0, 1, 0, client.len() as u8], client.as_bytes(), body].concat();
    [&(rest.len() as u32).to_be_bytes()[..], &rest].concat()
}

/// A command whose only field, if it has one, is the client's version.
fn pulsar_frame(number: u8, client: &str) -> Vec<u8> {
    let size = client.len() as u8;
    let command = [&[8, number, number << 3 | 2, size + 2, 10, size], client.as_bytes()].concat();
    let size = command.len() as u32;
    [&(size + 4).to_be_bytes()[..], &size.to_be_bytes(), &command].concat()
}

#[test]
fn each_port_names_the_client_the_request_and_the_cause_once() {
    let server = Server::start("serve --region us");
    let kafka = server.kafka_address(0);
    drop(TcpStream::connect(&kafka).unwrap());
    let newer = kafka_frame(3, 99, "a\nERROR \"b\"", &[]);
    let peer = closed_after(&kafka, &newer);
    expect_warning(
        &server,
        &peer,
        r#", client "a\nERROR \"b\"": Metadata v99: only versions 0 to 13 are served"#,
    );
    for _ in 0..5 {
        closed_after(&kafka, &newer);
    }
    let peer = closed_after(&kafka, &kafka_frame(99, 1, "c", &[]));
    expect_warning(&server, &peer, r#", client "c": API 99 v1: the API is not served"#);
    let peer = closed_after(&kafka, &kafka_frame(12, 0, "c", &[0]));
    expect_warning(&server, &peer, r#", client "c": Heartbeat v0: it is cut short"#);
    // With acks=0, no batch for partition 0 of topic t.
    let produce = [[255, 255, 0, 0], [0; 4], [0, 0, 0, 1], [0, 1, b't', 0], [0, 0, 1, 0], [0; 4]].concat();
    let peer = closed_after(&kafka, &kafka_frame(0, 7, "c", &[&produce[..], &[0; 3]].concat()));
    expect_warning(&server, &peer, r#", client "c": Produce v7: with acks=0, a batch for "t" is lost"#);
    assert_eq!(warnings(&server, "the kafka port").len(), 4);

    let connect = pulsar_frame(2, "Pulsar-Go");
    let peer = closed_after(&server.pulsar_address(0), &[&connect[..], &connect].concat());
    expect_warning(&server, &peer, r#", client "Pulsar-Go": Connect: a connected client does not send"#);

    let peer = closed_after(&server.url(), b"GET / HTTP/1.1\r\n\r\n");
    expect_warning(&server, &peer, ": the handshake: the peer does not speak Geminga's protocol");
    let peer = closed_after(&server.address("http", 0), &newer);
    expect_warning(&server, &peer, ": an HTTP request: invalid");
    let peer = closed_after(&server.address("flight", 0), b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    expect_warning(&server, &peer, ": HTTP/2: ");
    let (hello, no_credentials) = (b"GMGA\x01\0\x01\0\x02", [0, 0, 0, 1, 0]);
    let lookup_of_nothing = [0, 0, 0, 2, 0, 0, 0, 0, 0, 0];
    let peer = closed_after(&server.url(), &[&hello[..], &no_credentials, &lookup_of_nothing].concat());
    expect_warning(&server, &peer, ": reading a call: in Lookup, a frame is malformed");
}

/// Whether kcat gets the metadata over TLS, with a token and one of `shown`'s certificates in its key store.
fn kcat_connects(server: &Server, keys: &Keys, shown: &Keys, name: &str) -> bool {
    let (certificate, key) = shown.certificate(name);
    let mut kcat = Command::new("kcat");
    kcat.args(["-L", "-m", "3", "-b", &server.address("kafka-tls", 0)]);
    for setting in [
        "security.protocol=SASL_SSL".into(),
        "sasl.mechanism=PLAIN".into(),
        "sasl.username=token".into(),
        format!("sasl.password={}", keys.token("root")),
        format!("ssl.ca.location={}", keys.ca().display()),
        format!("ssl.certificate.location={}", certificate.display()),
        format!("ssl.key.location={}", key.display()),
    ] {
        kcat.args(["-X", &setting]);
    }
    Process::run(&mut kcat, "").code == Some(0)
}

#[test]
fn a_certificate_that_is_refused_is_logged_with_the_cause() {
    let keys = Keys::generate();
    // With no extensions, openssl makes X.509 v1.
    for arguments in [
        "req -new -key root.key -subj /CN=root -out old.csr",
        "x509 -req -in old.csr -CA ca.pem -CAkey ca.key -out old.pem",
    ] {
        Process::run(Command::new("openssl").args(arguments.split(' ')).current_dir(keys.path("")), "").ok();
    }
    keys.write("old.key", keys.read("root.key"));
    let server = Server::start(&format!("serve --region us {}", keys.flags()));
    for (shown, name, cause) in
        [(&keys, "old", "UnsupportedCertVersion"), (&Keys::generate(), "root", "Issuer")]
    {
        assert!(!kcat_connects(&server, &keys, shown, name));
        let lines = warnings(&server, cause);
        assert!(
            lines.len() == 1 && lines[0].contains("the TLS handshake: its certificate is refused"),
            "{lines:?}"
        );
    }
}

#[test]
fn a_port_that_has_no_use_for_a_certificate_does_not_ask_for_one() {
    let (keys, strangers) = (Keys::generate(), Keys::generate());
    let flag = |(flag, file): (&str, &str)| format!(" --{flag} {}", keys.path(file).display());
    let own = [("tls-cert", "node.pem"), ("tls-key", "node.key"), ("token-secret-key", "token.key")]
        .map(flag)
        .concat();
    for more in [String::new(), flag(("tls-ca", "ca.pem"))] {
        let server = Server::start(&format!("serve --region us --superusers root{own}{more}"));
        assert!(kcat_connects(&server, &keys, &strangers, "root"), "with{more}");
    }
}
