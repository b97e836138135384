//! Tests of batching, of the memory bound, and of resending against a model of a broker.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use geminga_protocol::batch::{Batch, Draft};
use geminga_protocol::limits::ENTRY_BYTES_MAX;
use geminga_protocol::messaging::{Publish, Receipt};
use geminga_protocol::rpc::Payload;
use proptest::prelude::*;
use tokio::time::Instant;

use super::batcher::{Ambient, Batcher, Batching, Load, Parcel, Unsent};
use super::outbox::Outbox;
use super::queue::{Admitted, Lane, Queue};
use crate::{Acks, Compression, Confirmation, Error, ErrorCode, Origin, Result, SendError, Sent, Timestamp};

const SECOND: Duration = Duration::from_secs(1);
const LINGERING: Batching = Batching { bytes: 1000, messages: 100, linger: Duration::from_secs(3600) };

/// Counts how often its clock is read.
#[derive(Default)]
struct World(Cell<u64>);

impl Ambient for World {
    fn time(&self) -> Timestamp {
        Timestamp(self.0.replace(self.0.get() + 1))
    }

    fn random(&self) -> u64 {
        4
    }
}

fn parcel(value: &[u8]) -> Parcel<'_> {
    Parcel { draft: Draft { value: Some(value), ..Draft::default() }, ..Parcel::default() }
}

fn batches(batching: Batching, parcels: &[Parcel<'_>]) -> Vec<Unsent> {
    let mut batcher = Batcher::new(0, batching, Some(9));
    for parcel in parcels {
        batcher.push(parcel, &World::default()).unwrap();
    }
    batcher.seal();
    std::iter::from_fn(|| batcher.pop(Load::default(), Instant::now())).collect()
}

fn open(unsent: Unsent) -> Batch {
    Batch::open(&unsent.builder.finish(Compression::None)).unwrap()
}

fn sequences(batches: Vec<Unsent>) -> Vec<Vec<u64>> {
    batches.into_iter().map(|unsent| open(unsent).records().map(|record| record.sequence).collect()).collect()
}

#[test]
fn a_batch_closes_at_its_count_or_size_and_sequences_go_on_from_the_last_stored() {
    let by_count = batches(Batching { messages: 2, ..LINGERING }, &[parcel(b"a"); 5]);
    assert_eq!(sequences(by_count), [vec![10, 11], vec![12, 13], vec![14]]);
    let by_size =
        batches(LINGERING, &[parcel(&[0; 400]), parcel(&[0; 400]), parcel(&[0; 2000]), parcel(b"a")]);
    assert_eq!(sequences(by_size), [vec![10, 11], vec![12], vec![13]]);
}

#[test]
fn a_delay_other_regions_or_a_repeated_sequence_start_a_batch() {
    let plain = parcel(b"a");
    let (delayed, local) =
        (Parcel { deliver_at: Some(Timestamp(1)), ..plain }, Parcel { regions: Some(&[]), ..plain });
    let repeat = Parcel { sequence: Some(15), ..plain };
    let made = batches(LINGERING, &[plain, delayed, local, local, plain, plain, repeat, plain]);
    assert_eq!(
        made.iter().map(|unsent| unsent.deliver_at.is_some()).collect::<Vec<_>>(),
        [false, true, false, false, false]
    );
    assert_eq!(sequences(made), [vec![10], vec![11], vec![12, 13], vec![14, 15], vec![15, 16]]);
}

#[tokio::test(start_paused = true)]
async fn with_no_linger_a_batch_waits_only_under_load() {
    let mut batcher = Batcher::new(0, Batching { linger: Duration::ZERO, ..LINGERING }, None);
    let now = Instant::now();
    batcher.push(&parcel(b"a"), &World::default()).unwrap();
    for (partition, producer, hold_ms) in [(1, 2, 1), (40, 41, 10), (0, 1000, 31), (0, 10_000, 50)] {
        let load = Load { partition, producer };
        assert!(batcher.pop(load, now).is_none());
        assert_eq!(batcher.due(load), Some(now + Duration::from_millis(hold_ms)));
    }
    assert!(batcher.pop(Load::default(), now).is_some());
}

#[test]
fn a_busy_batch_seldom_reads_the_clock() {
    let (mut batcher, world) =
        (Batcher::new(0, Batching { bytes: 1 << 20, messages: 10_000, ..LINGERING }, None), World::default());
    (0..3200).for_each(|_| drop(batcher.push(&parcel(b"a"), &world).unwrap()));
    assert!(world.0.get() <= 110, "{} readings", world.0.get());
}

#[test]
fn a_large_message_becomes_chunks_that_each_fit_an_entry() {
    let value: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(2 * ENTRY_BYTES_MAX / 251 + 1);
    let headers = [("name".to_owned(), Some(vec![1; 100_000].into()))];
    let draft = Draft { key: Some(b"key"), headers: &headers, ..parcel(&value).draft };
    let mut joined = Vec::new();
    for (index, unsent) in (0..).zip(batches(LINGERING, &[Parcel { draft, ..Parcel::default() }])) {
        let (chunk, confirms) = (unsent.chunk.unwrap(), unsent.ticket.slot.is_some());
        let batch = open(unsent);
        let record = batch.records().next().unwrap();
        assert_eq!((chunk.index, chunk.count, chunk.total_bytes), (index, 3, value.len() as u64));
        assert_eq!((record.sequence, record.key), (10, Some(&b"key"[..])));
        assert_eq!((record.headers.count() == 1, confirms), (chunk.is_last(), chunk.is_last()));
        joined.extend_from_slice(record.value.unwrap());
    }
    assert!(joined == value);
}

#[test]
fn what_chunking_cannot_carry_is_refused() {
    // Zeroed pages that are never touched cost no memory.
    let (huge, large) = (vec![0; (1 << 30) + 1], vec![0; ENTRY_BYTES_MAX]);
    let large_key = Parcel { draft: Draft { key: Some(&large), ..Draft::default() }, ..Parcel::default() };
    for parcel in [parcel(&huge), large_key] {
        let mut batcher = Batcher::new(0, LINGERING, None);
        assert_eq!(
            batcher.push(&parcel, &World::default()).err().map(|error| error.code()),
            Some(ErrorCode::TOO_LARGE)
        );
        assert!(batcher.is_empty());
    }
}

fn queue(partitions: u32, memory_bytes: usize) -> Queue {
    let mut queue = Queue::new(memory_bytes, 0);
    queue
        .lanes
        .extend((0..partitions).map(|index| Lane::new(Batcher::new(index, LINGERING, None), None, None)));
    queue
}

/// `None` if there is no room.
fn admit(queue: &mut Queue, partition: Option<u32>, value: &[u8]) -> Result<Option<Confirmation>> {
    match queue.admit(partition, &parcel(value), &World::default())? {
        Admitted::Queued(confirmation) => Ok(Some(confirmation)),
        Admitted::Breathe => admit(queue, partition, value),
        Admitted::Full => Ok(None),
    }
}

#[test]
fn round_robin_turns_with_each_batch() {
    let queue = &mut queue(3, 1 << 20);
    let partitions = [(); 8].map(|()| admit(queue, None, &[0; 400]).unwrap().unwrap().partition());
    assert_eq!(partitions, [1, 1, 2, 2, 0, 0, 1, 1]);
}

#[test]
fn full_memory_stops_every_partition_and_ends_lingering() {
    let queue = &mut queue(2, 100);
    assert!(admit(queue, Some(0), &[0; 200]).unwrap().is_some(), "a message over the bound goes alone");
    assert!(admit(queue, Some(1), b"a").unwrap().is_none());
    let unsent = queue.lanes[0].batcher.pop(Load::default(), Instant::now()).expect("the batch is sealed");
    queue.confirm(0, unsent.ticket, Receipt::Accepted);
    assert!(admit(queue, Some(1), b"a").unwrap().is_some());
    assert_eq!(queue.confirmed, 1);
}

#[test]
fn a_receipt_gives_each_message_its_own_outcome() {
    let queue = &mut queue(1, 1 << 20);
    let confirmations = [(); 3].map(|()| admit(queue, None, b"a").unwrap().unwrap());
    assert_eq!(confirmations[0].outcome(), None);
    let ticket = queue.lanes[0].batcher.drain().next().unwrap();
    let origin = Origin { region: "us".parse().unwrap(), epoch: 1 };
    queue.confirm(0, ticket, Receipt::Stored { duplicates: 1, offset: 50, origin, sequence: 20 });
    let stored = |id: &str, offset| Sent::Stored { id: id.parse().unwrap(), offset };
    let outcomes = confirmations.map(|confirmation| confirmation.outcome().unwrap().unwrap());
    assert_eq!(outcomes, [Sent::Duplicate, stored("us:1/0/20", 50), stored("us:1/0/21", 51)]);
}

#[test]
fn after_a_failure_a_partition_takes_nothing_until_the_application_is_told() {
    let full = Error::new(ErrorCode::STORAGE_FULL, "full");
    let failed = || {
        let mut queue = queue(2, 1 << 20);
        let confirmation = admit(&mut queue, Some(0), b"a").unwrap().unwrap();
        queue.fail(0, Vec::new(), &full);
        (queue, confirmation)
    };
    let (mut queue, confirmation) = failed();
    assert!(matches!(confirmation.observer().outcome(), Some(Err(_))));
    assert!(admit(&mut queue, Some(1), b"a").is_ok());
    assert_eq!(admit(&mut queue, Some(0), b"a").unwrap_err().code(), ErrorCode::STORAGE_FULL);
    assert!(admit(&mut queue, Some(0), b"a").is_ok());

    let (mut queue, confirmation) = failed();
    assert_eq!(confirmation.outcome(), Some(Err(SendError::Refused(full.clone()))));
    assert!(admit(&mut queue, Some(0), b"a").is_ok());

    let (mut queue, _) = failed();
    assert_eq!([queue.report(), queue.report()], [Err(SendError::Refused(full.clone())), Ok(())]);
    assert!(admit(&mut queue, Some(0), b"a").is_ok());
}

/// A request whose payload is its number.
fn request(number: u8) -> Publish {
    Publish {
        turn: 0,
        acks: Acks::All,
        deliver_at: None,
        chunk: None,
        regions: None,
        schema: None,
        traces: Default::default(),
        batch: Payload(vec![number].into()),
    }
}

#[test]
fn a_time_out_leaves_unknown_only_what_was_sent_and_progress_puts_it_off() {
    let now = Instant::now();
    let mut outbox = Outbox::new(2 * SECOND, now);
    (0..3).for_each(|number| outbox.push(request(number), number, now));
    (0..2).for_each(|_| drop(outbox.transmit()));
    outbox.answer(Ok(Receipt::Accepted), now + SECOND);
    assert_eq!(outbox.verdict(now + 2 * SECOND), None);
    let error = outbox.verdict(now + 3 * SECOND).unwrap();
    assert_eq!(outbox.fail(&error), [(1, SendError::Unknown(error.clone())), (2, SendError::Refused(error))]);
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Send,
    /// The broker takes the next request, and refuses it with this code if there is one.
    Serve(Option<ErrorCode>),
    Hear,
    /// The connection breaks, after the broker has taken this many more requests.
    Break(usize),
    TimeOut,
}

/// An outbox, a connection, and a broker that keeps the protocol's promises.
struct Model {
    outbox: Outbox<u8>,
    now: Instant,
    sent: u8,
    requests: VecDeque<Publish>,
    answers: VecDeque<Result<Receipt>>,
    /// The turn that the handle takes next, unless it has had an error.
    turn: Option<u64>,
    stored: Vec<u8>,
    outcomes: Vec<(u8, Result<(), SendError>)>,
}

impl Model {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Send => {
                self.outbox.push(request(self.sent), self.sent, self.now);
                self.sent += 1;
            }
            Event::Serve(refusal) => self.serve(refusal),
            Event::Hear => {
                let confirmed =
                    self.answers.pop_front().and_then(|answer| self.outbox.answer(answer, self.now));
                self.outcomes.extend(confirmed.map(|(number, _)| (number, Ok(()))));
            }
            Event::Break(taken) => {
                let lost = self.requests.len() + self.answers.len();
                (0..taken).for_each(|_| self.serve(None));
                self.answers = vec![Err(Error::new(ErrorCode::OUTCOME_UNKNOWN, "lost")); lost].into();
                (self.requests, self.turn) = (VecDeque::new(), None);
            }
            Event::TimeOut => self.now += SECOND,
        }
        if let Some(error) = self.outbox.verdict(self.now) {
            self.outcomes
                .extend(self.outbox.fail(&error).into_iter().map(|(number, error)| (number, Err(error))));
            // What is on the wire still arrives, before the next attachment does.
            (0..self.requests.len()).for_each(|_| self.serve(None));
            self.answers.clear();
        }
        if self.outbox.stalled().is_some() {
            assert!(self.requests.is_empty() && self.answers.is_empty());
            self.outbox.attached();
            self.turn = Some(0);
        }
        self.requests.extend(std::iter::from_fn(|| self.outbox.transmit().map(|(request, _)| request)));
    }

    fn serve(&mut self, refusal: Option<ErrorCode>) {
        let Some(request) = self.requests.pop_front() else { return };
        let number = request.batch.0[0];
        let refusal = if self.turn == Some(request.turn) { refusal } else { Some(ErrorCode::DETACHED) };
        if refusal.is_none_or(|code| code == ErrorCode::OUTCOME_UNKNOWN) && self.stored.last() < Some(&number)
        {
            self.stored.push(number);
        }
        self.turn = refusal.is_none().then_some(request.turn + 1);
        self.answers
            .push_back(refusal.map_or(Ok(Receipt::Duplicate), |code| Err(Error::new(code, "refused"))));
    }
}

fn event() -> impl Strategy<Value = Event> {
    let codes = [ErrorCode::THROTTLED, ErrorCode::OUTCOME_UNKNOWN, ErrorCode::QUOTA_EXCEEDED];
    prop_oneof![
        6 => Just(Event::Send),
        6 => Just(Event::Serve(None)),
        10 => Just(Event::Hear),
        2 => proptest::sample::select(codes.to_vec()).prop_map(|code| Event::Serve(Some(code))),
        1 => (0..4usize).prop_map(Event::Break),
        1 => Just(Event::TimeOut),
    ]
}

proptest! {
    #![proptest_config(crate::tests::seeded())]

    #[test]
    fn every_batch_ends_once_in_order_and_truthfully(events in proptest::collection::vec(event(), 0..200)) {
        let now = Instant::now();
        let (requests, answers, stored, outcomes) = Default::default();
        let outbox = Outbox::new(SECOND, now);
        let mut model = Model { outbox, now, sent: 0, requests, answers, turn: Some(0), stored, outcomes };
        events.into_iter().for_each(|event| model.apply(event));
        [Event::Serve(None), Event::Hear].repeat(500).into_iter().for_each(|event| model.apply(event));

        prop_assert!(model.outcomes.iter().map(|(number, _)| *number).eq(0..model.sent));
        for (number, outcome) in model.outcomes {
            match outcome {
                Ok(()) => prop_assert!(model.stored.contains(&number), "{number} is confirmed and missing"),
                Err(SendError::Refused(_)) => prop_assert!(!model.stored.contains(&number), "{number} is refused and stored"),
                Err(SendError::Unknown(_)) => {}
            }
        }
    }
}

#[test]
fn a_chunked_message_cannot_be_finished_in_another_region() {
    let now = Instant::now();
    let mut outbox = Outbox::new(SECOND, now);
    for index in 0..2 {
        let chunk = geminga_protocol::messaging::Chunk { message: 1, index, count: 2, total_bytes: 2 };
        outbox.push(Publish { chunk: Some(chunk), ..request(0) }, index, now);
    }
    assert_eq!(outbox.obstacle(crate::InDoubt::Resend), None);
    outbox.transmit();
    outbox.answer(Ok(Receipt::Accepted), now);
    assert!(outbox.obstacle(crate::InDoubt::Resend).is_some());
}
