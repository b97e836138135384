//! Random calls, crashes and power losses, against a model of what the node has confirmed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use geminga_storage::{
    Answer, AppendClass, Config, LedgerId, ReadOutcome, SimDisk, Storage, StorageError, StorageNode,
};
use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed};
use tokio::time::{sleep, timeout};

use crate::harness::{Calls, Node, entry, env, read, trace_of};

/// Calls go to a window of this many ledgers, which moves on as they are deleted.
const LEDGERS: u64 = 5;

#[derive(Clone, Debug)]
enum Step {
    Append {
        slot: u64,
        count: u64,
        class: AppendClass,
    },
    Rewrite {
        slot: u64,
        first: u64,
        count: u64,
    },
    Fence(u64),
    Delete(u64),
    Erase(u64),
    Wait(u64),
    Check,
    FailSyncs,
    Shutdown,
    Kill,
    /// With a time, the power fails again that long into recovery.
    PowerLoss(Option<u64>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let class = prop_oneof![Just(AppendClass::Data), Just(AppendClass::State)];
    let step = prop_oneof![
        60 => (0..LEDGERS, 1..6u64, class).prop_map(|(slot, count, class)| Step::Append { slot, count, class }),
        8 => (0..LEDGERS, 0..40u64, 1..8u64).prop_map(|(slot, first, count)| Step::Rewrite { slot, first, count }),
        2 => (0..LEDGERS).prop_map(Step::Fence),
        3 => (0..LEDGERS).prop_map(Step::Delete),
        3 => (0..LEDGERS).prop_map(Step::Erase),
        1 => (1000..3000u64).prop_map(Step::Wait),
        50 => (1..6u64).prop_map(Step::Wait),
        4 => (50..600u64).prop_map(Step::Wait),
        2 => Just(Step::Check),
        1 => prop_oneof![Just(Step::FailSyncs), Just(Step::Shutdown)],
        2 => Just(Step::Kill),
        4 => proptest::option::of(0..12u64).prop_map(Step::PowerLoss),
    ];
    proptest::collection::vec(step, 1..300)
}

fn size_of(ledger: u64) -> usize {
    [10, 700, 3000, 9000][ledger as usize % 4]
}

/// What was asked for, which may be there, and what was confirmed, which must.
#[derive(Default)]
struct Facts {
    entries: BTreeSet<u64>,
    fenced: bool,
    deleted: bool,
    erased: bool,
}

#[derive(Default)]
struct Ledger {
    next: u64,
    asked: Facts,
    confirmed: Facts,
}

enum Effect {
    Entries(Range<u64>),
    Fence,
    Delete,
    Erase,
}

impl Facts {
    fn note(&mut self, effect: &Effect) {
        match effect {
            Effect::Entries(ids) => self.entries.extend(ids.clone()),
            Effect::Fence => self.fenced = true,
            Effect::Delete => self.deleted = true,
            Effect::Erase => (self.deleted, self.erased) = (true, true),
        }
    }
}

struct Model {
    node: Node,
    config: Config,
    ledgers: Vec<Ledger>,
    window: Vec<u64>,
    pending: Vec<(u64, Effect, Answer<()>)>,
}

impl Model {
    fn ask(&mut self, id: u64, effect: Effect, answer: Answer<()>) {
        self.ledgers[id as usize].asked.note(&effect);
        self.pending.push((id, effect, answer));
    }

    fn collect(&mut self) {
        self.pending.retain_mut(|(id, effect, answer)| {
            let answer = tokio::task::unconstrained(answer).now_or_never();
            if answer == Some(Ok(())) {
                self.ledgers[*id as usize].confirmed.note(effect);
            }
            answer.is_none()
        });
    }

    async fn step(&mut self, step: &Step) -> Result<(), String> {
        match *step {
            Step::Append { slot, count, class } => {
                let id = self.window[slot as usize];
                let ledger = &mut self.ledgers[id as usize];
                let ids = ledger.next..ledger.next + count;
                ledger.next = ids.end;
                let answer = self.node.put_as(class, id, ids.clone(), size_of(id));
                // An append after a confirmed fence is not even asked for: it must never show.
                if !ledger.confirmed.fenced {
                    self.ask(id, Effect::Entries(ids), answer);
                }
            }
            Step::Rewrite { slot, first, count } => {
                let (id, ids) = (self.window[slot as usize], first..first + count);
                let answer = self.node.put_as(AppendClass::Repair, id, ids.clone(), size_of(id));
                self.ask(id, Effect::Entries(ids), answer);
            }
            Step::Fence(slot) => {
                let id = self.window[slot as usize];
                self.ask(
                    id,
                    Effect::Fence,
                    self.node.fence(LedgerId(id)).map(|result| result.map(drop)).boxed(),
                );
            }
            Step::Delete(slot) | Step::Erase(slot) => {
                let id = std::mem::replace(&mut self.window[slot as usize], self.ledgers.len() as u64);
                self.ledgers.push(Ledger::default());
                match step {
                    Step::Erase(_) => self.ask(id, Effect::Erase, self.node.erase(vec![LedgerId(id)])),
                    _ => self.ask(id, Effect::Delete, self.node.delete(vec![LedgerId(id)])),
                }
            }
            Step::Wait(milliseconds) => sleep(Duration::from_millis(milliseconds)).await,
            Step::Check => self.check().await?,
            Step::FailSyncs => {
                self.node.disk.fail_syncs(true);
                sleep(Duration::from_millis(2)).await;
                self.node.disk.fail_syncs(false);
            }
            Step::Shutdown => {
                drop(self.node.shutdown().await);
                self.node.lose_power().await;
            }
            Step::Kill => self.node.restart().await,
            Step::PowerLoss(again) => {
                self.node.disk.power_loss();
                if let Some(milliseconds) = again {
                    let env = env(0);
                    let opening = Storage::open_on(self.node.disk.mount(), self.config.clone(), &env);
                    drop(timeout(Duration::from_millis(milliseconds), opening).await);
                }
                self.node.lose_power().await;
                self.check().await?;
            }
        }
        self.collect();
        Ok(())
    }

    async fn check(&mut self) -> Result<(), String> {
        self.collect();
        let ensure = |holds: bool, what: String| holds.then_some(()).ok_or(what);
        ensure(self.node.status().await.unwrap().damaged.is_empty(), "a tear was taken for damage".into())?;
        for (id, ledger) in (0..).zip(&mut self.ledgers) {
            let (mut next, mut found) = (0, BTreeSet::new());
            while next <= ledger.next.max(48) {
                match self.node.read(read(id, next)).await {
                    Ok(ReadOutcome::Entries(entries)) => {
                        for data in entries {
                            ensure(data == entry(id, next, size_of(id)), format!("{id}/{next} is wrong"))?;
                            found.insert(next);
                            next += 1;
                        }
                    }
                    Ok(ReadOutcome::Absent) => next += 1,
                    Err(StorageError::Deleted(_)) if ledger.asked.deleted => break,
                    other => return Err(format!("{id}/{next} is {other:?}")),
                }
            }
            if next <= ledger.next.max(48) {
                ledger.confirmed.deleted = true;
                continue;
            }
            ensure(!ledger.confirmed.deleted, format!("ledger {id} is back"))?;
            ensure(
                found.is_superset(&ledger.confirmed.entries),
                format!("ledger {id} lost a confirmed entry"),
            )?;
            ensure(found.is_subset(&ledger.asked.entries), format!("ledger {id} has a refused entry"))?;
            // What has been read must stay.
            ledger.confirmed.entries = found;
            if ledger.confirmed.fenced {
                let late = self.node.put(id, 999..1000, 1).await;
                let refused = matches!(late, Err(StorageError::Fenced(_) | StorageError::Deleted(_)));
                ensure(refused, format!("ledger {id} forgot its fence"))?;
            }
        }
        Ok(())
    }
}

/// Runs the steps, and returns a trace of the disk that is the same on every run with this seed.
fn run(disk: SimDisk, steps: &[Step]) -> Result<String, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let scrub_interval = Duration::from_millis(300);
        let config = Config { segment_bytes_max: 64 << 10, scrub_interval, ..Config::default() };
        let node = Node::open(disk, config.clone()).await.unwrap();
        let ledgers = (0..LEDGERS).map(|_| Ledger::default()).collect();
        let mut model = Model { node, config, ledgers, window: (0..LEDGERS).collect(), pending: Vec::new() };
        for step in steps.iter().chain(&[Step::PowerLoss(None)]) {
            model.step(step).await?;
        }
        sleep(Duration::from_secs(4)).await;
        for (id, ledger) in model.ledgers.iter().enumerate() {
            if ledger.confirmed.erased && model.node.disk.contains(&trace_of(id as u64)) {
                let (health, files) = (model.node.health(), model.node.disk.files());
                return Err(format!(
                    "ledger {id} is erased, and still in {files:?} of a node that is {health:?}"
                ));
            }
        }
        model.step(&Step::PowerLoss(None)).await?;
        Ok(format!("{} {:?}", model.node.disk.syncs(), model.node.disk.files()))
    })
}

proptest! {
    #![proptest_config(Runs {
        cases: std::env::var("PROPTEST_CASES").map_or(96, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Runs::default()
    })]

    #[test]
    fn nothing_confirmed_is_lost_and_nothing_refused_appears(seed: u64, cramped: bool, steps in steps()) {
        let disk = SimDisk::new(seed);
        if cramped {
            disk.set_capacity(512 << 10);
        }
        run(disk, &steps).map_err(TestCaseError::fail)?;
    }
}

fn busy() -> Vec<Step> {
    let append = |slot| Step::Append { slot: slot % LEDGERS, count: 3, class: AppendClass::Data };
    (0..40).flat_map(|slot| [append(slot), Step::Wait(2)]).chain([Step::Delete(3), Step::Wait(9)]).collect()
}

#[test]
fn the_model_catches_a_disk_that_lies_about_syncs() {
    let disk = SimDisk::new(1);
    disk.lie_about_syncs(true);
    assert!(run(disk, &busy()).is_err());
}

#[test]
fn a_seed_replays_exactly() {
    let steps = [busy(), vec![Step::PowerLoss(Some(3))], busy()].concat();
    assert_eq!(run(SimDisk::new(7), &steps).unwrap(), run(SimDisk::new(7), &steps).unwrap());
}
