//! The flags that every client command has.

use std::time::Duration;

use geminga_client::admin::Limit;
use geminga_client::{Client, InDoubt, Move};

use crate::admin::home::time_or_never;
use crate::credentials::CredentialFlags;
use crate::terminal::note;
use crate::values::{choice, duration};

const IN_DOUBT: &[(&str, InDoubt)] = &[("report", InDoubt::Report), ("resend", InDoubt::Resend)];

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection", next_display_order = 900)]
pub struct Connection {
    /// Any brokers of one region. The port is 7650 unless it is given
    #[arg(
        long,
        global = true,
        env = "GEMINGA_URL",
        value_name = "HOST:PORT[,...]",
        default_value = "127.0.0.1"
    )]
    url: String,
    /// Brokers of a region to move to while those before it cannot store. Repeat it, or separate regions by ;
    #[arg(
        long,
        global = true,
        env = "GEMINGA_STANDBY",
        value_name = "HOST:PORT[,...]",
        value_delimiter = ';'
    )]
    standby: Vec<String>,
    /// How long the region in use must fail its health checks before it is left, or `never` [default: 5s]
    // `namespace update` has a flag of this name, and clap gives both one value. So they have one type, and no default here.
    #[arg(long, global = true, value_name = "TIME", value_parser = time_or_never)]
    failover_after: Option<Limit>,
    /// Return to a preferred region once it has been healthy this long [default: stay]
    #[arg(long, global = true, value_name = "TIME", value_parser = duration)]
    failback_after: Option<Duration>,
    /// Sends that the region left behind may have stored: fail, or send them again and risk duplicates
    #[arg(long, global = true, value_name = "WHAT", default_value = "report", value_parser = choice(IN_DOUBT))]
    in_doubt: InDoubt,
    /// How long a request or a send keeps trying
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub timeout: Duration,
    #[command(flatten)]
    credentials: CredentialFlags,
}

impl Connection {
    pub async fn open(&self) -> anyhow::Result<Client> {
        let mut builder = Client::builder(&self.url).timeout(self.timeout);
        if let Some(limit) = self.failover_after {
            builder = builder.failover_after(limit.get().map_or(Duration::MAX, Duration::from_millis));
        }
        let builder = self.standby.iter().fold(builder, |builder, addresses| builder.standby(addresses));
        let builder =
            self.failback_after.into_iter().fold(builder, |builder, span| builder.failback_after(span));
        Ok(self.credentials.apply(builder)?.in_doubt(self.in_doubt).on_move(announce).connect().await?)
    }
}

fn announce(Move { to, failure, .. }: &Move) {
    note(match failure {
        Some(failure) => format!("failing over to region {to}: {failure}"),
        None => format!("failing back to region {to}"),
    });
}
