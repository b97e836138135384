//! The log on stderr, as text or JSON. An event is one line, whatever the names and values in it hold.

use std::io::{self, Write};

use tracing::Dispatch;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal::{printable, printable_lines};
use crate::usage::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// One object a line
    Json,
}

pub fn start(filter: &str, format: LogFormat) -> Result<(), Usage> {
    log(filter, format, io::stderr)?.init();
    if format == LogFormat::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
    Ok(())
}

/// Checks the value of `--log`.
pub fn filter(text: &str) -> Result<String, Usage> {
    parse_filter(text).map(|_| text.into())
}

fn parse_filter(filter: &str) -> Result<EnvFilter, Usage> {
    // The spans of the first two libraries halve the rate of calls, so only naming them turns them on. The third warns
    // of every client that names an IP address in its handshake.
    EnvFilter::try_new(format!("warn,tarpc=off,ractor=off,rustls=error,{filter}"))
        .map_err(|error| Usage(format!("{filter:?} is not a log filter ({error}): use a level such as info")))
}

fn log<W: Write + 'static>(
    filter: &str,
    format: LogFormat,
    out: impl Fn() -> W + Send + Sync + 'static,
) -> Result<Dispatch, Usage> {
    let filter = parse_filter(filter)?;
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(move || Escaping(out(), format));
    // Reporting a closed stderr on stderr would panic.
    let log = log.with_ansi(false).log_internal_errors(false);
    Ok(match format {
        LogFormat::Text => log.into(),
        LogFormat::Json => log.json().flatten_event(true).into(),
    })
}

/// It is given each event whole, in one write.
struct Escaping<W>(W, LogFormat);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        let line = match self.1 {
            LogFormat::Text => printable(&text),
            // JSON itself escapes only what is below a space.
            LogFormat::Json => printable_lines(text.as_bytes()),
        };
        self.0.write_all((line + "\n").as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terminal::is_unprintable;

    const NAME: &str = "a\nERROR forged\r\x1b[2J\u{9b}\x7f\u{202e}é";

    fn logged(format: LogFormat) -> String {
        let (reader, writer) = io::pipe().unwrap();
        tracing::dispatcher::with_default(
            &log("", format, move || writer.try_clone().unwrap()).unwrap(),
            || {
                tracing::info!("this is below the default level");
                tracing::warn!(topic = %NAME, "cannot read {NAME}");
            },
        );
        io::read_to_string(reader).unwrap()
    }

    #[test]
    fn an_event_is_one_line_with_no_control_characters() {
        let (text, json) = (logged(LogFormat::Text), logged(LogFormat::Json));
        for line in [&text, &json] {
            assert!(!line.strip_suffix('\n').unwrap().contains(is_unprintable), "{line:?}");
        }
        assert!(text.contains(r"cannot read a\nERROR forged\r"), "{text}");
        let event: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(
            [&event["level"], &event["topic"], &event["message"]],
            ["WARN", NAME, &format!("cannot read {NAME}")]
        );
    }
}
