//! [`Groups`] under requests that follow no protocol, and over values that it did not write.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use geminga_log::fixtures::seeded;
use geminga_protocol::{SubscriptionName, Timestamp};
use geminga_runtime::{Rng, Time};
use proptest::prelude::*;
use proptest::sample::Index;
use tokio::sync::oneshot::channel;

use crate::assignment::{TopicShape, TopicUuid, Topics};
use crate::classic::{CONSUMER, Join, assigned_partitions};
use crate::consumer::Heartbeat;
use crate::groups::UNREVIEWED_MAX;
use crate::{Description, Group, GroupError, Groups, Identity, Room, Turn};

const ROOM: Room = Room { free: usize::MAX, group_max: 9000 };
const PATTERNS: [&str; 6] = ["", "a|b", ".*", "(", "\\pL{9}", "(?x) # a"];

struct Bench {
    groups: Groups,
    stored: BTreeMap<String, Bytes>,
    time: Time,
    dice: Rng,
}

fn join(who: Identity, protocol_type: &str, metadata: Bytes) -> Join {
    Join {
        who,
        client_id: "client".into(),
        host: "host".into(),
        session_timeout: Duration::from_secs(10),
        rebalance_timeout: Duration::from_secs(5),
        protocol_type: protocol_type.into(),
        protocols: vec![("range".into(), metadata)],
        takes_id_first: false,
    }
}

impl Bench {
    fn new(seed: u64) -> Self {
        let (time, dice) = (Time::at(Timestamp(0)), Rng::seeded(seed));
        let groups = Groups::restore(Vec::new(), dice.clone(), &time).unwrap();
        Self { groups, stored: BTreeMap::new(), time, dice }
    }

    fn visit<T>(&mut self, name: &SubscriptionName, visit: impl FnOnce(&mut Group, &Turn) -> T) -> T {
        let outcome = self.groups.visit(name, ROOM, &self.time, visit);
        for (key, value) in self.groups.take_changes().1 {
            self.stored.remove(&key);
            self.stored.extend(value.map(|value| (key, value)));
        }
        outcome
    }

    fn restored(&self) -> geminga_protocol::Result<Groups> {
        Groups::restore(self.stored.clone().into_iter().collect(), self.dice.clone(), &self.time)
    }

    fn pick<T: Clone>(&self, from: &[T]) -> T {
        from[self.dice.below(from.len() as u64) as usize].clone()
    }

    fn maybe<T>(&self, value: T) -> Option<T> {
        (self.dice.below(4) > 0).then_some(value)
    }

    /// Much like a consumer's metadata or share.
    fn embedded(&self) -> Bytes {
        let whole = b"\0\0\0\0\0\x01\0\x01a\0\0\0\x01\0\0\0\x02";
        let spoil = |byte: &u8| if self.dice.below(12) == 0 { self.dice.u64() as u8 } else { *byte };
        whole.iter().map(spoil).take(self.pick(&[99, 99, 9, 5, 0])).collect()
    }

    /// Sends a request of either protocol, which as a rule names some member and its epoch.
    fn step(&mut self, name: &SubscriptionName) {
        let mut known = vec![(String::new(), 0), ("x".into(), 0), ("y".into(), 0)];
        match self.visit(name, |group, _| group.describe()) {
            Description::Classic(group) => {
                known.extend(group.members.into_iter().map(|it| (it.who.member, 1)))
            }
            _ => {
                let group = self.visit(name, |group, _| group.consumer.describe());
                known.extend(group.members.into_iter().map(|it| (it.who.member, it.epoch)));
            }
        }
        let (member, own) = self.pick(&known);
        let epoch = self.pick(&[own, own, own, own, 0, 2, -1, -2, i32::MAX, i32::MIN]);
        let who =
            Identity { member, instance: self.pick(&[None, None, Some("i"), Some("j")]).map(Into::into) };
        let embedded = self.embedded();
        match self.dice.below(16) {
            0 => self.visit(name, |group, turn| group.join(join(who, CONSUMER, embedded), channel().0, turn)),
            1 => self.visit(name, |group, turn| {
                let shares = vec![(who.member.clone(), embedded)];
                group.classic.sync(&who, epoch, shares, channel().0, turn.room, turn.time.steady());
            }),
            2 => drop(self.visit(name, |group, turn| group.leave(who, turn))),
            3 => drop(self.visit(name, |group, turn| group.admit_commit(&who, epoch, turn))),
            4 => {
                self.time.advance_to(self.time.steady() + Duration::from_secs(self.pick(&[1, 6, 50])));
                self.groups.tick(&self.time);
            }
            5..=7 => self.look_up(),
            _ => {
                let owned = (0..self.pick(&[0, 0, 0, 2])).map(|index| (TopicUuid(1), index));
                let names = self.pick(&[&[][..], &["a"], &["a", "bb"]]).iter().map(|name| name.to_string());
                let heartbeat = Heartbeat {
                    rebalance_timeout: self.maybe(Duration::from_secs(self.pick(&[0, 20]))),
                    names: self.maybe(names.collect()),
                    pattern: self.pick(&[None, None, Some(self.pick(&PATTERNS).into())]),
                    assignor: self.pick(&[None, Some("range"), Some("uniform")]).map(Into::into),
                    owned: self.maybe(owned.collect()),
                    who,
                    epoch,
                    ..Heartbeat::default()
                };
                if heartbeat.check().is_ok() {
                    drop(self.visit(name, |group, turn| group.consumer_heartbeat(heartbeat, turn)));
                }
            }
        }
        self.visit(name, |group, _| {
            drop(group.subscribed(None));
            group.classic.describe().members.iter().for_each(|it| drop(assigned_partitions(&it.share)));
        });
    }

    fn look_up(&mut self) {
        for (name, wanted) in self.groups.take_lookups() {
            let shape = |name: String| {
                let shape =
                    TopicShape { uuid: TopicUuid(name.len() as u128), partitions: self.pick(&[3, 3, 900]) };
                (name, self.maybe(shape))
            };
            let by_name = wanted.names.into_iter().chain(["a".into()]).map(shape).collect();
            let matches = wanted.patterns.into_iter().map(|text| (text, ["a".into()].into())).collect();
            self.visit(&name, |group, turn| {
                group.consumer.set_topics(Topics { by_name, matches }, turn.room)
            });
        }
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn no_requests_panic_a_group_outgrow_it_or_leave_anything_behind(seed: u64) {
        let (mut bench, name) = (Bench::new(seed), "g".parse().unwrap());
        for _ in 0..100 {
            bench.step(&name);
            prop_assert!(bench.groups.bytes() <= ROOM.group_max);
            let restored = bench.restored().unwrap();
            prop_assert!(restored.bytes() <= bench.groups.bytes());
            if bench.dice.below(10) == 0 {
                bench.groups = restored;
            }
        }
        while let Some(deadline) = bench.groups.next_deadline() {
            bench.time.advance_to(deadline.max(bench.time.steady()));
            bench.groups.tick(&bench.time);
        }
        bench.visit(&name, |_, _| ());
        prop_assert_eq!(bench.groups.bytes(), 0);
        prop_assert!(bench.stored.keys().all(|key| key == "groups/g\tusage"), "{:?}", bench.stored);
    }

    #[test]
    fn a_spoilt_value_is_refused_or_panics_nothing(seed: u64, spoilt: Vec<(Index, Index, u8)>) {
        let (mut bench, name) = (Bench::new(seed), "g".parse().unwrap());
        (0..30).for_each(|_| bench.step(&name));
        let whole: Vec<_> = bench.stored.clone().into_iter().filter(|(_, value)| !value.is_empty()).collect();
        for (which, at, byte) in spoilt.into_iter().take(8).filter(|_| !whole.is_empty()) {
            let (key, value) = which.get(&whole);
            let mut value = value.to_vec();
            *at.get_mut(&mut value) = byte;
            bench.stored = whole.iter().cloned().chain([(key.clone(), value.into())]).collect();
            if let Ok(restored) = bench.restored() {
                bench.groups = restored;
                (0..8).for_each(|_| bench.step(&name));
            }
        }
    }
}

#[test]
fn only_so_many_idle_groups_are_remembered_before_they_are_known_to_have_commits() {
    let mut bench = Bench::new(1);
    let name = |number: usize| format!("g{number}").parse().unwrap();
    let commit = |bench: &mut Bench, number| {
        let admitted =
            bench.visit(&name(number), |group, turn| group.admit_commit(&Identity::default(), -1, turn));
        assert_eq!(admitted, Ok(true));
        assert_eq!(bench.groups.summaries().len(), bench.stored.len());
    };
    for number in (0..UNREVIEWED_MAX + 5).chain([0]) {
        commit(&mut bench, number);
    }
    assert_eq!(bench.stored.len(), UNREVIEWED_MAX);
    bench.visit(&name(0), |group, turn| {
        let usage = group.idle_usage().unwrap().clone();
        group.note_reviewed(&usage, Some(usage.kept(None, turn.time)));
    });
    commit(&mut bench, UNREVIEWED_MAX);
    assert_eq!(bench.stored.len(), UNREVIEWED_MAX + 1);
}

#[test]
fn a_protocol_type_is_short() {
    for (length, refusal) in [(255, None), (256, Some(Err(GroupError::InconsistentProtocol)))] {
        let (join, (reply, mut answer)) =
            (join(Identity::default(), &"t".repeat(length), Bytes::new()), channel());
        Bench::new(1).visit(&"g".parse().unwrap(), |group, turn| group.join(join, reply, turn));
        assert_eq!(answer.try_recv().ok(), refusal);
    }
}

#[test]
fn a_member_that_returns_from_another_region_has_to_join_again() {
    let name = "g".parse().unwrap();
    let beat = |region: &mut Bench, epoch| {
        let who = Identity { member: "the same everywhere".into(), instance: None };
        let (names, rebalance_timeout) = (Some(["a".into()].into()), Some(Duration::from_secs(5)));
        let heartbeat = Heartbeat { who, epoch, names, rebalance_timeout, ..Heartbeat::default() };
        region.visit(&name, |group, turn| group.consumer_heartbeat(heartbeat, turn)).map(|beat| beat.epoch)
    };
    let (mut us, mut eu) = (Bench::new(1), Bench::new(2));
    let (in_us, in_eu) = (beat(&mut us, 0).unwrap(), beat(&mut eu, 0).unwrap());
    assert_eq!(beat(&mut us, in_eu), Err(GroupError::FencedEpoch));
    assert_eq!(beat(&mut us, in_us), Ok(in_us));
    assert_eq!(
        [in_us, in_eu].map(|epoch| epoch.to_be_bytes()[0]),
        [0, 0],
        "librdkafka ends the member id there"
    );
}
