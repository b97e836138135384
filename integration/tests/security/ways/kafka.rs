//! Kafka's protocol, with SASL PLAIN. The user's name chooses the namespace.

use bytes::{Buf, BufMut, Bytes};
use geminga_protocol::rpc::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::security::matrix::{Attempt, Deed, Outcome, Proof};

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;
const SASL_AUTHENTICATION_FAILED: i16 = 58;
/// The start of `[topic [partition ...]]`, for partition 0 of `t`.
const PARTITION: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
const MEBIBYTE: [u8; 4] = (1u32 << 20).to_be_bytes();

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// The body of the reply, or `None` if the connection is closed.
async fn call(socket: &mut Box<dyn Socket>, api: u8, version: u8, body: &[&[u8]]) -> Option<Bytes> {
    let request = [&[0, api, 0, version, 0, 0, 0, 0, 0, 0][..], &body.concat()].concat();
    socket.write_all(&sized(&request)).await.ok()?;
    socket.flush().await.ok()?;
    let mut reply = vec![0; socket.read_u32().await.ok()? as usize];
    socket.read_exact(&mut reply).await.ok()?;
    Some(Bytes::from(reply).split_off(4))
}

async fn sign_in(cell: &Attempt<'_>) -> Option<Box<dyn Socket>> {
    let mut socket = cell.network().connect(&cell.address).await.unwrap();
    let (user, password) = match cell.proof {
        Proof::Token => (cell.namespace.into(), cell.token()),
        Proof::Password => (format!("{}/{}", cell.namespace, cell.role), cell.password()),
        Proof::Nothing | Proof::Certificate => (cell.namespace.into(), "-".into()),
    };
    // TLS itself refuses a certificate.
    let Some(mut mechanisms) = call(&mut socket, 17, 1, &[&string("PLAIN")]).await else {
        assert_eq!(cell.proof, Proof::Certificate);
        return None;
    };
    assert_eq!(mechanisms.get_i16(), 0);
    let message = sized(format!("\0{user}\0{password}").as_bytes());
    match call(&mut socket, 36, 0, &[&message]).await.unwrap().get_i16() {
        0 => Some(socket),
        SASL_AUTHENTICATION_FAILED => None,
        other => panic!("error {other}"),
    }
}

/// A batch of one record with no key and the value `k`.
fn batch() -> Vec<u8> {
    // Attributes, the last offset and two times, then no producer, and the count.
    let checked = [&[0; 22][..], &[0xff; 14], &[0, 0, 0, 1], b"\x0e\0\0\0\x01\x02k\0"].concat();
    let mut rest = vec![0, 0, 0, 0, 2];
    rest.put_u32(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, &checked) as u32);
    [&[0; 8][..], &sized(&[rest, checked].concat())].concat()
}

/// Judges the error code that follows `marker` in a reply.
fn outcome(reply: Option<Bytes>, marker: &[u8]) -> Outcome {
    let reply = reply.expect("the connection stays open");
    judge(&reply[memchr::memmem::find(&reply, marker).unwrap() + marker.len()..])
}

fn judge(mut code: &[u8]) -> Outcome {
    match code.get_i16() {
        0 => Outcome::Done,
        TOPIC_AUTHORIZATION_FAILED | GROUP_AUTHORIZATION_FAILED => Outcome::Forbidden,
        other => panic!("error {other}"),
    }
}

pub async fn topics(cell: &Attempt<'_>) -> Outcome {
    let Some(socket) = &mut sign_in(cell).await else { return Outcome::Unauthenticated };
    let (one, patience) = (&1u32.to_be_bytes(), &30_000u32.to_be_bytes());
    match cell.deed {
        Deed::Describe => {
            let reply = call(socket, 3, 1, &[one, &string("t")]).await.unwrap();
            judge(&reply[memchr::memmem::rfind(&reply, &string("t")).unwrap() - 2..])
        }
        Deed::Produce => {
            outcome(call(socket, 0, 3, &[&[0xff; 4], patience, PARTITION, &sized(&batch())]).await, PARTITION)
        }
        Deed::Consume => {
            let request = [&[0xff; 4][..], &[0; 8], &MEBIBYTE, &[0], PARTITION, &[0; 8], &MEBIBYTE];
            outcome(call(socket, 1, 4, &request).await, PARTITION)
        }
        _ => {
            let name = string(&cell.new_name());
            outcome(call(socket, 19, 2, &[one, &name, one, &[0, 1], &[0; 8], patience, &[0]]).await, &name)
        }
    }
}

/// Commits an offset for a group that has no members.
pub async fn groups(cell: &Attempt<'_>) -> Outcome {
    let Some(socket) = &mut sign_in(cell).await else { return Outcome::Unauthenticated };
    let request =
        [&string("group")[..], &[0xff; 4], &string(""), &[0xff; 8], PARTITION, &[0; 8], &string("")];
    outcome(call(socket, 8, 2, &request).await, PARTITION)
}
