use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use geminga_log::fixtures::seeded;
use geminga_protocol::Timestamp;
use proptest::prelude::*;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{Receiver, channel};

use super::*;
use crate::format::Part;
use crate::member::MEMBERS_MAX;
use crate::{Answer, GroupError, Identity, WAITING_SILENCE_MAX};

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);

/// A group and its time.
struct Bench {
    group: Membership,
    now: Timestamp,
    ids: u32,
    bytes_max: usize,
    stored: Vec<(Part, Bytes)>,
}

fn join_as(who: &Identity, protocols: &[&str]) -> Join {
    Join {
        who: who.clone(),
        client_id: "client".into(),
        host: "host".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: protocols.iter().map(|name| (name.to_string(), Bytes::from(name.to_string()))).collect(),
        takes_id_first: false,
    }
}

fn newcomer(instance: Option<&str>) -> Join {
    join_as(&Identity { member: String::new(), instance: instance.map(Into::into) }, &["range"])
}

/// The answer, if it has come. A reply is never dropped unanswered.
fn poll<T>(answer: &mut Receiver<T>) -> Option<T> {
    answer.try_recv().inspect_err(|error| assert_eq!(*error, TryRecvError::Empty)).ok()
}

impl Bench {
    fn new() -> Self {
        Self {
            group: Membership::default(),
            now: Timestamp(0),
            ids: 0,
            bytes_max: usize::MAX,
            stored: Vec::new(),
        }
    }

    fn room(&self) -> usize {
        self.bytes_max.checked_sub(self.group.bytes()).expect("the group is over its bytes")
    }

    fn join(&mut self, join: Join) -> Receiver<Answer<Joined>> {
        let (reply, answer) = channel();
        self.ids += 1;
        self.group.join(join, format!("m{:04}", self.ids), reply, self.room(), self.now);
        answer
    }

    fn sync_with(
        &mut self,
        who: &Identity,
        generation: i32,
        shares: Vec<(String, Bytes)>,
    ) -> Receiver<Answer<Bytes>> {
        let (reply, answer) = channel();
        self.group.sync(who, generation, shares, reply, self.room(), self.now);
        answer
    }

    fn store(&mut self) {
        let mut changes = Vec::new();
        self.group.take_changes(&mut changes);
        for (part, value) in changes {
            self.stored.retain(|(stored, _)| *stored != part);
            self.stored.extend(value.map(|value| (part, value)));
        }
    }

    /// Puts a new coordinator in its place. Whoever waits is told to look for that.
    fn move_coordinator(&mut self) {
        self.store();
        for member in self.group.members.values_mut() {
            member.refuse(GroupError::NotCoordinator, self.now);
        }
        self.group = Membership::restore(&self.stored, self.now).unwrap();
    }

    /// The leader gives each member the generation and its own id.
    fn sync(&mut self, who: &Identity, view: &Joined) -> Receiver<Answer<Bytes>> {
        let shares = view.members.iter().map(|it| (it.who.member.clone(), share(view.generation, &it.who)));
        self.sync_with(who, view.generation, shares.collect())
    }

    fn heartbeat(&mut self, who: &Identity, generation: i32) -> Answer<()> {
        self.group.heartbeat(who, generation, self.now)
    }

    fn commit(&mut self, who: &Identity, generation: i32) -> Answer<bool> {
        self.group.admit_commit(who, generation, self.now)
    }

    /// Ticks only at the deadlines that the group names, as its actor does.
    fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= until) {
            self.now = self.now.max(deadline);
            self.group.tick(self.now);
            assert!(self.group.next_deadline().is_none_or(|next| next > self.now));
        }
        self.now = until;
    }

    /// A stable group in generation 1, whose first member leads.
    fn stable<const N: usize>(instances: [Option<&str>; N]) -> (Self, [Identity; N]) {
        let mut bench = Self::new();
        let joins = instances.map(|instance| (bench.join(newcomer(instance)), instance.map(String::from)));
        bench.wait(SECOND);
        let members = joins.map(|(mut answer, instance)| {
            let view = poll(&mut answer).unwrap().unwrap();
            let who = Identity { member: view.member.clone(), instance };
            assert_eq!(poll(&mut bench.sync(&who, &view)), Some(Ok(share(1, &who))));
            who
        });
        (bench, members)
    }
}

fn share(generation: i32, who: &Identity) -> Bytes {
    format!("{generation} {}", who.instance.as_ref().unwrap_or(&who.member)).into()
}

#[test]
fn an_id_is_given_first_and_lapses_if_it_is_not_used() {
    let mut bench = Bench::new();
    let answer = poll(&mut bench.join(Join { takes_id_first: true, ..newcomer(None) }));
    let Some(Err(GroupError::MemberIdRequired(member))) = answer else { panic!("{answer:?}") };
    assert_eq!((bench.group.phase, bench.group.is_idle()), (Phase::Empty, false));
    bench.wait(SESSION);
    assert!(bench.group.is_idle());
    let late = join_as(&Identity { member, instance: None }, &["range"]);
    assert_eq!(poll(&mut bench.join(late)), Some(Err(GroupError::UnknownMember)));
}

#[test]
fn commits_count_while_a_rebalance_is_prepared_and_not_while_it_is_completed() {
    assert_eq!(Bench::new().commit(&Identity::default(), -1), Ok(true));
    let (mut bench, [first]) = Bench::stable([None]);
    assert_eq!(bench.commit(&Identity::default(), -1), Err(GroupError::UnknownMember));
    let _second = bench.join(newcomer(None));
    assert_eq!(
        (bench.heartbeat(&first, 1), bench.commit(&first, 1)),
        (Err(GroupError::Rebalancing), Ok(false))
    );
    let _first = bench.join(join_as(&first, &["range"]));
    assert_eq!((bench.heartbeat(&first, 2), bench.commit(&first, 2)), (Ok(()), Err(GroupError::Rebalancing)));
    assert_eq!(bench.commit(&first, 1), Err(GroupError::IllegalGeneration));
}

#[test]
fn waiting_for_a_generation_and_being_given_it_are_no_signs_of_life() {
    let (mut bench, [_crashed]) = Bench::stable([None]);
    let silence = |bench: &mut Bench| bench.group.silence(bench.now).unwrap();
    let mut joined = bench.join(newcomer(None));
    bench.wait(SECOND);
    assert_eq!(silence(&mut bench), SECOND);
    bench.wait(6 * SECOND);
    assert_eq!((poll(&mut joined), silence(&mut bench)), (None, WAITING_SILENCE_MAX));
    bench.wait(3 * SECOND);
    let view = poll(&mut joined).unwrap().unwrap();
    assert_eq!(silence(&mut bench), WAITING_SILENCE_MAX);
    bench.wait(7 * SECOND);
    assert!(silence(&mut bench) >= 7 * SECOND);
    bench.heartbeat(&Identity { member: view.member, instance: None }, view.generation).unwrap();
    assert_eq!(silence(&mut bench), Duration::ZERO);
}

#[test]
fn a_member_that_sends_heartbeats_and_does_not_rejoin_is_left_behind() {
    let (mut bench, [slow]) = Bench::stable([None]);
    let mut joined = bench.join(newcomer(None));
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!((bench.heartbeat(&slow, 1), poll(&mut joined)), (Err(GroupError::Rebalancing), None));
        bench.wait(SECOND);
    }
    assert_eq!(poll(&mut joined).unwrap().unwrap().members.len(), 1);
    assert_eq!(bench.heartbeat(&slow, 1), Err(GroupError::UnknownMember));
}

#[test]
fn a_leader_that_never_shares_out_the_work_is_left_behind() {
    let (mut bench, [leader, other]) = Bench::stable([None, None]);
    let _leader = bench.join(join_as(&leader, &["range"]));
    let view = poll(&mut bench.join(join_as(&other, &["range"]))).unwrap().unwrap();
    let mut synced = bench.sync(&other, &view);
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!((bench.heartbeat(&leader, 2), poll(&mut synced)), (Ok(()), None));
        bench.wait(SECOND);
    }
    assert_eq!(poll(&mut synced), Some(Err(GroupError::Rebalancing)));
    assert_eq!(bench.heartbeat(&leader, 2), Err(GroupError::UnknownMember));
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_former_self() {
    let (mut bench, [leader, other]) = Bench::stable([Some("a"), Some("b")]);
    let view = poll(&mut bench.join(newcomer(Some("a")))).unwrap().unwrap();
    assert!(view.generation == 1 && view.leader == view.member && view.members.len() == 2);
    let restarted = Identity { member: view.member.clone(), ..leader.clone() };
    let shares = vec![(view.member, Bytes::from("all"))];
    assert_eq!(poll(&mut bench.sync_with(&restarted, 1, shares)).unwrap(), Ok(share(1, &leader)));
    assert_eq!((bench.heartbeat(&other, 1), bench.commit(&leader, 1)), (Ok(()), Err(GroupError::Fenced)));
}

#[test]
fn a_static_member_is_removed_by_its_instance_id() {
    let (mut bench, [stays, goes]) = Bench::stable([Some("a"), Some("b")]);
    let mut leave = |member: &str, instance: Option<&str>| {
        let who = Identity { member: member.into(), instance: instance.map(Into::into) };
        bench.group.leave(who, bench.now)
    };
    assert_eq!(leave("former", Some("a")), Err(GroupError::Fenced));
    assert_eq!([leave("", None), leave("", Some("c"))], [const { Err(GroupError::UnknownMember) }; 2]);
    assert_eq!(leave("", Some("b")), Ok(()));
    assert_eq!(bench.heartbeat(&goes, 1), Err(GroupError::UnknownMember));
    assert_eq!(bench.heartbeat(&stays, 1), Err(GroupError::Rebalancing));
}

#[test]
fn the_protocol_is_the_shared_one_that_most_prefer() {
    let (mut bench, nobody) = (Bench::new(), Identity::default());
    let offers: [&[&str]; 3] = [&["own", "range", "sticky"], &["sticky", "range"], &["sticky", "range"]];
    let [mut leader, _second, _third] = offers.map(|protocols| bench.join(join_as(&nobody, protocols)));
    let other_type = Join { protocol_type: "connect".into(), ..newcomer(None) };
    for stranger in [join_as(&nobody, &["own"]), join_as(&nobody, &[]), other_type] {
        assert_eq!(poll(&mut bench.join(stranger)), Some(Err(GroupError::InconsistentProtocol)));
    }
    bench.wait(SECOND);
    let view = poll(&mut leader).unwrap().unwrap();
    assert!(view.protocol == "sticky" && view.members.iter().all(|member| member.metadata == "sticky"));
}

#[test]
fn members_bytes_and_sessions_have_bounds() {
    let mut bench = Bench::new();
    let brisk = Join { session_timeout: SECOND, ..newcomer(None) };
    assert_eq!(poll(&mut Bench::new().join(brisk)), None);
    let hasty = Join { session_timeout: SECOND - Duration::from_millis(1), ..newcomer(None) };
    assert_eq!(poll(&mut bench.join(hasty)), Some(Err(GroupError::InvalidSessionTimeout)));
    (0..MEMBERS_MAX).for_each(|_| drop(bench.join(Join { takes_id_first: true, ..newcomer(None) })));
    assert_eq!(poll(&mut bench.join(newcomer(None))), Some(Err(GroupError::Full)));

    let (mut bench, [only]) = Bench::stable([None]);
    bench.bytes_max = bench.group.bytes();
    assert_eq!(poll(&mut bench.join(newcomer(None))), Some(Err(GroupError::Full)));
    assert_eq!(poll(&mut bench.join(join_as(&only, &["range"]))).unwrap().unwrap().generation, 2);
    let shares = vec![(only.member.clone(), Bytes::from(vec![0; 100]))];
    assert_eq!(poll(&mut bench.sync_with(&only, 2, shares)).unwrap(), Err(GroupError::Full));
}

#[test]
fn a_new_coordinator_keeps_the_generation_and_has_yet_to_hear_from_its_members() {
    let (mut bench, [stays, crashed]) = Bench::stable([None, Some("b")]);
    bench.wait(SESSION - 2 * SECOND);
    bench.move_coordinator();
    assert_eq!(bench.group.silence(bench.now), Some(WAITING_SILENCE_MAX));
    bench.wait(SESSION - SECOND);
    assert_eq!(bench.group.silence(bench.now), Some(SESSION - SECOND));
    assert_eq!((bench.heartbeat(&stays, 1), bench.commit(&stays, 1)), (Ok(()), Ok(false)));
    bench.wait(SECOND);
    assert_eq!(bench.heartbeat(&crashed, 1), Err(GroupError::UnknownMember));
}

#[test]
fn a_newcomer_that_never_learnt_its_id_is_not_waited_for_after_a_move() {
    let (mut bench, [first]) = Bench::stable([None]);
    let _lost = bench.join(newcomer(None));
    bench.move_coordinator();
    let _again = bench.join(newcomer(None));
    let view = poll(&mut bench.join(join_as(&first, &["range"]))).unwrap().unwrap();
    assert_eq!((view.generation, view.members.len()), (2, 2));
}

#[test]
fn a_group_keeps_its_bytes() {
    let (mut bench, [_]) = Bench::stable([Some("a")]);
    bench.store();
    let generation = b"\x08\x03\x10\x01\x1a\x05range\x22\x05m0001";
    let member = b"\x0a\x01a\x12\x06client\x1a\x04host\x20\x90\x4e\x28\xb0\xea\x01\x32\x08consumer\
                   \x3a\x0e\x0a\x05range\x12\x05range\x42\x031 a";
    let golden = [(Part::Classic, &generation[..]), (Part::ClassicMember("m0001".into()), &member[..])];
    assert_eq!(bench.stored, golden.map(|(part, value)| (part, Bytes::from(value))));
}

/// A client that follows the protocol, a step at a time.
#[derive(Default)]
struct Client {
    who: Identity,
    /// Changing it is what a cooperative member does when it gives something up.
    version: u8,
    step: Step,
}

#[derive(Default)]
enum Step {
    #[default]
    Join,
    Joining(Receiver<Answer<Joined>>),
    Sync(Joined),
    Syncing(i32, Receiver<Answer<Bytes>>),
    Working(i32),
}

/// Each generation's protocol, and its members as the leader was told.
type History = BTreeMap<i32, (String, Option<BTreeSet<String>>)>;

impl Client {
    fn new(index: usize) -> Self {
        Self {
            who: Identity { member: String::new(), instance: (index < 2).then(|| format!("s{index}")) },
            ..Self::default()
        }
    }

    fn advance(&mut self, bench: &mut Bench, history: &mut History) {
        let next = match &mut self.step {
            Step::Join => {
                let protocols = [["range", "sticky"], ["sticky", "range"]][usize::from(self.version % 2)];
                Ok(Step::Joining(bench.join(Join {
                    takes_id_first: self.version.is_multiple_of(3),
                    ..join_as(&self.who, &protocols)
                })))
            }
            Step::Joining(answer) => match poll(answer) {
                Some(view) => view.map(|view| {
                    let (protocol, members) =
                        history.entry(view.generation).or_insert((view.protocol.clone(), None));
                    assert_eq!(*protocol, view.protocol);
                    assert_eq!(view.leader == view.member, !view.members.is_empty());
                    if view.leader == view.member {
                        let name =
                            |it: &MemberInfo| it.who.instance.as_ref().unwrap_or(&it.who.member).clone();
                        let told: BTreeSet<_> = view.members.iter().map(name).collect();
                        assert_eq!(*members.get_or_insert(told.clone()), told);
                    }
                    self.who.member.clone_from(&view.member);
                    Step::Sync(view)
                }),
                None => return,
            },
            Step::Sync(view) => Ok(Step::Syncing(view.generation, bench.sync(&self.who, view))),
            Step::Syncing(generation, answer) => match poll(answer) {
                Some(given) => given.map(|given| {
                    assert_eq!(given, share(*generation, &self.who));
                    Step::Working(*generation)
                }),
                None => return,
            },
            Step::Working(generation) => {
                bench.heartbeat(&self.who, *generation).map(|()| Step::Working(*generation))
            }
        };
        self.step = next.unwrap_or_else(|error| {
            match error {
                GroupError::MemberIdRequired(id) => self.who.member = id,
                GroupError::UnknownMember => self.who.member.clear(),
                GroupError::Rebalancing
                | GroupError::IllegalGeneration
                | GroupError::Full
                | GroupError::NotCoordinator => {}
                other => panic!("{other:?}"),
            }
            Step::Join
        });
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Clients stall, crash, leave, lose answers and change their minds, and the coordinator moves. Then all behave.
    #[test]
    fn only_one_generation_commits_and_the_group_settles(
        steps in prop::collection::vec((0..5usize, 0..24u8, 0..12_000u64), 1..300),
        bytes_max in prop_oneof![Just(usize::MAX), 6_000..12_000usize],
    ) {
        let (mut bench, mut history) = (Bench { bytes_max, ..Bench::new() }, History::new());
        let (mut clients, mut former): (Vec<_>, Vec<_>) = ((0..5).map(Client::new).collect(), Vec::new());
        let mut newest = 0;
        for (index, action, millis) in steps {
            let client = &mut clients[index];
            match action {
                0 => bench.wait(Duration::from_millis(millis)),
                1..=3 => bench.wait(Duration::from_millis(millis / 10)),
                4 => former.push(std::mem::replace(client, Client::new(index))),
                5 => drop(bench.group.leave(client.who.clone(), bench.now)),
                6 => (client.version, client.step) = (client.version.wrapping_add(1), Step::Join),
                7 => client.step = Step::Join,
                8 => {
                    let before = bench.group.describe();
                    bench.move_coordinator();
                    if matches!(before.phase, Phase::CompletingRebalance | Phase::Stable) {
                        prop_assert_eq!(bench.group.describe(), before);
                    }
                    // The generations of a group with no members start over.
                    if bench.group.generation == 0 {
                        former.extend(clients.iter_mut().enumerate().map(|(index, it)| std::mem::replace(it, Client::new(index))));
                        (newest, history) = (0, History::new());
                    }
                }
                _ => client.advance(&mut bench, &mut history),
            }
            bench.store();
            // Whoever may commit holds a share of the newest generation, and no other holds the same.
            let mut committers = BTreeSet::new();
            for client in clients.iter().chain(&former) {
                if let Step::Working(generation) = client.step
                    && let Some(heard) = bench.group.members.get(&client.who.member).map(|member| member.presence)
                {
                    if bench.commit(&client.who, generation).is_ok() {
                        prop_assert!(generation >= newest && committers.insert(share(generation, &client.who)));
                        newest = generation;
                    }
                    // Looking must not keep it alive.
                    bench.group.members.get_mut(&client.who.member).unwrap().presence = heard;
                } else if let Step::Working(generation) = client.step {
                    prop_assert!(bench.commit(&client.who, generation).is_err());
                }
            }
        }

        bench.bytes_max = usize::MAX;
        for _ in 0..2 * (SESSION + REBALANCE).as_secs() {
            clients.iter_mut().for_each(|client| client.advance(&mut bench, &mut history));
            bench.wait(SECOND);
        }
        let generation = bench.group.generation;
        prop_assert!(clients.iter().all(|client| matches!(client.step, Step::Working(of) if of == generation)));
        prop_assert_eq!((bench.group.phase, bench.group.members.len()), (Phase::Stable, clients.len()));
        bench.wait(SESSION);
        prop_assert!(bench.group.is_idle() && bench.group.bytes() == 0 && bench.group.next_deadline().is_none());
        bench.store();
        prop_assert_eq!(bench.stored, []);
    }
}
