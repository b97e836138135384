//! A namespace's home on the command line: its flags, and its part of `geminga geo status`.

use geminga_client::Region;
use geminga_client::admin::{Failover, FailoverCause, GeoStatus, HomeSettings, HomeStatus, Limit};

use crate::terminal::{joined, printable, table};
use crate::values::{millis, plural, show_millis, show_time};

const NEVER: &str = "never";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Home")]
pub struct HomeFlags {
    /// The one region that writes. The others of --regions keep the same log, and one takes over if it is lost
    #[arg(long, value_name = "REGION")]
    home: Option<Region>,
    /// How many regions, the home among them, have each write before it is confirmed [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    sync_regions: Option<u8>,
    /// With fewer regions in sync than this, writes are refused [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    min_sync_regions: Option<u8>,
    /// How long the home may be silent before a region that is in sync takes over, or `never` [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = time_or_never)]
    failover_after: Option<Limit>,
}

pub fn time_or_never(text: &str) -> Result<Limit, String> {
    match text.eq_ignore_ascii_case(NEVER) {
        true => Ok(Limit::Unlimited),
        false => millis(text).map(Limit::Max).map_err(|advice| format!("{advice}, or {NEVER}")),
    }
}

impl HomeFlags {
    /// What they set, if anything.
    pub fn settings(self) -> Option<HomeSettings> {
        let settings = HomeSettings {
            home: self.home,
            sync_regions: self.sync_regions,
            min_sync_regions: self.min_sync_regions,
            failover_after_ms: self.failover_after,
        };
        (settings != HomeSettings::default()).then_some(settings)
    }
}

/// The rows of `namespace describe`.
pub fn fields(home: &HomeStatus) -> [(&'static str, String); 4] {
    let sync_regions = format!("{}, and at least {}", home.sync_regions, home.min_sync_regions);
    [
        ("Home", format!("{}, in term {}", home.home, home.term)),
        ("In sync", joined(&home.in_sync)),
        ("Sync regions", sync_regions),
        ("Failover after", home.failover_after_ms.get().map_or(NEVER.into(), show_millis)),
    ]
}

pub fn describe(status: &GeoStatus) -> String {
    let homes = status.homes.iter().map(|home| {
        let moving = home.moving_to.as_ref().map(|to| format!(", moving to {to}")).unwrap_or_default();
        let last = home.last_failover.as_ref().map(failover).unwrap_or_default();
        [
            home.namespace.to_string(),
            format!("{}{moving}", home.home),
            home.term.to_string(),
            joined(&home.in_sync),
            last,
        ]
    });
    let unprotected = status.homes.iter().filter_map(|home| {
        Some(format!("Unprotected: {}: {}\n\n", home.namespace, printable(home.unprotected.as_ref()?)))
    });
    let parts =
        status.set_aside.iter().flat_map(|aside| aside.partitions.iter().map(move |part| (aside, part)));
    let parts = parts.map(|(aside, part)| {
        let offsets = format!("{} to {}", part.offsets.start, part.offsets.end - 1);
        [
            aside.topic.to_string(),
            part.partition.to_string(),
            part.messages.to_string(),
            offsets,
            aside.trashed_as.to_string(),
        ]
    });
    let advice = status.set_aside.iter().map(|aside| {
        let (name, id) = (&aside.trashed_as, aside.id);
        format!(
            "Only this region has {} of {}. Get them with `geminga trash restore {name} --id {id} --as NEW`, or give them \
             up with `geminga trash purge {name} --id {id}`.\n\n",
            plural(aside.partitions.iter().map(|part| part.messages).sum(), "message"),
            aside.topic
        )
    });
    [
        table(["NAMESPACE", "HOME", "TERM", "IN SYNC", "LAST FAILOVER"], homes),
        unprotected.collect(),
        table(["SET ASIDE FROM", "PARTITION", "MESSAGES", "OFFSETS", "IN THE TRASH AS"], parts),
        advice.collect(),
    ]
    .concat()
}

fn failover(Failover { from, at, cause }: &Failover) -> String {
    let why = match cause {
        FailoverCause::Planned => "as planned",
        FailoverCause::Silence => "which fell silent",
        FailoverCause::DataLoss => "which had lost data",
        FailoverCause::Forced => "by force",
        _ => "for a cause that this build does not know",
    };
    format!("{} from {from}, {why}", show_time(*at))
}
