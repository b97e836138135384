use geminga_log::fixtures::seeded;
use geminga_protocol::transaction::Outcome::{Abort, Commit};
use geminga_protocol::transaction::PARTITIONS_MAX;
use geminga_runtime::Rng;
use proptest::prelude::*;

use super::*;

const TIMEOUT_MS: u64 = 10_000;

/// A coordinator that stores its changes before it answers, as its actor does.
struct Bench {
    all: Transactions,
    stored: BTreeMap<String, Bytes>,
    time: Time,
    rng: Rng,
    bytes_max: usize,
}

fn name() -> ClientName {
    "app".parse().unwrap()
}

fn partitions(indexes: impl IntoIterator<Item = u32>) -> Partitions {
    [("t".parse().unwrap(), indexes.into_iter().collect())].into()
}

fn topic_ids() -> TopicIds {
    [("t".parse().unwrap(), geminga_protocol::TopicId(9))].into()
}

impl Bench {
    fn new() -> Self {
        let (all, stored) = Default::default();
        Self { all, stored, time: Time::at(Timestamp(1000)), rng: Rng::seeded(1), bytes_max: 1 << 20 }
    }

    fn with<T>(&mut self, act: impl FnOnce(&mut Transactions, &Turn) -> T) -> T {
        let room = self.bytes_max.saturating_sub(self.all.bytes());
        let outcome = act(&mut self.all, &Turn { time: &self.time, rng: &self.rng, index: 5, room });
        if self.all.is_write_due() {
            for (key, value) in self.all.take_changes() {
                self.stored.remove(&key);
                self.stored.extend(value.map(|value| (key, value)));
            }
        }
        outcome
    }

    /// A call that has to wait for an ending fails with `BUSY`.
    fn call(&mut self, call: Call) -> Result<Reply, ErrorCode> {
        self.with(|all, turn| all.call(call, turn)).map_err(|refusal| match refusal {
            Refusal::Ending(_) => ErrorCode::BUSY,
            Refusal::Failed(error) => error.code(),
        })
    }

    fn lease(&mut self, has: Option<Lease>) -> Result<Lease, ErrorCode> {
        let Reply::Leased(lease) = self.call(Call::Lease { name: name(), timeout_ms: TIMEOUT_MS, has })?
        else {
            panic!()
        };
        Ok(lease)
    }

    fn join(
        &mut self,
        lease: Lease,
        partitions: Partitions,
        adding: Adding,
    ) -> Result<TransactionId, ErrorCode> {
        let caller = Caller::Producer(name(), lease);
        let Reply::Open(id) = self.call(Call::Join { caller, partitions, topic_ids: topic_ids(), adding })?
        else {
            panic!()
        };
        Ok(id)
    }

    fn begin(&mut self, lease: Lease) -> TransactionId {
        self.join(lease, partitions([0]), Adding::Anything).unwrap()
    }

    fn end(&mut self, lease: Lease, outcome: Outcome, renews: bool) -> Result<Lease, ErrorCode> {
        let caller = Caller::Producer(name(), lease);
        let Reply::Decided { lease, .. } = self.call(Call::End { caller, outcome, renews })? else {
            panic!()
        };
        Ok(lease)
    }

    /// Tells the partitions of every decision, and returns those.
    fn finish(&mut self) -> Vec<(TransactionId, Outcome)> {
        let endings = self.all.take_endings();
        for ending in &endings {
            self.with(|all, turn| all.finish(ending.id, turn));
        }
        endings.into_iter().map(|ending| (ending.id, ending.outcome)).collect()
    }

    fn wait(&mut self, millis: u64) {
        self.time.advance_to(self.time.steady() + Duration::from_millis(millis));
        self.with(Transactions::tick);
    }

    fn crash(&mut self) {
        self.all = Transactions::restore(self.stored.clone().into_iter().collect(), &self.time).unwrap();
    }
}

#[test]
fn a_new_producer_aborts_what_the_last_has_open_and_fences_it() {
    let mut bench = Bench::new();
    let old = bench.lease(None).unwrap();
    let id = bench.begin(old);
    assert_eq!((old.epoch, coordinated_in(id), bench.lease(None)), (0, 5, Err(ErrorCode::BUSY)));
    assert_eq!(bench.end(old, Commit, false), Err(ErrorCode::FENCED));
    assert_eq!(bench.finish(), [(id, Abort)]);
    assert_eq!(bench.lease(None), Ok(Lease { epoch: 2, ..old }));
    assert_eq!(bench.lease(Some(old)), Err(ErrorCode::FENCED));
}

#[test]
fn asking_twice_for_a_new_epoch_raises_it_once() {
    let mut bench = Bench::new();
    let first = bench.lease(None).unwrap();
    bench.begin(first);
    assert_eq!(bench.lease(Some(first)), Err(ErrorCode::BUSY));
    bench.finish();
    assert_eq!([(); 2].map(|()| bench.lease(Some(first))), [Ok(Lease { epoch: 1, ..first }); 2]);
}

#[test]
fn a_producer_gets_a_new_id_before_its_epoch_overflows() {
    let mut bench = Bench::new();
    let mut lease = bench.lease(None).unwrap();
    while lease.epoch < 32_766 {
        lease = bench.end(lease, Abort, true).unwrap();
    }
    let id = bench.begin(lease);
    let next = bench.end(lease, Commit, true).unwrap();
    assert_eq!((next.producer != lease.producer, next.epoch), (true, 0));
    assert_eq!((bench.end(lease, Commit, true), bench.finish()), (Ok(next), vec![(id, Commit)]));
}

#[test]
fn a_delayed_request_of_the_second_scheme_does_not_touch_the_next_transaction() {
    let mut bench = Bench::new();
    let first = bench.lease(None).unwrap();
    bench.begin(first);
    let second = bench.end(first, Commit, true).unwrap();
    assert_eq!(bench.end(first, Abort, true), Err(ErrorCode::NOT_OPEN));
    bench.finish();
    let next = bench.begin(second);
    assert_eq!(bench.end(first, Commit, true), Err(ErrorCode::FENCED));
    assert_eq!(bench.join(first, partitions([1]), Adding::Anything), Err(ErrorCode::FENCED));
    assert_eq!(bench.all.stage_of(next), Some(Stage::Open));
}

#[test]
fn a_time_out_counts_from_the_beginning_through_joins_and_moves() {
    let mut bench = Bench::new();
    let lease = bench.lease(None).unwrap();
    let id = bench.begin(lease);
    bench.wait(TIMEOUT_MS / 2);
    bench.join(lease, partitions([1]), Adding::Partitions).unwrap();
    bench.crash();
    bench.wait(TIMEOUT_MS / 2 - 1);
    assert_eq!(bench.call(Call::Outcome(id)), Ok(Reply::Outcome(None)));
    bench.wait(1);
    assert_eq!(
        bench.all.take_endings(),
        [Ending { id, outcome: Abort, partitions: partitions([0, 1]), topic_ids: topic_ids() }]
    );
    assert_eq!(bench.end(lease, Commit, false), Err(ErrorCode::FENCED));
}

#[test]
fn a_join_adds_all_its_partitions_or_none() {
    let mut bench = Bench::new();
    let lease = bench.lease(None).unwrap();
    assert_eq!(bench.join(lease, partitions([0]), Adding::Partitions), Err(ErrorCode::NOT_OPEN));
    let id = bench.begin(lease);
    let too_many = partitions(1..=PARTITIONS_MAX as u32);
    assert_eq!(bench.join(lease, too_many, Adding::Anything), Err(ErrorCode::TOO_LARGE));
    assert_eq!(bench.join(lease, partitions([0, 1]), Adding::Nothing), Err(ErrorCode::NOT_OPEN));
    assert_eq!(bench.join(lease, partitions([0]), Adding::Nothing), Ok(id));
}

#[test]
fn an_operator_aborts_a_producers_transaction_and_cannot_commit_it() {
    let mut bench = Bench::new();
    let lease = bench.lease(None).unwrap();
    let id = bench.begin(lease);
    let end = |outcome| Call::End {
        caller: Caller::Operator(id, NamespaceName::public_default()),
        outcome,
        renews: false,
    };
    assert_eq!(bench.call(end(Commit)), Err(ErrorCode::INVALID));
    assert!(bench.call(end(Abort)).is_ok() && bench.call(end(Abort)).is_ok());
    bench.finish();
    assert_eq!(bench.join(lease, partitions([0]), Adding::Anything), Err(ErrorCode::FENCED));
}

#[test]
fn a_role_is_refused_more_than_its_share_and_the_others_are_not() {
    let mut bench = Bench::new();
    bench.bytes_max = ROLE_PARTS * (2 * HOLDER_BYTES + 100);
    let begin =
        |bench: &mut Bench, role: &str| bench.call(Call::Begin { timeout_ms: TIMEOUT_MS, role: role.into() });
    let [Ok(Reply::Open(id)), Ok(_), Err(ErrorCode::QUOTA_EXCEEDED)] =
        [(); 3].map(|()| begin(&mut bench, "greedy"))
    else {
        panic!()
    };
    assert!(is_unnamed(id) && coordinated_in(id) == 5 && i64::try_from(id.0).is_ok(), "{id}");
    let caller = Caller::Client(id, "greedy".into());
    let join = Call::Join {
        caller: caller.clone(),
        partitions: partitions(0..9),
        topic_ids: topic_ids(),
        adding: Adding::Partitions,
    };
    assert_eq!(
        (bench.call(join), begin(&mut bench, "other").is_ok()),
        (Err(ErrorCode::QUOTA_EXCEEDED), true)
    );
    bench.call(Call::End { caller, outcome: Abort, renews: false }).unwrap();
    bench.finish();
    assert!(begin(&mut bench, "greedy").is_ok());
}

#[test]
fn an_idle_id_gives_way_to_a_new_one_and_one_in_use_does_not() {
    let mut bench = Bench::new();
    bench.bytes_max = HOLDER_BYTES * 3 / 2;
    let lease = bench.lease(None).unwrap();
    let other = || Call::Lease { name: "other".parse().unwrap(), timeout_ms: 1, has: None };
    assert_eq!(bench.call(other()), Err(ErrorCode::QUOTA_EXCEEDED));
    bench.wait(NAME_MEMORY_MIN.as_millis() as u64);
    assert!(bench.call(other()).is_ok());
    assert_eq!((bench.end(lease, Abort, false), bench.stored.len()), (Err(ErrorCode::NOT_FOUND), 1));
    bench.wait(NAME_MEMORY.as_millis() as u64);
    assert_eq!(bench.all.bytes(), 0);
}

#[test]
fn a_holder_keeps_its_bytes() {
    let lease = Lease { producer: 1, epoch: 3 };
    let transaction = holder::Transaction {
        id: TransactionId(6),
        stage: Stage::Ending(Commit),
        began: Timestamp(7),
        partitions: partitions([8]),
        topic_ids: topic_ids(),
    };
    let holder = Holder {
        handed_to: None,
        lease,
        previous: Some(Lease { epoch: 2, ..lease }),
        timeout: Duration::from_millis(4),
        transaction: Some(transaction),
        used: Timestamp(5),
        role: "r".into(),
        has_changed: false,
    };
    let golden =
        b"\x0a\x0b\x09\x01\0\0\0\0\0\0\0\x10\x03\x12\x0b\x09\x01\0\0\0\0\0\0\0\x10\x02\x18\x04\x20\x05\
                   \x2a\x2d\x09\x06\0\0\0\0\0\0\0\x10\x02\x18\x07\x22\x1e\x0a\x10public/default/t\x12\x01\x08\
                   \x19\x09\0\0\0\0\0\0\0\x32\x01r";
    assert_eq!(format::value(&holder), golden[..]);
    for (key, text) in [
        (Key::Named(name()), "transactions/named/app"),
        (Key::Unnamed(TransactionId(6)), "transactions/unnamed/0000000000000006"),
    ] {
        assert_eq!(format::key(&key), text);
        assert_eq!(format::read(text, golden).unwrap(), (key, holder.clone()));
    }
    let handed = Holder { handed_to: "a/b".parse().ok(), ..holder };
    let golden = [&golden[..], b"\x3a\x03a/b"].concat();
    assert_eq!(format::value(&handed), golden);
    assert_eq!(format::read("transactions/named/app", &golden).unwrap().1, handed);
}

proptest! {
    #![proptest_config(seeded(256))]

    /// Calls come under any lease that was ever given out, as delayed ones do.
    #[test]
    fn a_transaction_has_one_outcome_and_its_partitions_get_that(
        steps in prop::collection::vec((0..8u8, 0..3usize, any::<bool>(), any::<bool>()), 1..60),
    ) {
        let mut bench = Bench::new();
        let mut leases = vec![bench.lease(None).unwrap()];
        let (mut joined, mut answered, mut told) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut latest = None;
        for (step, age, flag, renews) in steps.into_iter().chain([(6, 0, true, true), (5, 0, true, true)]) {
            let lease = leases[leases.len().saturating_sub(1 + age)];
            match step {
                0 => leases.extend(bench.lease(flag.then_some(lease))),
                1 | 2 => {
                    if let Ok(id) = bench.join(lease, partitions([age as u32]), Adding::Anything) {
                        prop_assert!(!answered.contains_key(&id), "a decided transaction was joined");
                        joined.entry(id).or_insert_with(BTreeSet::new).insert(age as u32);
                        latest = Some(id);
                    }
                }
                3 | 4 => {
                    let outcome = if flag { Commit } else { Abort };
                    let was_open = latest.filter(|id| bench.all.stage_of(*id) == Some(Stage::Open));
                    if let Ok(next) = bench.end(lease, outcome, renews) {
                        answered.extend(was_open.map(|id| (id, outcome)));
                        leases.push(next);
                    }
                }
                5 => {
                    for Ending { id, outcome, partitions: all, .. } in bench.all.take_endings() {
                        prop_assert_eq!(all, partitions(joined[&id].iter().copied()));
                        prop_assert_eq!(*told.entry(id).or_insert(outcome), outcome);
                        bench.with(|all, turn| all.finish(id, turn));
                    }
                }
                6 => bench.wait(if flag { TIMEOUT_MS } else { 1 }),
                _ => bench.crash(),
            }
        }
        prop_assert!(!bench.all.is_busy());
        for id in joined.keys() {
            prop_assert_eq!(told.get(id), Some(answered.get(id).unwrap_or(&Abort)));
        }
    }
}

#[test]
fn a_commit_that_missed_a_deleted_topic_outlasts_the_next_transaction_and_a_move() {
    let mut bench = Bench::new();
    let lease = bench.lease(None).unwrap();
    let id = bench.begin(lease);
    bench.end(lease, Commit, false).unwrap();
    bench.with(|all, turn| all.miss(id, turn));
    bench.finish();
    bench.begin(lease);
    bench.all = Transactions::restore(bench.stored.clone().into_iter().collect(), &bench.time).unwrap();
    assert_eq!(bench.all.forget_idlest(&bench.time), None);
    assert!(matches!(bench.call(Call::Outcome(id)), Ok(Reply::Outcome(Some(Commit)))));
}
