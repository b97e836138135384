use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use geminga_log::fixtures::seeded;
use geminga_protocol::{SubscriptionName, Timestamp};
use geminga_runtime::{Rng, Time};
use proptest::prelude::*;

use super::member::SESSION;
use super::membership::PATTERNS_MAX;
use super::*;
use crate::assignment::{Assignment, Pattern, TopicShape, TopicUuid, Topics};
use crate::{Answer, Group, GroupError, Groups, Identity, Room, Turn};

const SECOND: Duration = Duration::from_secs(1);
const REBALANCE: Duration = Duration::from_secs(20);

/// One group under a coordinator, with its store, its namespace's topics and the time.
struct Bench {
    groups: Groups,
    stored: BTreeMap<String, Bytes>,
    topics: BTreeMap<String, TopicShape>,
    time: Time,
    bytes_max: usize,
}

fn name() -> SubscriptionName {
    "g".parse().unwrap()
}

fn shape(uuid: u128, partitions: u32) -> TopicShape {
    TopicShape { uuid: TopicUuid(uuid), partitions }
}

fn of_a(indexes: &[u32]) -> Assignment {
    indexes.iter().map(|index| (TopicUuid(1), *index)).collect()
}

fn joining(id: &str, instance: Option<&str>) -> Heartbeat {
    Heartbeat {
        who: Identity { member: id.into(), instance: instance.map(Into::into) },
        rebalance_timeout: Some(REBALANCE),
        names: Some(["a".into()].into()),
        owned: Some(Assignment::default()),
        ..Heartbeat::default()
    }
}

impl Bench {
    fn new() -> Self {
        let time = Time::at(Timestamp(0));
        Self {
            groups: Groups::restore(Vec::new(), Rng::seeded(1), &time).unwrap(),
            stored: BTreeMap::new(),
            topics: [("a".into(), shape(1, 2)), ("b".into(), shape(2, 5))].into(),
            time,
            bytes_max: usize::MAX,
        }
    }

    /// What it changes is stored before its outcome is known, as under the actor.
    fn visit<T>(&mut self, visit: impl FnOnce(&mut Group, &Turn) -> T) -> T {
        let room = Room { free: usize::MAX, group_max: self.bytes_max };
        let outcome = self.groups.visit(&name(), room, &self.time, visit);
        for (key, value) in self.groups.take_changes().1 {
            self.stored.remove(&key);
            self.stored.extend(value.map(|value| (key, value)));
        }
        outcome
    }

    fn send(&mut self, heartbeat: Heartbeat) -> Answer<Beat> {
        heartbeat.check()?;
        // These tests count epochs from 1.
        self.visit(|group, turn| group.consumer_heartbeat(heartbeat, &Turn { first_epochs: 1, ..*turn }))
    }

    /// The epoch and the partitions that a member is told of.
    fn beat(&mut self, id: &str, epoch: i32, owned: Option<&[u32]>) -> Answer<(i32, Option<Assignment>)> {
        let who = Identity { member: id.into(), instance: None };
        let beat = self.send(Heartbeat { who, epoch, owned: owned.map(of_a), ..Heartbeat::default() })?;
        Ok((beat.epoch, beat.assignment))
    }

    fn commit(&mut self, id: &str, epoch: i32) -> Answer<bool> {
        self.visit(|group, turn| {
            group.admit_commit(&Identity { member: id.into(), instance: None }, epoch, turn)
        })
    }

    fn look_up(&mut self) {
        for (_, wanted) in self.groups.take_lookups() {
            let matching = |text: &String| {
                let pattern = Pattern::new(text).unwrap();
                (text.clone(), self.topics.keys().filter(|name| pattern.matches(name)).cloned().collect())
            };
            let matches: BTreeMap<_, BTreeSet<_>> = wanted.patterns.iter().map(matching).collect();
            let names = wanted.names.iter().chain(matches.values().flatten());
            let by_name = names.map(|name| (name.clone(), self.topics.get(name).copied())).collect();
            self.visit(|group, turn| group.consumer.set_topics(Topics { by_name, matches }, turn.room));
        }
    }

    fn wait(&mut self, span: Duration) {
        self.time.advance_to(self.time.steady() + span);
        self.groups.tick(&self.time);
        assert!(self.groups.next_deadline().is_none_or(|next| next > self.time.steady()));
    }

    fn describe(&mut self) -> GroupInfo {
        self.visit(|group, _| group.consumer.describe())
    }

    fn move_coordinator(&mut self) {
        let (before, bytes) = (self.describe(), self.groups.bytes());
        let values = self.stored.clone().into_iter().collect();
        self.groups = Groups::restore(values, Rng::seeded(2), &self.time).unwrap();
        assert_eq!(self.groups.bytes(), bytes);
        assert!(before.members.is_empty() || self.describe() == before);
    }

    /// A group in epoch 2, in which `A` holds both partitions of `a`.
    fn with_one_member(instance: Option<&str>) -> Self {
        let mut bench = Self::new();
        assert_eq!(bench.send(joining("A", instance)).unwrap().epoch, 1);
        bench.look_up();
        assert_eq!(bench.beat("A", 1, None), Ok((2, Some(of_a(&[0, 1])))));
        assert_eq!(bench.beat("A", 2, Some(&[0, 1])), Ok((2, None)));
        bench
    }
}

#[test]
fn a_partition_goes_to_its_next_owner_only_once_the_last_has_given_it_up() {
    let mut bench = Bench::with_one_member(None);
    let joined = bench.send(joining("B", None)).unwrap();
    assert_eq!((joined.epoch, joined.assignment), (3, Some(of_a(&[]))));
    assert_eq!(bench.beat("A", 2, None), Ok((2, Some(of_a(&[0])))));
    bench.move_coordinator();
    assert_eq!((bench.beat("A", 2, Some(&[0, 1])), bench.beat("B", 3, None)), (Ok((2, None)), Ok((3, None))));
    assert_eq!((bench.commit("A", 2), bench.describe().state), (Ok(false), State::Reconciling));
    assert_eq!(bench.beat("A", 2, Some(&[0])), Ok((3, Some(of_a(&[0])))));
    assert_eq!(bench.beat("B", 3, None), Ok((3, Some(of_a(&[1])))));
    assert_eq!(bench.describe().state, State::Stable);
}

#[test]
fn a_member_that_missed_an_answer_goes_on_in_its_epoch_until_it_has_learnt_the_next() {
    let mut bench = Bench::with_one_member(None);
    bench.topics.insert("a".into(), shape(1, 3));
    bench.groups.note_topics_changed();
    bench.look_up();
    for _lost in 0..2 {
        assert_eq!(bench.beat("A", 2, None), Ok((3, Some(of_a(&[0, 1, 2])))));
        bench.move_coordinator();
        assert_eq!(bench.commit("A", 2), Ok(false));
    }
    assert_eq!(bench.beat("A", 3, None), Ok((3, None)));
    assert_eq!([2, 4, -1].map(|epoch| bench.commit("A", epoch)), [const { Err(GroupError::StaleEpoch) }; 3]);
    assert_eq!([2, 4].map(|epoch| bench.beat("A", epoch, None)), [const { Err(GroupError::FencedEpoch) }; 2]);
    assert_eq!(bench.commit("", -1), Err(GroupError::UnknownMember));
}

#[test]
fn a_member_that_does_not_give_a_partition_up_in_time_is_removed() {
    let mut bench = Bench::with_one_member(None);
    bench.send(joining("B", None)).unwrap();
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(bench.beat("A", 2, Some(&[0, 1])).unwrap().0, 2);
        bench.wait(SECOND);
    }
    assert_eq!(bench.beat("A", 2, Some(&[0])), Err(GroupError::UnknownMember));
    assert_eq!(bench.beat("B", 3, None), Ok((4, Some(of_a(&[0, 1])))));
}

#[test]
fn a_static_member_that_steps_out_gets_its_partitions_back_in_the_same_epoch() {
    let mut bench = Bench::with_one_member(Some("i"));
    assert_eq!(bench.send(joining("B", Some("i"))), Err(GroupError::InstanceInUse));
    bench.send(Heartbeat { epoch: STEP_OUT, ..joining("A", Some("i")) }).unwrap();
    assert_eq!(
        bench.visit(|group, turn| (group.silence(turn.time.steady()), group.idle(turn.time))),
        (None, Some(Duration::ZERO))
    );
    assert_eq!(bench.commit("A", 2), Err(GroupError::StaleEpoch));
    bench.move_coordinator();
    let back = bench.send(joining("B", Some("i"))).unwrap();
    assert_eq!((back.epoch, back.assignment), (2, Some(of_a(&[0, 1]))));
    assert_eq!(bench.send(Heartbeat { epoch: 2, ..joining("A", Some("i")) }), Err(GroupError::Fenced));
}

#[test]
fn a_member_that_subscribes_to_too_much_is_refused_and_the_others_go_on() {
    let mut bench = Bench::with_one_member(None);
    bench.bytes_max = bench.groups.bytes() + 2000;
    bench.topics.insert("b".into(), shape(2, 10_000));
    let epoch =
        bench.send(Heartbeat { names: Some(["b".into()].into()), ..joining("B", None) }).unwrap().epoch;
    bench.look_up();
    assert_eq!(
        (bench.beat("A", 2, None), bench.beat("B", epoch, None)),
        (Ok((2, None)), Err(GroupError::Full))
    );
    bench.beat("B", LEAVE, None).unwrap();
    bench.look_up();
    assert_eq!(bench.beat("A", 2, None), Ok((3, Some(of_a(&[0, 1])))));
}

#[test]
fn a_group_has_only_so_many_different_patterns() {
    let mut bench = Bench::with_one_member(None);
    let with =
        |id: &str, number: usize| Heartbeat { pattern: Some(format!("p{number}")), ..joining(id, None) };
    for number in 0..PATTERNS_MAX {
        bench.send(with(&format!("m{number}"), number)).unwrap();
    }
    assert_eq!(bench.send(with("B", PATTERNS_MAX)), Err(GroupError::Full));
    assert_eq!(bench.send(Heartbeat { epoch: 2, ..with("A", PATTERNS_MAX) }), Err(GroupError::Full));
    assert!(bench.send(with("B", 0)).is_ok() && bench.send(joining("C", None)).is_ok());
}

#[test]
fn a_new_pattern_takes_nothing_away_while_it_is_looked_up() {
    let mut bench = Bench::with_one_member(None);
    let (names, pattern) = (Some(BTreeSet::new()), Some("a|c".into()));
    let who = joining("A", None).who;
    let beat = bench.send(Heartbeat { who, epoch: 2, names, pattern, ..Heartbeat::default() }).unwrap();
    assert_eq!((beat.epoch, beat.assignment), (2, None));
    bench.look_up();
    assert_eq!(bench.beat("A", 2, None), Ok((3, Some(of_a(&[0, 1])))));
}

#[test]
fn heartbeats_and_groups_have_bounds() {
    let mut bench = Bench::with_one_member(None);
    let invalid = [
        Heartbeat { rebalance_timeout: None, ..joining("B", None) },
        Heartbeat { names: None, ..joining("B", None) },
        Heartbeat { owned: Some(of_a(&[0])), ..joining("B", None) },
        Heartbeat { epoch: STEP_OUT, ..joining("A", None) },
        Heartbeat { epoch: -3, ..joining("A", None) },
        Heartbeat { epoch: 2, ..joining("", None) },
        joining("B", Some("")),
    ];
    assert!(
        invalid.into_iter().all(|heartbeat| matches!(bench.send(heartbeat), Err(GroupError::Invalid(_))))
    );
    let sticky = Heartbeat { assignor: Some("sticky".into()), ..joining("B", None) };
    assert_eq!(bench.send(sticky), Err(GroupError::UnknownAssignor("sticky".into())));

    bench.bytes_max = bench.groups.bytes();
    assert_eq!(bench.send(joining("B", None)), Err(GroupError::Full));
    bench.topics.insert("a".into(), shape(1, 10_000));
    bench.groups.note_topics_changed();
    bench.look_up();
    assert_eq!((bench.beat("A", 2, None), bench.groups.bytes()), (Err(GroupError::Full), bench.bytes_max));
}

#[test]
fn a_group_keeps_its_keys_and_bytes() {
    let mut bench = Bench::with_one_member(Some("i"));
    let (rack, pattern, assignor) = (Some("r".into()), Some("a".into()), Some("range".into()));
    bench.send(Heartbeat { rack, pattern, assignor, ..joining("j", None) }).unwrap();
    bench.look_up();
    bench.beat("A", 2, None).unwrap();
    let uuid = "0a09 110100000000000000";
    let golden = [
        ("consumer", "0803 1003".to_owned()),
        (
            "consumer/A",
            format!("0a0169 28a09c01 320161 4804 5004 5a0e{uuid}120100 620e{uuid}120101 6a0e{uuid}120100"),
        ),
        ("consumer/j", format!("220172 28a09c01 320161 3a0161 420572616e6765 4804 6a0e{uuid}120101")),
        ("topics", "0a10 0a0161 1209110100000000000000 1802 1206 0a0161 120161".to_owned()),
        ("usage", "0801 1208636f6e73756d6572 2001".to_owned()),
    ];
    let hex = |value: &Bytes| value.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let stored: Vec<_> = bench.stored.iter().map(|(key, value)| (key.clone(), hex(value))).collect();
    assert_eq!(stored, golden.map(|(key, value)| (format!("groups/g\t{key}"), value.replace(' ', ""))));
}

fn sharing(id: &str, epoch: i32) -> Heartbeat {
    Heartbeat {
        who: Identity { member: id.into(), instance: None },
        epoch,
        names: (epoch == JOIN).then(|| ["a".into()].into()),
        is_sharing: true,
        timing: Some((SECOND, 5 * SECOND)),
        ..Heartbeat::default()
    }
}

#[test]
fn members_of_a_share_group_hold_partitions_together_and_keep_other_kinds_out() {
    let mut bench = Bench::new();
    bench.send(sharing("A", JOIN)).unwrap();
    bench.look_up();
    assert_eq!(bench.send(sharing("A", 1)).unwrap().assignment, Some(of_a(&[0, 1])));
    let joined = bench.send(sharing("B", JOIN)).unwrap();
    assert_eq!((joined.epoch, joined.interval, joined.assignment), (3, SECOND, Some(of_a(&[0, 1]))));

    let hex = |key: &str| String::from_iter(bench.stored[key].iter().map(|byte| format!("{byte:02x}")));
    assert!(hex("groups/g\tconsumer/B").ends_with("7001788827"));
    assert_eq!(hex("groups/g\tusage"), "1205736861726520013801");
    bench.move_coordinator();
    assert_eq!(bench.send(joining("C", None)), Err(GroupError::OtherKind));
    assert_eq!(bench.commit("B", 3), Err(GroupError::OtherKind));
    assert_eq!(bench.send(sharing("A", 9)), Err(GroupError::FencedEpoch));

    bench.wait(4 * SECOND);
    assert_eq!(bench.send(sharing("B", 3)).unwrap().assignment, None);
    bench.wait(SECOND);
    assert_eq!(bench.send(sharing("A", 2)), Err(GroupError::UnknownMember));
    bench.send(sharing("B", LEAVE)).unwrap();
    let epoch = bench.send(joining("C", None)).unwrap().epoch;
    bench.look_up();
    assert_eq!(bench.beat("C", epoch, None).unwrap().1, Some(of_a(&[0, 1])));
    assert_eq!(bench.send(sharing("A", JOIN)), Err(GroupError::OtherKind));
}

/// A client that follows the protocol, and takes its time over what it is told.
#[derive(Default)]
struct Client {
    who: Identity,
    epoch: i32,
    /// Chooses its topics, its pattern and its assignor.
    choice: u8,
    /// What it is reading, and what it was last told to.
    owned: Assignment,
    told: Assignment,
    is_behind: bool,
    owes_ack: bool,
    /// Its last heartbeat that was answered, all of which it sends again if the answer to the next is lost.
    sent: Option<Heartbeat>,
}

impl Client {
    fn new(index: usize, serial: usize) -> Self {
        let instance = (index < 2).then(|| format!("static{index}"));
        Self { who: Identity { member: format!("m{serial}"), instance }, ..Self::default() }
    }

    fn whole(&self) -> Heartbeat {
        let names = [&["a"][..], &["a", "b"], &["b", "missing"], &[]][usize::from(self.choice % 4)];
        Heartbeat {
            who: self.who.clone(),
            epoch: self.epoch,
            rebalance_timeout: Some(REBALANCE),
            names: Some(names.iter().map(|name| name.to_string()).collect()),
            pattern: Some(if names.is_empty() { "[bc]" } else { "" }.into()),
            assignor: Some(if self.choice.is_multiple_of(3) { "uniform" } else { "range" }.into()),
            owned: Some(self.owned.clone()),
            ..Heartbeat::default()
        }
    }

    fn beat(&mut self, bench: &mut Bench, is_answered: bool) {
        // The protocol cannot tell a partition that is given up from one that is yet to be taken up.
        if self.sent.is_none() {
            self.act();
        }
        let (whole, mut heartbeat) = (self.whole(), self.whole());
        if let Some(sent) = self.sent.take() {
            heartbeat.rebalance_timeout = None;
            heartbeat.names.take_if(|names| sent.names.as_ref() == Some(names));
            heartbeat.pattern.take_if(|pattern| sent.pattern.as_ref() == Some(pattern));
            heartbeat.owned.take_if(|owned| sent.owned.as_ref() == Some(owned) && !self.owes_ack);
        }
        self.owes_ack = false;
        match bench.send(heartbeat) {
            _ if !is_answered => {}
            Ok(beat) => {
                (self.epoch, self.sent) = (beat.epoch, Some(whole));
                if let Some(assignment) = beat.assignment {
                    (self.told, self.is_behind) = (assignment, true);
                }
            }
            Err(GroupError::UnknownMember | GroupError::InstanceInUse | GroupError::Fenced) => {
                *self = Self { who: self.who.clone(), choice: self.choice, ..Self::default() };
            }
            Err(other) => panic!("{other:?}"),
        }
    }

    /// Takes up what it was told, and says so in its next heartbeat.
    fn act(&mut self) {
        if std::mem::take(&mut self.is_behind) {
            (self.owned, self.owes_ack) = (self.told.clone(), true);
        }
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Clients stall, crash, leave, lose answers and change their minds, topics change and the coordinator moves.
    #[test]
    fn no_partition_has_two_owners_and_the_group_converges(
        steps in prop::collection::vec((0..5usize, 0..32u8, 0..30_000u64), 1..300),
    ) {
        let mut bench = Bench::new();
        let (mut clients, mut crashed): (Vec<_>, Vec<_>) = ((0..5).map(|it| Client::new(it, it)).collect(), Vec::new());
        for (serial, (index, action, number)) in (5..).zip(steps) {
            let client = &mut clients[index];
            match action {
                0 => bench.wait(Duration::from_millis(number)),
                1 => crashed.push(std::mem::replace(client, Client::new(index, serial))),
                2 => {
                    let epoch = if client.who.instance.is_some() { STEP_OUT } else { LEAVE };
                    drop(bench.send(Heartbeat { epoch, ..client.whole() }));
                    *client = Client::new(index, serial);
                }
                3 => client.choice = number as u8,
                4 => {
                    let topic = ["a", "b", "c"][index % 3].to_owned();
                    let made_again = shape(10 + serial as u128, 1 + number as u32 % 6);
                    let grown = bench.topics.get(&topic).map(|it| shape(it.uuid.0, it.partitions + 1));
                    bench.topics.insert(topic, grown.filter(|_| number % 3 > 0).unwrap_or(made_again));
                    bench.groups.note_topics_changed();
                }
                5 => bench.move_coordinator(),
                6..=7 => client.beat(&mut bench, false),
                8..=11 => bench.look_up(),
                12..=19 => client.act(),
                _ => client.beat(&mut bench, true),
            }
            // What a member may commit for, no other has or is about to take up.
            let mut owned = Assignment::default();
            for client in clients.iter().chain(&crashed) {
                if bench.commit(&client.who.member, client.epoch).is_ok() {
                    let own: BTreeSet<_> = client.owned.iter().chain(client.told.iter()).collect();
                    prop_assert!(own.into_iter().all(|partition| owned.insert(partition)));
                }
            }
        }

        for _ in 0..2 * SESSION.as_secs() {
            for client in &mut clients {
                client.beat(&mut bench, true);
                client.act();
            }
            bench.look_up();
            bench.wait(SECOND);
        }
        let group = bench.describe();
        prop_assert_eq!((group.state, group.members.len()), (State::Stable, clients.len()));
        let mut wanted = BTreeSet::new();
        for client in &clients {
            let heartbeat = client.whole();
            let (names, pattern) = (heartbeat.names.unwrap(), Pattern::new(&heartbeat.pattern.unwrap()).unwrap());
            let topics = bench.topics.iter().filter(|(name, _)| names.contains(*name) || pattern.matches(name));
            let own: Assignment = topics.flat_map(|(_, it)| (0..it.partitions).map(|index| (it.uuid, index))).collect();
            prop_assert!(client.owned.without(&own).is_empty() && client.epoch == group.epoch);
            wanted.extend(own.iter());
        }
        let mut owned: Vec<_> = clients.iter().flat_map(|client| client.owned.iter()).collect();
        owned.sort();
        prop_assert_eq!(owned, Vec::from_iter(wanted));

        bench.wait(SESSION);
        prop_assert_eq!((bench.describe().state, bench.groups.bytes()), (State::Empty, 0));
        prop_assert_eq!(Vec::from_iter(bench.stored.keys()), ["groups/g\tusage"]);
    }
}
