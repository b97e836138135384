//! Two or three cores that exchange messages and acks in any order, over links that fail, and that crash.

use std::collections::{BTreeMap, BTreeSet};

use futures::FutureExt;
use geminga_log::fixtures::seeded;
use geminga_log::ids;
use geminga_protocol::policy::EffectivePolicies;
use proptest::prelude::*;

use super::region::{Id, Region, SUBSCRIPTION};
use crate::partition::{AckRequest, Answer, Event, Feed, Replicated, Request, TakenAcks, Token, Upkeep};
use crate::state::AckUpdate;

const NAMES: [&str; 3] = ["us", "eu", "ap"];

/// Each number picks a region, a link or a piece of work among those that there are.
#[derive(Clone, Debug)]
pub enum Step {
    Publish(usize, usize),
    Ack(usize, usize),
    Seek(usize, u64),
    Finish(usize, usize),
    Upkeep(usize),
    Crash(usize, bool),
    /// Sends a link's next entry.
    Ship(usize),
    /// Sends one of the batches of acks that a link has taken.
    Deliver(usize, usize),
    /// Restarts a link's feed. What it had taken may still arrive, and is never confirmed.
    Break(usize),
}

pub fn step(seeks: u32) -> impl Strategy<Value = Step> {
    let any = || 0..6usize;
    prop_oneof![
        4 => (any(), 1..4usize).prop_map(|(region, count)| Step::Publish(region, count)),
        8 => (any(), any()).prop_map(|(region, nth)| Step::Ack(region, nth)),
        seeks => (any(), 0..8u64).prop_map(|(region, offset)| Step::Seek(region, offset)),
        60 => (any(), any()).prop_map(|(region, choice)| Step::Finish(region, choice)),
        1 => any().prop_map(Step::Upkeep),
        1 => (any(), prop::bool::ANY).prop_map(|(region, keeps)| Step::Crash(region, keeps)),
        8 => any().prop_map(Step::Ship),
        12 => (any(), any()).prop_map(|(link, choice)| Step::Deliver(link, choice)),
        1 => any().prop_map(Step::Break),
    ]
}

struct Batch {
    feed: Feed,
    number: u64,
    updates: Vec<AckUpdate>,
}

/// One direction between two regions.
struct Link {
    from: usize,
    to: usize,
    feed: Feed,
    taking: Option<Token>,
    taken: Vec<Batch>,
    /// The batches that the other end is merging.
    merging: Vec<(Token, Feed, u64)>,
}

pub struct World {
    pub regions: Vec<Region>,
    links: Vec<Link>,
    next_sequences: Vec<u64>,
    acking: Vec<(usize, Token, Id)>,
    attempted: BTreeSet<Id>,
    confirmed: BTreeSet<Id>,
}

impl World {
    fn new(count: usize) -> Self {
        Self::of(count, |name, remotes| Region::new(name, remotes, EffectivePolicies::default()))
    }

    pub fn of(count: usize, region: impl Fn(&str, &[&str]) -> Region) -> Self {
        let mut world = Self {
            regions: Vec::new(),
            links: Vec::new(),
            next_sequences: vec![0; count],
            acking: Vec::new(),
            attempted: BTreeSet::new(),
            confirmed: BTreeSet::new(),
        };
        for (from, name) in NAMES[..count].iter().enumerate() {
            let others: Vec<_> = (0..count).filter(|to| *to != from).collect();
            let names: Vec<_> = others.iter().map(|to| NAMES[*to]).collect();
            world.regions.push(region(name, &names));
            for to in others {
                let feed = Feed { remote: NAMES[to].into(), incarnation: Some(1), number: 0 };
                world.links.push(Link {
                    from,
                    to,
                    feed,
                    taking: None,
                    taken: Vec::new(),
                    merging: Vec::new(),
                });
            }
        }
        for link in 0..world.links.len() {
            world.restart(link);
        }
        world
    }

    pub fn take(&mut self, step: Step) {
        let (regions, links) = (self.regions.len(), self.links.len());
        match step {
            Step::Publish(at, count) => {
                let (region, next) =
                    (&mut self.regions[at % regions], &mut self.next_sequences[at % regions]);
                if !region.has_producer() {
                    region.attach_producer();
                }
                region.publish(*next, count);
                *next += count as u64;
            }
            Step::Ack(at, nth) => {
                let region = &mut self.regions[at % regions];
                if let Some(offset) = region.unacked().iter().nth(nth) {
                    self.attempted.insert(region.id_at(offset));
                    self.acking.push((at % regions, region.ack(offset), region.id_at(offset)));
                }
            }
            Step::Seek(at, offset) => {
                let region = &mut self.regions[at % regions];
                let offset = offset.min(region.core().log().end());
                region.request(Request::ChangeAcks(AckRequest::Seek(SUBSCRIPTION, offset)));
            }
            Step::Finish(at, choice) => _ = self.regions[at % regions].finish_one(choice),
            Step::Upkeep(at) => self.regions[at % regions].upkeep(Upkeep::default()),
            Step::Crash(at, keeps_uncommitted) => {
                self.regions[at % regions].crash(keeps_uncommitted);
                self.reconnect(at % regions);
            }
            Step::Ship(link) => _ = self.ship(link % links),
            Step::Deliver(link, choice) => _ = self.deliver(link % links, choice),
            Step::Break(link) => self.restart(link % links),
        }
        self.read_answers();
    }

    /// Restarts the links of a region that has been loaded again.
    pub fn reconnect(&mut self, at: usize) {
        for link in 0..self.links.len() {
            if [self.links[link].from, self.links[link].to].contains(&at) {
                self.links[link].merging.clear();
                self.restart(link);
            }
        }
    }

    fn restart(&mut self, link: usize) {
        let link = &mut self.links[link];
        link.feed.number += 1;
        link.taking = None;
        self.regions[link.from].tell(Event::FeedRestarted(link.feed.clone()));
    }

    /// Sends the first of a region's own entries that the other end has not committed, and says whether there is one.
    fn ship(&mut self, link: usize) -> bool {
        let Link { from, to, .. } = self.links[link];
        let has = self.regions[to].core().log().origins.clone();
        let mut own =
            self.regions[from].seen.values().filter(|it| it.envelope.origin.region.as_str() == NAMES[from]);
        let Some(entry) = own.find(|it| it.envelope.origin_end() > ids::at(&has, &it.envelope.origin)) else {
            return false;
        };
        let replicated = Replicated { follows: entry.envelope.origin_sequence, entry: (**entry).clone() };
        self.regions[to].request(Request::Replicate(vec![replicated]));
        true
    }

    fn deliver(&mut self, link: usize, choice: usize) -> bool {
        let link = &mut self.links[link];
        if link.taken.is_empty() {
            return false;
        }
        let Batch { feed, number, updates } = link.taken.remove(choice % link.taken.len());
        let merge = AckRequest::Merge { from: NAMES[link.from].into(), updates };
        link.merging.push((self.regions[link.to].request(Request::ChangeAcks(merge)), feed, number));
        true
    }

    fn read_answers(&mut self) {
        for (region, token, id) in &self.acking {
            if let Some(Ok(_)) = self.regions[*region].take_answer(*token) {
                self.confirmed.insert(id.clone());
            }
        }
        for link in &mut self.links {
            for (token, feed, number) in std::mem::take(&mut link.merging) {
                match self.regions[link.to].take_answer(token) {
                    Some(merged) => {
                        merged.unwrap();
                        self.regions[link.from].tell(Event::AcksConfirmed(feed, number));
                    }
                    None => link.merging.push((token, feed, number)),
                }
            }
            let from = &mut self.regions[link.from];
            loop {
                let token =
                    *link.taking.get_or_insert_with(|| from.request(Request::TakeAcks(link.feed.clone())));
                let Some(answer) = from.take_answer(token) else { break };
                let Ok(Answer::Acks(taken)) = answer else { panic!("a feed was told {answer:?}") };
                link.taking = None;
                link.taken.push(batch(taken, &link.feed, from));
            }
        }
    }

    /// Lets everything that is on its way arrive.
    pub fn heal(&mut self) {
        for _ in 0..1000 {
            let mut has_moved = false;
            for region in &mut self.regions {
                has_moved |= region.finish_one(0);
                region.finish_all();
            }
            self.read_answers();
            for link in 0..self.links.len() {
                has_moved |= self.ship(link) | self.deliver(link, 0);
            }
            if !has_moved && self.links.iter().all(|link| link.merging.is_empty()) {
                return;
            }
        }
        panic!("the regions never come to rest");
    }

    /// For each region, whether each message is done by the cursor that a load would find.
    fn cursors(&self) -> Vec<BTreeMap<Id, bool>> {
        let of_region = |region: &Region| {
            let stored = region.stored();
            let cursor = &stored.state.subscriptions[&SUBSCRIPTION].cursor;
            (0..stored.index.log().end())
                .map(|offset| (region.id_at(offset), cursor.is_done(offset)))
                .collect()
        };
        self.regions.iter().map(of_region).collect()
    }
}

fn batch(TakenAcks { number, updates, .. }: TakenAcks, feed: &Feed, from: &Region) -> Batch {
    let complete = |(mut update, start_offset): (AckUpdate, u64)| {
        if let Some(start) = &mut update.start {
            for (origin, sequence) in
                from.translator().frontier_at(start_offset).now_or_never().unwrap().unwrap()
            {
                ids::raise(start, &origin, sequence);
            }
        }
        update
    };
    Batch { feed: feed.clone(), number, updates: updates.into_iter().map(complete).collect() }
}

fn run(regions: usize, steps: Vec<Step>) -> World {
    let mut world = World::new(regions);
    for step in steps {
        world.take(step);
    }
    world.heal();
    world
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn every_region_ends_with_every_confirmed_ack_and_none_that_nobody_made(
        regions in 2..=3usize,
        steps in prop::collection::vec(step(0), 50..400),
    ) {
        let world = run(regions, steps);
        let cursors = world.cursors();
        for cursor in &cursors {
            prop_assert_eq!(cursor, &cursors[0]);
        }
        let done: BTreeSet<_> = cursors[0].iter().filter(|(_, is_done)| **is_done).map(|(id, _)| id.clone()).collect();
        prop_assert!(world.confirmed.is_subset(&done), "lost: {:?}", world.confirmed.difference(&done));
        prop_assert!(done.is_subset(&world.attempted), "made up: {:?}", done.difference(&world.attempted));
        for region in &world.regions {
            prop_assert!(region.shown.values().all(|progress| progress.acks_since.is_none()), "{} lags", region.name);
        }
    }

    #[test]
    fn regions_that_seek_at_once_end_with_the_same_cursor(
        regions in 2..=3usize,
        steps in prop::collection::vec(step(1), 50..400),
    ) {
        let cursors = run(regions, steps).cursors();
        for cursor in &cursors {
            prop_assert_eq!(cursor, &cursors[0]);
        }
    }
}

/// The example in `ARCHITECTURE.md`.
#[test]
fn an_ack_that_overtakes_its_message_is_applied_before_the_message_can_be_read() {
    let (us, eu, us_to_eu, eu_to_us) = (0, 1, 0, 1);
    let mut world = World::new(2);
    let mut take = |steps: &[Step]| {
        for step in steps {
            world.take(step.clone());
            world.regions.iter_mut().for_each(Region::finish_all);
            world.read_answers();
        }
        while world.deliver(us_to_eu, 0) {
            world.regions.iter_mut().for_each(Region::finish_all);
            world.read_answers();
        }
        world.regions[eu].unacked().iter().collect::<Vec<_>>()
    };
    // us gets `u0 u1 e0`, and eu `e0 u0`.
    let publish = [Step::Publish(us, 1), Step::Publish(us, 1), Step::Publish(eu, 1)];
    take(&publish);
    assert_eq!(take(&[Step::Ship(eu_to_us), Step::Ship(us_to_eu)]), [0, 1]);
    // The consumer in us leaves `u0`, and acks the other two.
    assert_eq!(take(&[Step::Ack(us, 1), Step::Ack(us, 1)]), [1]);
    assert_eq!(take(&[Step::Ship(us_to_eu)]), [1]);
    assert_eq!(world.regions[eu].core().log().end(), 3);
}

#[test]
fn an_ack_that_was_translated_and_not_sent_still_crosses_after_a_crash() {
    let (us, eu) = (0, 1);
    let mut world = World::new(2);
    world.take(Step::Publish(us, 1));
    world.heal();
    // This makes it durable that eu lacks nothing.
    world.take(Step::Upkeep(us));
    world.take(Step::Ack(us, 0));
    world.regions[us].finish_all();
    world.take(Step::Crash(us, false));
    world.heal();
    assert!(world.regions[eu].unacked().is_empty());
}
