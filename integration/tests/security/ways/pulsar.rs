//! Pulsar's binary protocol.

use geminga_gateway_pulsar::commands::*;
use geminga_gateway_pulsar::frame::{Reader, encode};
use geminga_integration::within;
use geminga_protocol::rpc::Socket;
use geminga_runtime::MemoryPool;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};

use crate::security::matrix::{Attempt, Deed, Outcome, Proof};

pub const AUTHENTICATION: i32 = 3;
pub const AUTHORIZATION: i32 = 4;

pub struct Wire(Reader<ReadHalf<Box<dyn Socket>>>, WriteHalf<Box<dyn Socket>>);

impl Wire {
    /// `None` if the credentials are refused.
    pub async fn connect(socket: Box<dyn Socket>, method: &str, data: String) -> Option<Self> {
        let ((source, sink), share) = (tokio::io::split(socket), MemoryPool::new(1 << 20));
        let mut wire = Self(Reader::new(source, share.clone(), share), sink);
        let connect =
            Connect { auth_method: Some(method.into()), auth_data: Some(data.into()), ..Default::default() };
        match wire.ask(Command::Connect(connect)).await {
            Some(Command::Connected(_)) => Some(wire),
            Some(Command::Error(Failure { error: AUTHENTICATION, .. })) => None,
            // TLS itself refuses a certificate.
            None if method == "tls" => None,
            other => panic!("{other:?}"),
        }
    }

    pub async fn ask(&mut self, command: Command) -> Option<Command> {
        self.1.write_all(&encode(&command, 0)).await.ok()?;
        self.1.flush().await.ok()?;
        self.next().await
    }

    /// `None` once the connection is closed.
    pub async fn next(&mut self) -> Option<Command> {
        loop {
            match within(self.0.next()).await.ok()??.command {
                Command::Ping(_) => self.1.write_all(&encode(&Command::Pong(Empty {}), 0)).await.ok()?,
                command => return Some(command),
            }
        }
    }

    /// The code with which a command is refused, if it is.
    pub async fn refusal(&mut self, command: Command) -> Option<i32> {
        match self.ask(command).await.expect("the connection stays open") {
            Command::Error(failure) => Some(failure.error),
            Command::LookupResponse(response) => response.error,
            Command::PartitionsResponse(response) => response.error,
            Command::GetSchemaResponse(response) => response.error,
            Command::AddSchemaResponse(response) => response.error,
            Command::AddPartitionsResponse(response) | Command::AddSubscriptionsResponse(response) => {
                response.error
            }
            Command::Success(_) | Command::ProducerSuccess(_) | Command::TopicsResponse(_) => None,
            other => panic!("{other:?}"),
        }
    }
}

pub async fn attempt(cell: &Attempt<'_>) -> Outcome {
    let (method, data) = match cell.proof {
        Proof::Nothing => ("none", String::new()),
        Proof::Token => ("token", cell.token()),
        Proof::Password => ("basic", format!("{}:{}", cell.role, cell.password())),
        Proof::Certificate => ("tls", String::new()),
    };
    let socket = cell.network().connect(&cell.address).await.unwrap();
    let Some(mut wire) = Wire::connect(socket, method, data).await else { return Outcome::Unauthenticated };
    let topic = cell.topic();
    let command = match cell.deed {
        Deed::Describe => Command::Lookup(Lookup { topic, ..Default::default() }),
        Deed::Produce => Command::Producer(Producer { topic, ..Default::default() }),
        _ => Command::Subscribe(Subscribe {
            topic,
            subscription: "pulsar".into(),
            kind: 1,
            ..Default::default()
        }),
    };
    match wire.refusal(command).await {
        None => Outcome::Done,
        Some(AUTHORIZATION) => Outcome::Forbidden,
        Some(other) => panic!("error {other}"),
    }
}
