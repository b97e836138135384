//! A caller that is newer than its server, over a real connection.

use futures::future::BoxFuture;
use geminga_protocol::admin::AdminRequest;
use geminga_protocol::rpc::{Connection, Listener, Network, Payload, ServiceId, Tagged, context, handshake};
use geminga_protocol::{ErrorCode, Result};
use parking_lot::Mutex;
use tarpc::client::Channel;
use tarpc::context::Context;
use tarpc::server::Serve;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use super::*;
use crate::Budget;

#[derive(Clone, PartialEq, prost::Message)]
pub struct OldNumber {
    #[prost(uint64, tag = "1")]
    value: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct NewNumber {
    #[prost(uint64, tag = "1")]
    value: u64,
    #[prost(string, tag = "2")]
    unit: String,
}

#[tarpc::service]
trait Old {
    async fn double(number: Tagged<OldNumber>) -> Result<Tagged<OldNumber>>;
}

#[tarpc::service]
trait New {
    async fn double(number: Tagged<NewNumber>) -> Result<Tagged<NewNumber>>;
    async fn weigh(body: Payload) -> Result<u64>;
}

struct OldServer;

impl Old for OldServer {
    async fn double(self, _: Context, Tagged(number): Tagged<OldNumber>) -> Result<Tagged<OldNumber>> {
        Ok(Tagged(OldNumber { value: 2 * number.value }))
    }
}

/// A network with one connection to give.
#[derive(Debug)]
struct Wire(Mutex<Option<DuplexStream>>);

impl Network for Wire {
    fn connect<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async { Ok(Box::new(self.0.lock().take().unwrap()) as Box<dyn Socket>) })
    }

    fn listen<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }
}

fn wire() -> (Wire, DuplexStream) {
    let (near, far) = duplex(1 << 16);
    (Wire(Mutex::new(Some(near))), far)
}

#[tokio::test(start_paused = true)]
async fn an_unknown_method_is_refused_and_an_unknown_field_passed_over_on_one_connection() {
    let (wire, mut socket) = wire();
    tokio::spawn(async move {
        let share = Budget::new(64 << 20).control;
        let admission = Admission { payloads: share.clone(), control: share.clone(), replies: share };
        handshake::answer(&mut socket, &[ServiceId::LINK]).await?;
        serve_calls(Box::new(socket), &admission, |request, _| OldServer.serve().serve(context(), request))
            .await
    });
    let client: Connection<NewClient> = rpc::connect(&wire, "", ServiceId::LINK).await.unwrap();
    assert_eq!(client.version(), 2);

    let refusal = client.weigh(context(), Payload("body".into())).await.unwrap().unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::UNSUPPORTED);
    let number = Tagged(NewNumber { value: 21, unit: "m".into() });
    let Tagged(doubled) = client.double(context(), number).await.unwrap().unwrap();
    assert_eq!(doubled, NewNumber { value: 42, unit: String::new() });
}

/// A request or a reply of any method, by its number.
#[derive(Debug, Serialize, serde::Deserialize)]
struct Numbered<T>(u32, T);

impl tarpc::RequestName for Numbered<()> {
    fn name(&self) -> &str {
        "numbered"
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_would_hang_up_at_an_unknown_method_is_not_sent_one() {
    let (wire, mut server) = wire();
    // The handshake of version 1, and its verdict on the credentials.
    server.write_all(b"GMGA\x02\x00\x01\x00\x01\x00\x00\x00\x01\x00").await.unwrap();
    let client: Connection<Channel<Numbered<()>, Numbered<Result<()>>>> =
        rpc::connect(&wire, "", ServiceId::ADMIN).await.unwrap();
    server.read_exact(&mut [0; 14]).await.unwrap();
    let last = rpc::methods::<AdminRequest>().iter().position(|name| *name == "ChangeRights").unwrap() as u32;

    let Numbered(_, refusal) = client.call(context(), Numbered(last + 1, ())).await.unwrap();
    assert_eq!(refusal.unwrap_err().code(), ErrorCode::UNSUPPORTED);

    let _call = rpc::start(client.call(context(), Numbered(last, ())));
    let mut first_frame = [0; 10];
    server.read_exact(&mut first_frame).await.unwrap();
    assert_eq!(first_frame[..4], [0, 0, 0, 2]);
    assert_eq!(u32::from(first_frame[9]), last);
}
