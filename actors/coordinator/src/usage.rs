//! When a group was last used, and so when it may expire.

use std::time::Duration;

use bytes::Bytes;
use geminga_protocol::{Result, Timestamp};
use geminga_runtime::Time;

use crate::Protocol;
use crate::format::{decode, encode};

/// A commit from outside a group is noted only if the last note is this old, so a group may have been used that much later.
const NOTE_EVERY: Duration = Duration::from_secs(60);
/// A group that has never committed is forgotten this long after its members have gone, as in Kafka.
const UNCOMMITTED_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usage {
    /// What its members use, or last used. It is `None` if it has had none.
    pub(crate) members: Option<(Protocol, String)>,
    /// When it last had a member or took a commit here, or else when the coordinator learnt of it.
    at: Timestamp,
    /// False for a group that is known only by its commits from another region, or from an earlier release.
    pub(crate) is_used_here: bool,
    /// Whether it has been found to have commits since then.
    pub(crate) has_commits: bool,
    /// When to look again, if it was old enough here and could not expire.
    put_off_until: Option<Timestamp>,
}

impl Usage {
    pub(crate) fn used(members: Option<(Protocol, String)>, time: &Time) -> Self {
        Self { members, at: time.latest(), is_used_here: true, has_commits: false, put_off_until: None }
    }

    pub(crate) fn found(time: &Time) -> Self {
        Self { is_used_here: false, has_commits: true, ..Self::used(None, time) }
    }

    /// Whether it stands for a use at this time too.
    pub(crate) fn covers(&self, time: &Time) -> bool {
        self.is_used_here && !self.is_ahead(time) && time.latest() < self.at + NOTE_EVERY
    }

    /// Whether a wrong clock made it. It would keep the group until that time came.
    fn is_ahead(&self, time: &Time) -> bool {
        time.is_ahead(self.at)
    }

    /// For how long the group has surely not been used.
    pub fn idle(&self, time: &Time) -> Duration {
        time.age(self.at).saturating_sub(NOTE_EVERY)
    }

    /// As it is once the group has been found to have commits, which stay for now and perhaps for a `wait`.
    pub fn kept(&self, wait: Option<Duration>, time: &Time) -> Self {
        let at = if self.is_ahead(time) { time.latest() } else { self.at };
        Self { at, has_commits: true, put_off_until: wait.map(|wait| time.now() + wait), ..self.clone() }
    }

    /// When to look whether the group can go, if groups are kept for `retention`.
    pub(crate) fn review_at(&self, retention: Option<Duration>, time: &Time) -> Option<Timestamp> {
        let expires = retention.map(|retention| {
            let aged = time.when_aged(self.at, retention.saturating_add(NOTE_EVERY));
            // No wait is longer than the retention, unless that has been shortened or a wrong clock has set it.
            self.put_off_until
                .filter(|until| *until <= time.now() + retention)
                .map_or(aged, |until| aged.max(until))
        });
        let is_empty = (!self.has_commits).then(|| time.when_aged(self.at, UNCOMMITTED_TIME));
        let is_wrong = self.is_ahead(time).then(|| time.now());
        expires.into_iter().chain(is_empty).chain(is_wrong).min()
    }

    pub(crate) fn encode(&self) -> Bytes {
        let (protocol, protocol_type) = self.members.clone().unzip();
        encode(StoredUsage {
            is_of_consumer_protocol: protocol == Some(Protocol::Consumer),
            is_share_group: protocol == Some(Protocol::Share),
            protocol_type,
            at: self.at.0,
            is_used_here: self.is_used_here,
            has_commits: self.has_commits,
            put_off_until: self.put_off_until.map(|until| until.0),
        })
    }

    pub(crate) fn decode(value: &[u8]) -> Result<Self> {
        let stored: StoredUsage = decode(value)?;
        let protocol = match (stored.is_share_group, stored.is_of_consumer_protocol) {
            (true, _) => Protocol::Share,
            (false, true) => Protocol::Consumer,
            (false, false) => Protocol::Classic,
        };
        Ok(Self {
            members: stored.protocol_type.map(|protocol_type| (protocol, protocol_type)),
            at: Timestamp(stored.at),
            is_used_here: stored.is_used_here,
            has_commits: stored.has_commits,
            put_off_until: stored.put_off_until.map(Timestamp),
        })
    }
}

#[derive(prost::Message)]
struct StoredUsage {
    #[prost(bool, tag = "1")]
    is_of_consumer_protocol: bool,
    /// It is absent if the group has had no members.
    #[prost(string, optional, tag = "2")]
    protocol_type: Option<String>,
    #[prost(uint64, tag = "3")]
    at: u64,
    #[prost(bool, tag = "4")]
    is_used_here: bool,
    #[prost(bool, tag = "5")]
    has_commits: bool,
    #[prost(uint64, optional, tag = "6")]
    put_off_until: Option<u64>,
    #[prost(bool, tag = "7")]
    is_share_group: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn day(count: u32) -> Time {
        Time::at(Timestamp(0) + count * DAY)
    }

    #[test]
    fn a_group_is_looked_at_once_for_commits_and_then_when_it_may_expire() {
        let usage = Usage::used(None, &day(1));
        assert_eq!(usage.review_at(None, &day(1)), Some(day(1).now() + UNCOMMITTED_TIME));
        let usage = usage.kept(None, &day(2));
        assert_eq!(usage.review_at(None, &day(2)), None);
        assert_eq!(usage.review_at(Some(7 * DAY), &day(2)), Some(day(8).now() + NOTE_EVERY));
        assert_eq!(usage.idle(&day(8)), 7 * DAY - NOTE_EVERY);

        let usage = usage.kept(Some(7 * DAY), &day(9));
        assert_eq!(usage.review_at(Some(7 * DAY), &day(10)), Some(day(16).now()));
        assert_eq!(usage.review_at(Some(DAY), &day(10)), Some(day(10).now()));
    }

    #[test]
    fn a_use_that_a_clock_put_in_the_future_counts_from_when_that_is_found() {
        let usage = Usage::used(None, &day(400)).kept(None, &day(400));
        assert!(!usage.covers(&day(1)));
        assert_eq!(usage.review_at(Some(7 * DAY), &day(1)), Some(day(1).now()));
        assert_eq!(usage.kept(None, &day(1)).idle(&day(3)), 2 * DAY - NOTE_EVERY);
    }

    #[test]
    fn it_keeps_its_bytes() {
        let (members, time) = (Some((Protocol::Consumer, "c".into())), Time::at(Timestamp(5)));
        let usage = Usage::used(members, &time).kept(Some(Duration::from_millis(2)), &time);
        let golden = b"\x08\x01\x12\x01c\x18\x05\x20\x01\x28\x01\x30\x07";
        assert_eq!((usage.encode(), Usage::decode(golden)), (golden[..].into(), Ok(usage)));
    }
}
