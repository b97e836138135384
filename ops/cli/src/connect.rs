//! The flags that every client command has.

use std::time::Duration;

use geminga_client::{Client, InDoubt, Move};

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
    /// How long the region in use must fail its health checks before it is left
    #[arg(long, global = true, value_name = "TIME", default_value = "5s", value_parser = duration)]
    failover_after: Duration,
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
        let builder = Client::builder(&self.url).timeout(self.timeout).failover_after(self.failover_after);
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
