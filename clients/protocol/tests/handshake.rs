//! The first bytes of a connection.

use std::io::{self, ErrorKind};

use geminga_protocol::access::Credentials;
use geminga_protocol::limits::HANDSHAKE_BYTES_MAX;
use geminga_protocol::rpc::ServiceId;
use geminga_protocol::rpc::handshake::{Agreed, admit, answer, offer, refusal, sign_in};
use geminga_protocol::{Error, ErrorCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

const OFFERED: &[ServiceId] = &[ServiceId::MESSAGING, ServiceId::ADMIN];

/// What a server makes of `hello`, and what it says.
async fn greet(hello: &[u8]) -> (io::Result<Agreed>, [u8; 9]) {
    let (mut client, mut server) = duplex(64);
    client.write_all(hello).await.unwrap();
    let (agreed, mut reply) = (answer(&mut server, OFFERED).await, [0; 9]);
    client.read_exact(&mut reply).await.unwrap();
    (agreed, reply)
}

#[tokio::test]
async fn both_sides_agree_on_a_service_that_is_offered_and_on_no_other() {
    for (service, offered) in [(ServiceId::ADMIN, true), (ServiceId::STORAGE, false)] {
        let (mut client, mut server) = duplex(64);
        let (asked, agreed) = tokio::join!(offer(&mut client, service), answer(&mut server, OFFERED));
        let expected = if offered { Ok(Agreed { service, version: 2 }) } else { Err(ErrorKind::Unsupported) };
        assert_eq!(asked.map(|version| Agreed { service, version }).map_err(|error| error.kind()), expected);
        assert_eq!(agreed.map_err(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn a_newer_client_that_still_speaks_this_version_is_served() {
    let (agreed, reply) = greet(b"GMGA\x01\x00\x01\x00\x09").await;
    assert_eq!(agreed.unwrap(), Agreed { service: ServiceId::MESSAGING, version: 2 });
    assert_eq!(&reply, b"GMGA\x01\x00\x01\x00\x02");
}

#[tokio::test]
async fn version_1_is_still_spoken_with_clients_in_both_directions() {
    let (agreed, reply) = greet(b"GMGA\x02\x00\x01\x00\x01").await;
    assert_eq!((agreed.unwrap().version, &reply), (1, b"GMGA\x02\x00\x01\x00\x02"));
    let (mut client, mut server) = duplex(64);
    server.write_all(b"GMGA\x02\x00\x01\x00\x01").await.unwrap();
    assert_eq!(offer(&mut client, ServiceId::ADMIN).await.unwrap(), 1);
}

#[tokio::test]
async fn a_node_of_version_1_is_refused_by_name_whichever_side_calls() {
    let named = "the peer runs an older Geminga, which speaks protocol version 1, and this build speaks version 2: \
                 upgrade the peer";
    for (service, id) in [(ServiceId::STORAGE, 3), (ServiceId::LINK, 4)] {
        let (mut old, mut new) = duplex(64);
        old.write_all(&[b"GMGA", &[id, 0, 1, 0, 1][..]].concat()).await.unwrap();
        assert_eq!(answer(&mut new, &[service]).await.unwrap_err().to_string(), named);
        let mut reply = [0; 9];
        old.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"GMGA\x00\x00\x02\x00\x02");

        old.write_all(b"GMGA\x00\x00\x01\x00\x01").await.unwrap();
        assert_eq!(offer(&mut new, service).await.unwrap_err().to_string(), named);
    }
}

#[tokio::test]
async fn a_client_with_no_version_in_common_is_told_which_are_spoken() {
    let (agreed, reply) = greet(b"GMGA\x01\x00\x07\x00\x09").await;
    assert!(agreed.unwrap_err().to_string().contains("versions 7 to 9"));
    assert_eq!(&reply, b"GMGA\x00\x00\x01\x00\x02");
}

#[tokio::test]
async fn another_protocol_is_refused_by_either_side() {
    assert_eq!(greet(b"GET / HTTP/1.1\r\n").await.0.unwrap_err().kind(), ErrorKind::Unsupported);
    let (mut client, mut server) = duplex(64);
    server.write_all(b"HTTP/1.1 400 Bad Request\r\n").await.unwrap();
    assert_eq!(offer(&mut client, ServiceId::MESSAGING).await.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[tokio::test]
async fn the_server_hears_the_credentials_and_the_client_the_verdict() {
    let refused = Error::new(ErrorCode::UNAUTHENTICATED, "no");
    for verdict in [Ok(7), Err(refused)] {
        let ((mut client, mut server), shown) = (duplex(64), Credentials::password("ann", "hunter2"));
        let judge = async |heard| {
            assert_eq!(heard, shown);
            verdict.clone()
        };
        let (signed, admitted) = tokio::join!(sign_in(&mut client, &shown), admit(&mut server, judge));
        assert_eq!(signed.map(|()| 7).map_err(|error| refusal(&error).unwrap()), verdict);
        assert_eq!(admitted.ok(), verdict.ok());
        assert_eq!(format!("{shown:?}"), r#"Password("ann", <secret>)"#);
    }
}

#[tokio::test]
async fn credentials_over_the_limit_are_refused_by_their_length() {
    let (mut client, mut server) = duplex(64);
    client.write_u32(HANDSHAKE_BYTES_MAX as u32 + 1).await.unwrap();
    let error = admit(&mut server, async |_| Ok(())).await.unwrap_err();
    assert_eq!(refusal(&error).unwrap().code(), ErrorCode::TOO_LARGE);
}
