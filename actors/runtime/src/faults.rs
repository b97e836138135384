//! Tells the operator of clients that are at fault, for every protocol, in few enough lines that no client can
//! fill the log.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::time::Duration;

use geminga_protocol::{Error, Remedy};
use tokio::time::Instant;

/// Within this time a port gives each warning once, and no more than [`WARNINGS_MAX`] in all.
const WINDOW: Duration = Duration::from_secs(60);
const WARNINGS_MAX: usize = 20;
/// A cause may quote a request.
const CAUSE_CHARS_MAX: usize = 400;

/// What a client did wrong, and in which request.
#[derive(Debug)]
struct Fault {
    request: String,
    cause: String,
}

impl Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.request, self.cause)
    }
}

impl std::error::Error for Fault {}

/// An error that blames the client for a request. A connection that ends with it leaves a warning.
pub fn fault(request: impl Display, cause: impl Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, Fault { request: request.to_string(), cause: cause.to_string() })
}

/// Names the request in an error that is the client's fault, unless it names one already.
pub fn during(request: impl Display, error: io::Error) -> io::Error {
    match blame(&error) {
        Some(cause) if !error.get_ref().is_some_and(|inner| inner.is::<Fault>()) => fault(request, cause),
        _ => error,
    }
}

/// What the client did wrong. It is `None` if the client has merely gone, or if the trouble is the server's.
pub(crate) fn blame(error: &io::Error) -> Option<String> {
    let inner = error.get_ref();
    if let Some(refusal) = inner.and_then(|inner| inner.downcast_ref::<Error>()) {
        return (refusal.remedy() != Remedy::Retry).then(|| refusal.to_string());
    }
    match error.kind() {
        _ if error.raw_os_error().is_some() => None,
        ErrorKind::TimedOut if inner.is_none() => Some("it sent nothing for too long".into()),
        ErrorKind::InvalidData
        | ErrorKind::Unsupported
        | ErrorKind::PermissionDenied
        | ErrorKind::TimedOut => Some(error.to_string()),
        _ => None,
    }
}

/// The warnings that one port has given lately.
#[derive(Debug, Default)]
pub(crate) struct Warnings {
    window_end: Option<Instant>,
    given: BTreeSet<String>,
    left_out: u64,
}

impl Warnings {
    /// The line to log, if one is due. `client` is what the peer is known by apart from its address.
    pub fn line(
        &mut self,
        deed: &str,
        peer: &str,
        client: &str,
        cause: &str,
        now: Instant,
    ) -> Option<String> {
        if self.window_end.is_none_or(|end| now >= end) {
            self.window_end = Some(now + WINDOW);
            self.given.clear();
        }
        let cause: String = cause.chars().take(CAUSE_CHARS_MAX).collect();
        // A client that connects again does so from another port.
        let host = peer.rsplit_once(':').map_or(peer, |(host, _)| host);
        if self.given.len() >= WARNINGS_MAX || !self.given.insert(format!("{host}{client}{cause}")) {
            self.left_out += 1;
            return None;
        }
        let line = format!("{deed} {peer}{client}: {cause}");
        Some(match std::mem::take(&mut self.left_out) {
            0 => line,
            count => format!("{line} (warnings left out since the last: {count})"),
        })
    }
}

#[cfg(test)]
mod tests {
    use geminga_protocol::ErrorCode;

    use super::*;

    #[test]
    fn a_warning_comes_once_a_minute_and_a_port_gives_only_so_many() {
        let (mut warnings, now) = (Warnings::default(), Instant::now());
        assert_eq!(warnings.line("closed", "a:1", "", "bad", now).unwrap(), "closed a:1: bad");
        assert_eq!(warnings.line("closed", "a:2", "", "bad", now), None);
        let others =
            (0..100).filter_map(|host| warnings.line("closed", &format!("{host}:1"), "", "bad", now));
        assert_eq!(others.count(), WARNINGS_MAX - 1);
        assert_eq!(
            warnings.line("closed", "a:3", "", "bad", now + WINDOW).unwrap(),
            "closed a:3: bad (warnings left out since the last: 81)"
        );
    }

    #[test]
    fn a_client_is_not_blamed_for_leaving_or_for_the_servers_trouble() {
        let blamed = |error| blame(&during("Fetch", during("Produce", error)));
        assert_eq!(blamed(ErrorKind::UnexpectedEof.into()), None);
        assert_eq!(blamed(io::Error::new(ErrorKind::InvalidData, Error::unavailable("etcd is away"))), None);
        let refused = io::Error::other(Error::new(ErrorCode::UNAUTHENTICATED, "wrong password"));
        assert_eq!(blamed(refused).unwrap(), "Produce: wrong password");
    }
}
