//! What a server refuses to start as, whom it refuses to be driven by, and its limits on strangers.

use futures::future::join_all;
use geminga_integration::{Keys, Process, Secured, Server, geminga, within};
use geminga_protocol::limits::HANDSHAKE_BYTES_MAX;
use geminga_protocol::rpc::{ServiceId, Tcp, handshake};
use geminga_runtime::server::HANDSHAKE_TIME_MAX;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::{Tls, bearer, http};

#[test]
fn settings_that_would_protect_less_than_they_seem_to_are_refused() {
    let (keys, other) = (Keys::generate(), Keys::generate());
    keys.write("short", "secret");
    keys.write("other.pem", other.read("ca.pem"));
    // The address is one for documentation, which no machine has, so nothing could ever listen on it.
    for (flags, code, words) in [
        ("--bind 192.0.2.1", 2, "--insecure"),
        ("--bind 192.0.2.1 --tls-cert @node.pem --tls-key @node.key", 2, "--insecure"),
        ("--bind 192.0.2.1 --users @users --superusers all --anonymous-role all", 2, "--insecure"),
        ("--bind 192.0.2.1 --insecure", 1, "cannot listen"),
        (
            "--bind 192.0.2.1 --users @users --tls-cert @node.pem --tls-key @node.key --tls-only",
            1,
            "cannot listen",
        ),
        ("--superusers root", 2, "without authentication"),
        ("--tls-only", 2, "--tls-cert"),
        ("--tls-cert @node.pem", 2, "go together"),
        ("--client-ca @ca.pem", 2, "--tls-cert"),
        ("--users @users --etcd 127.0.0.1:1", 2, "--tls-ca"),
        ("--etcd https://127.0.0.1:1", 2, "--etcd-ca"),
        ("--etcd 127.0.0.1:1 --etcd-ca @ca.pem", 2, "https://"),
        ("--token-secret-key @short", 1, "shorter than"),
        ("--token-secret-key @node.key", 1, "half of a key pair"),
        ("--token-public-key @token.key", 1, "not a public key"),
        ("--users @short", 1, "line 1 is not a user"),
        ("--users @missing", 1, "cannot read"),
        ("--tls-cert @node.key --tls-key @node.pem", 1, "holds no certificate"),
        ("--tls-cert @root.pem --tls-key @root.key --tls-ca @ca.pem", 1, "OU=geminga-node"),
        ("--tls-cert @node.pem --tls-key @node.key --tls-ca @other.pem", 1, "does not vouch"),
    ] {
        let flags = flags.replace('@', &keys.path("").to_string_lossy());
        Process::run(&mut Server::prepare(&format!("serve --region us {flags}")).command(), "")
            .fails(code, &[words]);
    }
}

#[tokio::test]
async fn a_page_of_another_site_cannot_drive_the_admin_api() {
    let server = Server::start("serve --region us --http-hosts mq.example.com");
    let address = server.http_address();
    let own = format!("Origin: http://{address}\r\n");
    for (tenant, headers, status) in [
        ("a", "Origin: http://other.example.org\r\n", 403),
        ("b", "Sec-Fetch-Site: cross-site\r\n", 403),
        ("c", "Host: other.example.org\r\nOrigin: http://other.example.org\r\n", 403),
        ("d", &own, 204),
        ("e", "Host: mq.example.com\r\nOrigin: http://mq.example.com\r\n", 204),
        ("f", "Host: any.example.org\r\nUser-Agent: curl/8\r\n", 204),
    ] {
        let request = format!("PUT /admin/v2/tenants/{tenant}");
        assert_eq!(http(&Tcp, &address, &request, headers, "").await.0, status, "{headers}");
    }
    assert_eq!(server.run("tenant list", "").ok(), "d\ne\nf\npublic\n");
}

#[tokio::test]
async fn stalled_handshakes_on_every_port_hold_nobody_up_and_are_closed() {
    let secured = Secured::start("dev --regions us");
    let (start, mut stalled) = (Instant::now(), Vec::new());
    for listener in [
        "native",
        "native-tls",
        "pulsar",
        "pulsar-tls",
        "kafka",
        "kafka-tls",
        "flight",
        "peer",
        "http",
        "https",
    ] {
        let mut socket = TcpStream::connect(secured.server.address(listener, 0)).await.unwrap();
        socket.write_all(if listener == "http" { b"G" } else { b"\x16" }).await.unwrap();
        stalled.push(socket);
    }
    let tls = Tls::new(&secured.keys, None);
    for path in ["GET /health", "GET /ready"] {
        assert_eq!(http(&tls, &secured.server.address("https", 0), path, "", "").await.0, 200);
    }
    secured.client("stranger").await;
    let closed_after = async |mut socket: TcpStream| {
        drop(socket.read_to_end(&mut Vec::new()).await);
        start.elapsed()
    };
    let times = within(join_all(stalled.into_iter().map(closed_after))).await;
    // Less would be another reason. Pulsar's own limit on silence is as long as the test's patience.
    assert!(times.iter().all(|time| *time >= HANDSHAKE_TIME_MAX), "{times:?}");
}

#[tokio::test]
async fn a_role_with_no_right_cannot_make_the_admin_api_wait_for_a_body() {
    let secured = Secured::start("serve --region us --anonymous-role nobody");
    for (request, status) in [("GET /admin/v2/tenants", 200), ("PUT /admin/v2/tenants/t", 403)] {
        let mut socket = TcpStream::connect(secured.server.http_address()).await.unwrap();
        socket
            .write_all(format!("{request} HTTP/1.0\r\nContent-Length: 9\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut start = [0; 12];
        within(socket.read_exact(&mut start)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&start), format!("HTTP/1.0 {status}"), "{request}");
    }
}

#[test]
fn checking_a_file_warns_of_an_etcd_that_is_a_way_round_the_rights() {
    let keys = Keys::generate();
    for (lines, warning) in [
        ("etcd = ['https://127.0.0.1:1']\nusers = '@users'", None),
        ("etcd = ['https://127.0.0.1:1']\nclient-ca = '@ca.pem'", Some("any client's certificate opens")),
        ("global-etcd = ['127.0.0.1:1']\nusers = '@users'", Some("--global-etcd has no TLS")),
        ("etcd = ['127.0.0.1:1']", None),
    ] {
        let node = "region = 'us'\ntls-cert = '@node.pem'\ntls-key = '@node.key'\ntls-ca = '@ca.pem'";
        keys.write("file", format!("{node}\n{lines}").replace('@', &keys.path("").to_string_lossy()));
        let ended = Process::run(geminga("config check").arg(keys.path("file")), "");
        let log = ended.stderr.clone();
        assert!(warning.map_or(log.is_empty(), |words| log.contains(words)), "{lines}: {log}");
        ended.ok();
    }
}

#[tokio::test]
async fn a_large_request_is_refused_before_authentication() {
    let secured = Secured::start("serve --region us --log warn,geminga_runtime=debug");
    let size = (HANDSHAKE_BYTES_MAX as u32 + 8).to_be_bytes();
    for (listener, start) in [
        ("native", size.to_vec()),
        ("kafka", [size, [0, 17, 0, 1]].concat()),
        ("pulsar", [size, [0, 0, 0, 9]].concat()),
    ] {
        let mut socket = TcpStream::connect(secured.server.address(listener, 0)).await.unwrap();
        if listener == "native" {
            handshake::offer(&mut socket, ServiceId::MESSAGING).await.unwrap();
        }
        socket.write_all(&start).await.unwrap();
        let ended = format!("{} ended", socket.local_addr().unwrap());
        let log = secured.server.process().wait_for_stderr(&ended);
        assert!(log.lines().any(|line| line.contains(&ended) && line.contains(" limit")), "{log}");
    }
    let (address, padded) =
        (secured.server.http_address(), |bytes| format!("Padding: {}\r\n", "x".repeat(bytes)));
    let token = bearer(&secured.keys.token("root"));
    assert_eq!(http(&Tcp, &address, "GET /admin/v2/tenants", &(padded(60_000) + &token), "").await.0, 200);
    let (status, _) = http(&Tcp, &address, "GET /admin/v2/tenants", &(padded(200_000) + &token), "").await;
    // The answer is lost if the connection is reset with the rest unread.
    assert!([0, 431].contains(&status), "{status}");
}
