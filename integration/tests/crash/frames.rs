use geminga_integration::{Server, within};
use geminga_protocol::messaging::MessagingClient;
use geminga_protocol::rpc::{self, Connection, ServiceId, Tcp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::greeted;

fn frame(head_bytes: u32, payload_bytes: u32, body: &[u8]) -> Vec<u8> {
    [&head_bytes.to_be_bytes(), &payload_bytes.to_be_bytes(), body].concat()
}

#[tokio::test]
async fn a_bad_frame_closes_its_own_connection_and_no_other() {
    let server = Server::start("serve --region us --log warn,geminga_runtime=debug");
    // Unlike the typed client, this never reconnects.
    let bystander: Connection<MessagingClient> =
        rpc::connect(&Tcp, &server.url(), ServiceId::MESSAGING).await.unwrap();
    let lookup =
        async || bystander.lookup(rpc::context(), "t".parse().unwrap(), true).await.unwrap().unwrap();
    let route = lookup().await;
    let address_space = server.process().memory("VmPeak");

    // A call whose topic name claims to be 4 GiB long.
    let long_name = [0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f];
    for (bytes, reason) in [
        (frame(u32::MAX, u32::MAX, &[]), "is over"),
        (frame((1 << 20) + 1, 0, &[]), "is over"),
        (frame(1, (28 << 20) + 1, &[]), "is over"),
        (frame(2, 0, &[0, 0]), "is malformed"),
        (frame(7, 0, &long_name), "is malformed"),
        (frame(0, 3, b"abc"), "is malformed"),
        (frame(6, 0, &[0, 0, 1, b't', 1, 9]), "left over"),
    ] {
        let mut socket = greeted(&server).await;
        socket.write_all(&bytes).await.unwrap();
        expect_closed(&server, socket, reason).await;
        assert_eq!(lookup().await, route);
    }
    let mut socket = TcpStream::connect(server.url()).await.unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    expect_closed(&server, socket, "does not speak").await;
    assert_eq!(lookup().await, route);

    // Memory that is allocated and never touched shows here, and not in what is resident.
    assert!(server.process().memory("VmPeak") < address_space + (3 << 30));
    assert!(!server.process().stderr().contains("panicked"), "{}", server.process().stderr());
}

/// The reason shows that the server did not merely tire of waiting for the rest.
async fn expect_closed(server: &Server, mut socket: TcpStream, reason: &str) {
    let ended = format!("{} ended", socket.local_addr().unwrap());
    // It is a reset if the server left bytes unread.
    drop(within(socket.read_to_end(&mut Vec::new())).await);
    let log = server.process().wait_for_stderr(&ended);
    let line = log.lines().rfind(|line| line.contains(&ended)).unwrap();
    assert!(line.contains(reason), "{line}");
}
