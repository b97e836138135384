//! A consumer group in two or three cores. Nothing crosses between them until a test lets it.

use std::collections::BTreeSet;

use futures::FutureExt;
use geminga_catalog::Registration;
use geminga_log::fixtures::seeded;
use geminga_protocol::policy::EffectivePolicies;
use geminga_protocol::{NamespaceName, Offset};
use proptest::prelude::*;

use super::exchange::{Step, World, step};
use super::region::{Id, Region, SUBSCRIPTION, registration, subscription_name};
use crate::partition::{AckRequest, Answer, Committed, MemberStarted, Request, Upkeep};
use crate::state::{Change, Durable, Generation, commit_at};

const US: usize = 0;
const EU: usize = 1;
const AP: usize = 2;
const US_TO_EU: usize = 0;
const MEMBER: bool = false;
const OUTSIDE: bool = true;

fn group() -> Registration {
    Registration { group: Some(NamespaceName::public_default()), ..registration() }
}

fn world(regions: usize) -> World {
    World::of(regions, |name, remotes| Region::with(group(), name, remotes, EffectivePolicies::default()))
}

/// Two regions that both have ten messages.
fn with_messages() -> World {
    let mut world = world(2);
    world.publish(US, 10);
    world.heal();
    world
}

impl World {
    /// Each request comes a second after the last, by every region's clock.
    fn ask(&mut self, at: usize, request: Request) -> Answer {
        self.let_pass(1);
        let region = &mut self.regions[at];
        let token = region.request(request);
        region.finish_all();
        region.take_answer(token).unwrap().unwrap()
    }

    fn let_pass(&mut self, seconds: usize) {
        for region in &mut self.regions {
            (0..seconds).for_each(|_| region.upkeep(Upkeep::default()));
        }
    }

    fn publish(&mut self, at: usize, count: usize) {
        self.take(Step::Publish(at, count));
        self.regions[at].finish_all();
    }

    fn try_start(&mut self, at: usize, runs_elsewhere: Option<bool>) -> MemberStarted {
        match self.ask(at, Request::StartMember(subscription_name(), runs_elsewhere)) {
            Answer::MemberStarted(started) => started,
            other => panic!("a start was told {other:?}"),
        }
    }

    fn start(&mut self, at: usize, runs_elsewhere: bool) -> Option<i64> {
        match self.try_start(at, Some(runs_elsewhere)) {
            MemberStarted::At(position) => position.map(|commit| commit.offset),
            other => panic!("a start was told {other:?}"),
        }
    }

    fn commit(&mut self, at: usize, offset: Offset, is_from_outside: bool) {
        let commit =
            Request::Commit { group: subscription_name(), commit: commit_at(offset), is_from_outside };
        match self.ask(at, commit) {
            Answer::Committed(Committed::Durable) => {}
            Answer::Committed(Committed::Resets(..)) => self.reset(at, offset, !is_from_outside),
            other => panic!("a commit was told {other:?}"),
        }
    }

    fn reset(&mut self, at: usize, offset: Offset, is_by_member: bool) {
        let undone_from = self.regions[at].translator().frontier_at(offset).now_or_never().unwrap().unwrap();
        let reset =
            AckRequest::Reset { group: SUBSCRIPTION, commit: commit_at(offset), undone_from, is_by_member };
        self.ask(at, Request::ChangeAcks(reset));
    }

    fn reload_with(&mut self, at: usize, edit: impl FnOnce(&mut Durable)) {
        self.regions[at].reload_with(edit);
        self.reconnect(at);
    }

    /// Each region's position, once everything has crossed.
    fn positions(&mut self) -> Vec<Option<i64>> {
        self.heal();
        let regions = 0..self.regions.len();
        let position = |at| match self.ask(at, Request::Position(subscription_name())) {
            Answer::Position(position) => position.map(|commit| commit.offset),
            other => panic!("a look was told {other:?}"),
        };
        regions.map(position).collect()
    }
}

#[test]
fn a_start_with_no_commit_gives_only_the_other_regions_a_position() {
    let mut world = with_messages();
    assert_eq!(world.positions(), [None, None]);
    assert_eq!(world.try_start(US, None), MemberStarted::At(None));
    assert_eq!(world.positions(), [None, Some(0)]);
    // It goes back with no commit too.
    assert_eq!(world.try_start(EU, None), MemberStarted::Undecided);
    assert_eq!(world.start(EU, false), Some(0));
    assert_eq!(world.positions(), [Some(0), Some(0)]);
}

#[test]
fn a_group_that_came_by_another_partition_has_a_position_in_this_one() {
    let imported = Registration { partitions: 0, ..group() };
    let eu = Region::with(imported, "eu", &["us"], EffectivePolicies::default());
    assert_eq!(eu.core().standings().iter().map(|standing| standing.floor).collect::<Vec<_>>(), [0]);
}

#[test]
fn a_group_that_moves_to_and_fro_repeats_nothing() {
    let mut world = with_messages();
    world.start(US, false);
    for (from, to, offset) in [(US, EU, 3), (EU, US, 5), (US, EU, 9)] {
        world.commit(from, offset, MEMBER);
        world.heal();
        assert_eq!(world.start(to, false), Some(offset as i64));
    }
}

/// The example in `switchovers.rs`, with a third region that hears of the late commit first.
#[test]
fn a_late_commit_moves_the_group_in_no_region() {
    let mut world = world(3);
    world.publish(US, 100);
    world.commit(US, 100, MEMBER);
    world.heal();
    world.publish(US, 5);
    world.commit(US, 105, MEMBER);
    assert_eq!(world.start(EU, false), Some(100));
    world.publish(EU, 1000);
    world.commit(EU, 1100, MEMBER);
    world.take(Step::Crash(EU, false));
    world.take(Step::Crash(US, false));
    let positions = world.positions();
    assert_eq!(positions[..AP], [Some(100), Some(1100)]);
    let first_unread = world.regions[AP].id_at(positions[AP].unwrap() as Offset);
    assert_eq!(first_unread, world.regions[US].id_at(100));

    world.commit(EU, 1105, MEMBER);
    assert_eq!(world.positions(), [Some(1105); 3]);
}

#[test]
fn a_late_commit_does_not_move_a_group_that_has_only_started() {
    for late in [8, 2] {
        let mut world = with_messages();
        world.commit(US, 4, MEMBER);
        world.heal();
        world.commit(US, late, MEMBER);
        assert_eq!(world.start(EU, false), Some(4));
        assert_eq!(world.positions(), [Some(4), Some(4)]);
    }
}

#[test]
fn a_commit_whose_messages_come_after_the_switchover_does_not_pass_them() {
    let mut world = with_messages();
    world.publish(US, 5);
    world.commit(US, 15, MEMBER);
    for _ in 0..3 {
        world.take(Step::Deliver(US_TO_EU, 0));
        world.regions[EU].finish_all();
    }
    world.let_pass(6);
    assert_eq!(world.start(EU, false), Some(10));
    assert_eq!(world.positions()[EU], Some(10));
}

#[test]
fn a_group_that_starts_while_it_runs_elsewhere_keeps_a_position_in_each_until_it_is_reset() {
    let mut world = with_messages();
    world.commit(US, 6, MEMBER);
    world.heal();
    assert_eq!(world.start(EU, true), Some(0));
    world.commit(EU, 2, MEMBER);
    world.commit(US, 9, MEMBER);
    assert_eq!(world.positions(), [Some(9), Some(2)]);
    // Neither stopping both nor going back joins them.
    world.take(Step::Crash(EU, false));
    assert_eq!(world.try_start(EU, None), MemberStarted::At(Some(commit_at(2))));
    world.commit(US, 8, MEMBER);
    world.commit(US, 7, OUTSIDE);
    assert_eq!(world.positions(), [Some(7), Some(2)]);

    world.reset(US, 8, false);
    assert_eq!(world.positions(), [Some(8), Some(8)]);
    world.commit(US, 10, MEMBER);
    assert_eq!(world.positions(), [Some(10), Some(10)]);
    // The reset is how far it had got in eu.
    assert_eq!(world.start(EU, true), Some(8));
}

#[test]
fn a_group_that_goes_on_after_it_was_switched_over_is_split() {
    // Whether us has heard of the switchover when it commits, and whether a member commits.
    for (has_heard, committer) in [(false, MEMBER), (false, OUTSIDE), (true, MEMBER), (true, OUTSIDE)] {
        let mut world = with_messages();
        world.commit(US, 2, committer);
        world.heal();
        assert_eq!(world.start(EU, false), Some(2));
        world.commit(EU, 8, MEMBER);
        if has_heard {
            world.heal();
        }
        world.commit(US, 3, committer);
        assert_eq!(world.positions(), [Some(3), Some(8)]);
        world.commit(US, 10, committer);
        assert_eq!(world.positions(), [Some(10), Some(8)]);
    }
}

#[test]
fn a_switchover_that_had_not_heard_of_a_split_does_not_end_it() {
    let mut world = world(3);
    world.publish(US, 10);
    world.commit(US, 6, MEMBER);
    world.heal();
    assert_eq!(world.start(EU, true), Some(0));
    assert_eq!(world.start(AP, false), Some(6));
    world.commit(AP, 9, MEMBER);
    assert_eq!(world.positions(), [Some(6), Some(0), Some(9)]);
}

#[test]
fn a_local_group_neither_tells_nor_hears() {
    // The policy may have reached only one of them.
    for local_in in ["us", "eu"] {
        let mut world = World::of(2, |name, remotes| {
            let mut policies = EffectivePolicies::default();
            if name == local_in {
                policies.local_groups = vec!["s*".parse().unwrap()];
            }
            Region::with(group(), name, remotes, policies)
        });
        world.publish(US, 10);
        world.start(US, false);
        world.commit(US, 6, MEMBER);
        assert_eq!(world.positions(), [Some(6), None]);
        assert_eq!(world.try_start(EU, None), MemberStarted::At(None));
        world.commit(EU, 2, MEMBER);
        world.reset(US, 4, false);
        assert_eq!(world.positions(), [Some(4), Some(2)]);
    }
}

#[test]
fn a_group_that_is_made_local_gives_up_the_other_regions_position() {
    for is_member in [true, false] {
        let mut world = with_messages();
        world.commit(US, 6, MEMBER);
        assert_eq!(world.positions(), [Some(6), Some(6)]);
        for at in [US, EU] {
            let mut policies = EffectivePolicies::default();
            policies.local_groups = vec!["s".parse().unwrap()];
            world.regions[at].set_policies(policies);
            world.take(Step::Crash(at, true));
        }
        if is_member {
            assert_eq!(world.start(EU, false), Some(0));
        }
        assert_eq!(world.positions(), [Some(6), Some(0)]);
    }
}

#[test]
fn a_split_groups_position_does_not_fall_below_the_log() {
    let mut world = with_messages();
    world.commit(US, 6, MEMBER);
    world.heal();
    assert_eq!(world.start(EU, true), Some(0));
    world.commit(EU, 2, MEMBER);
    world.heal();
    world.reload_with(EU, |stored| stored.apply(&Change::Start(5)));
    assert_eq!(world.start(EU, false), Some(5));
}

/// Version 0.1 had no switchovers, and did not note how far a group had got in a region.
fn as_v1(stored: &mut Durable) {
    stored.state.subscriptions.get_mut(&SUBSCRIPTION).unwrap().group.as_mut().unwrap().reached = None;
    let known = stored.state.replicated_acks.get_mut(&subscription_name()).unwrap();
    known.generation = Generation { alive: true, kind: group().kind(), ..Generation::default() };
}

#[test]
fn a_group_that_version_0_1_ran_in_both_regions_keeps_its_position_in_each() {
    let mut world = with_messages();
    world.commit(EU, 4, MEMBER);
    world.heal();
    world.reload_with(US, as_v1);
    world.reload_with(EU, as_v1);
    world.commit(US, 9, MEMBER);
    world.heal();
    assert_eq!(world.start(EU, true), Some(4));
    assert_eq!(world.positions(), [Some(9), Some(4)]);
}

#[test]
fn commits_of_a_tables_keys_from_before_the_start_wait_for_a_region_to_be_added() {
    for is_from_v1 in [false, true] {
        let mut world = world(1);
        world.publish(US, 10);
        world.commit(US, 8, MEMBER);
        world.reload_with(US, |stored| {
            // Version 0.1 dropped them as it would those of a log that is no table.
            if is_from_v1 {
                stored.apply(&Change::Start(5));
                as_v1(stored);
            }
            stored.index.edit_compacted().keeps_from = Some(0);
            stored.apply(&Change::Start(5));
        });
        world.commit(US, 9, MEMBER);
        let owed = &world.regions[US].stored().state.replicated_acks[&subscription_name()].untranslated;
        assert_eq!(owed.iter().collect::<Vec<_>>(), Vec::from_iter(0..9), "from 0.1: {is_from_v1}");
    }
}

#[test]
fn a_clock_that_is_ahead_does_not_split_a_group_whose_commits_have_all_crossed() {
    let mut world = with_messages();
    world.start(US, false);
    (0..10).for_each(|_| world.regions[US].upkeep(Upkeep::default()));
    world.commit(US, 4, MEMBER);
    world.heal();
    assert_eq!(world.start(EU, false), Some(4));
    world.commit(EU, 8, MEMBER);
    assert_eq!(world.positions(), [Some(8), Some(8)]);
}

#[test]
fn a_start_waits_for_committed_messages_that_keep_arriving_during_its_rounds() {
    let mut world = with_messages();
    (0..20).for_each(|_| world.publish(US, 1));
    world.commit(US, 30, MEMBER);
    for _ in 0..3 {
        world.take(Step::Deliver(US_TO_EU, 0));
        world.regions[EU].finish_all();
    }
    let start = || Request::StartMember(subscription_name(), Some(false));
    let mut token = world.regions[EU].request(start());
    for _ in 0..1000 {
        world.take(Step::Ship(US_TO_EU));
        world.regions[EU].finish_one(0);
        match world.regions[EU].take_answer(token) {
            Some(Ok(Answer::MemberStarted(started))) => {
                return assert_eq!(started, MemberStarted::At(Some(commit_at(30))));
            }
            Some(_) => token = world.regions[EU].request(start()),
            None => {}
        }
    }
    panic!("the member never started");
}

#[derive(Clone, Debug)]
enum Move {
    /// The consumers stop with no last commit, and start in this region.
    FailOver(usize),
    /// They read some messages, and commit.
    Read(u64),
    Heal,
    Other(Step),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let of_others = step(0).prop_filter("a group takes no acks", |step| !matches!(step, Step::Ack(..)));
    let one = prop_oneof![
        2 => (0..6usize).prop_map(Move::FailOver),
        6 => (1..4u64).prop_map(Move::Read),
        1 => Just(Move::Heal),
        60 => of_others.prop_map(Move::Other),
    ];
    prop::collection::vec(one, 50..300)
}

proptest! {
    #![proptest_config(seeded(64))]

    /// Its consumers' state has what they were started past and what they have read since. Whatever arrives and
    /// whenever, the position where they run stays theirs, and no region's passes a message that the state lacks.
    #[test]
    fn a_group_that_runs_in_one_region_at_a_time_skips_nothing(regions in 2..=3usize, moves in moves()) {
        let mut world = world(regions);
        world.start(US, false);
        let (mut at, mut offset, mut read) = (US, 0, BTreeSet::<Id>::new());
        for next in moves {
            match next {
                Move::FailOver(to) if to % regions != at => {
                    // Its messages have had the time to come.
                    world.regions.iter_mut().for_each(Region::finish_all);
                    world.let_pass(6);
                    at = to % regions;
                    // A region that has not heard that the group had left it would be right to split it.
                    if world.try_start(at, None) != MemberStarted::Undecided {
                        world.heal();
                        world.let_pass(6);
                    }
                    offset = world.start(at, false).unwrap_or(0) as Offset;
                    let passed: Vec<_> = (0..offset).map(|passed| world.regions[at].id_at(passed)).collect();
                    prop_assert!(passed.iter().all(|id| read.contains(id)));
                }
                Move::FailOver(_) => {}
                Move::Read(count) => {
                    let end = world.regions[at].core().log().end().min(offset + count);
                    read.extend((offset..end).map(|offset| world.regions[at].id_at(offset)));
                    offset = end;
                    world.commit(at, offset, MEMBER);
                }
                Move::Heal => prop_assert_eq!(world.positions()[at].unwrap_or(0), offset as i64),
                Move::Other(step) => world.take(step),
            }
        }
        let positions = world.positions();
        prop_assert_eq!(positions[at].unwrap_or(0), offset as i64);
        for (region, position) in world.regions.iter().zip(positions) {
            prop_assert!((0..position.unwrap_or(0)).all(|passed| read.contains(&region.id_at(passed as Offset))));
        }
    }
}
