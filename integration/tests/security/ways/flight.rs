//! Arrow Flight's DoGet, with a topic's name as the ticket.

use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::rest::authorization;
use crate::security::matrix::{Attempt, Outcome, Proof};

pub async fn attempt(cell: &Attempt<'_>) -> Outcome {
    let (socket, topic) = (cell.network().connect(&cell.address).await.unwrap(), cell.topic());
    // gRPC's prefix, and a protobuf message of one field. Every byte of it is ASCII.
    let body =
        format!("\0\0\0\0{}\n{}{topic}", char::from(topic.len() as u8 + 2), char::from(topic.len() as u8));
    let request =
        hyper::Request::post(format!("https://{}/arrow.flight.protocol.FlightService/DoGet", cell.address));
    let request = authorization(cell)
        .into_iter()
        .fold(request, |request, value| request.header("authorization", value));
    let request = request.header("content-type", "application/grpc").body(body).unwrap();
    let call = async {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    let response = match call.await {
        // TLS itself refuses a certificate.
        Err(_) if cell.proof == Proof::Certificate => return Outcome::Unauthenticated,
        response => response.unwrap(),
    };
    // A call that is refused has its status in its headers, and one that streams has it in its trailers.
    match response.headers().get("grpc-status").map(|status| status.to_str().unwrap()) {
        None if response.status().is_success() => Outcome::Done,
        Some("7") => Outcome::Forbidden,
        Some("16") => Outcome::Unauthenticated,
        _ => panic!("{response:?}"),
    }
}
