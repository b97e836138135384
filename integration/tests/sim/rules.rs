//! Each rule of the checker fails on a history that breaks it, and on no other.

use std::time::Duration;

use geminga_client::{MessageId, Origin, SubscriptionType};
use geminga_integration::check::{Event, History, Label, Outcome, Reading, Rule, Sighting, Way, verdict};

/// Writes a history of one partition. A message is `(producer, number)`, and its id follows from that.
#[derive(Default)]
struct Script {
    events: Vec<Event>,
    clients: u32,
}

type Message = (u32, u64);

const A: Message = (0, 0);
const B: Message = (0, 1);
const C: Message = (1, 0);

fn label((producer, number): Message) -> Label {
    Label { producer, number }
}

fn id((producer, sequence): Message) -> MessageId {
    MessageId {
        origin: Origin { region: "us".parse().unwrap(), epoch: producer.into() },
        partition: 0,
        sequence,
    }
}

fn seen(message: Message, offset: u64) -> Sighting {
    Sighting { label: Some(label(message)), id: Some(id(message)), partition: 0, offset }
}

impl Script {
    /// `A` and `B` are confirmed at offsets 0 and 1. Every message has the same key.
    fn new() -> Self {
        Self::default().send(A, Outcome::Stored(id(A), 0)).send(B, Outcome::Stored(id(B), 1))
    }

    fn then(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    fn send(self, message: Message, outcome: Outcome) -> Self {
        self.write("us", message, outcome, false)
    }

    fn write(self, site: &str, message: Message, outcome: Outcome, tombstone: bool) -> Self {
        self.then(Event::Sending { label: label(message), key: Some(7), due: None, tombstone })
            .then(Event::Sent { label: label(message), site: site.into(), outcome, spread: false })
    }

    /// A reader of the table gets these, and reaches the end.
    fn table(self, site: &str, all: &[Sighting]) -> Self {
        let script = self.read(site, Reading::Table(Way::Log), all);
        let client = script.clients;
        script.then(Event::CaughtUp { client })
    }

    fn read(mut self, site: &str, reading: Reading, all: &[Sighting]) -> Self {
        self.clients += 1;
        let client = self.clients;
        self.events.push(Event::ReaderOpening { client, site: site.into(), reading });
        self.events.extend(all.iter().map(|seen| Event::Read { client, seen: seen.clone() }));
        self
    }

    fn holds(self, site: &str, log: &[Message]) -> Self {
        let all: Vec<_> = log.iter().zip(0..).map(|(message, offset)| seen(*message, offset)).collect();
        self.read(site, Reading::Final, &all)
    }

    fn subscribe(self, kind: SubscriptionType) -> Self {
        self.then(Event::Subscribed { subscription: "audit".into(), kind })
    }

    fn open(mut self, site: &str, last: bool) -> Self {
        self.clients += 1;
        let client = self.clients;
        self.then(Event::ConsumerOpening { client, site: site.into(), subscription: "audit".into(), last })
    }

    fn get(self, message: Message, offset: u64) -> Self {
        let client = self.clients;
        self.then(Event::Delivered { client, seen: seen(message, offset), at: Duration::from_secs(1) })
    }

    fn ack(self, message: Message) -> Self {
        let client = self.clients;
        self.then(Event::Acking { client, label: label(message) })
    }

    fn confirm(self) -> Self {
        let client = self.clients;
        self.then(Event::AcksConfirmed { client })
    }

    /// A member of the group is assigned the partition, and is told to go on at `offset`.
    fn resume(mut self, site: &str, offset: u64) -> Self {
        self.clients += 1;
        let client = self.clients;
        self.then(Event::Assigned { client, site: site.into(), group: "billing".into(), partition: 0 })
            .then(Event::Resumed { client, offset })
    }

    fn fetch(self, message: Message, offset: u64) -> Self {
        let client = self.clients;
        self.then(Event::Fetched { client, seen: Sighting { id: None, ..seen(message, offset) } })
    }

    fn try_commit(self, offset: u64) -> Self {
        let client = self.clients;
        self.then(Event::Committing { client, offset })
    }

    fn commit(self, offset: u64) -> Self {
        let client = self.clients;
        self.try_commit(offset).then(Event::Committed { client, offset })
    }

    fn broken(self) -> Vec<Rule> {
        let mut rules: Vec<_> = verdict(&History(self.events)).iter().map(|found| found.rule).collect();
        rules.sort();
        rules.dedup();
        rules
    }
}

fn unknown() -> Outcome {
    Outcome::Unknown("no answer".into())
}

#[test]
fn a_send_of_unknown_outcome_may_be_stored_or_not_but_not_twice() {
    let script = || Script::new().send(C, unknown());
    assert_eq!(script().holds("us", &[A, B]).broken(), []);
    assert_eq!(script().holds("us", &[A, B, C]).broken(), []);
    assert!(script().holds("us", &[A, B, C, C]).broken().contains(&Rule::Once));
}

#[test]
fn a_message_that_was_confirmed_or_seen_must_be_kept() {
    assert_eq!(Script::new().holds("us", &[A]).broken(), [Rule::Kept]);
    assert_eq!(Script::new().send(C, Outcome::Duplicate).holds("us", &[A, B]).broken(), [Rule::Kept]);
    let glimpsed =
        Script::new().send(C, unknown()).read("us", Reading::Live, &[seen(A, 0), seen(B, 1), seen(C, 2)]);
    assert_eq!(glimpsed.holds("us", &[A, B]).broken(), [Rule::SeenIsKept]);
}

#[test]
fn every_site_must_have_it_unless_only_a_lost_site_did() {
    assert_eq!(Script::new().holds("us", &[A, B]).holds("eu", &[A]).broken(), [Rule::Kept]);
    let lost = || Script::new().then(Event::SiteLost { site: "us".into() });
    assert_eq!(lost().holds("eu", &[A]).broken(), []);
    assert_eq!(lost().holds("eu", &[A]).holds("ap", &[A, B]).broken(), [Rule::SeenIsKept]);
    let spread =
        Event::Sent { label: label(B), site: "us".into(), outcome: Outcome::Duplicate, spread: true };
    assert_eq!(lost().then(spread).holds("eu", &[A]).broken(), [Rule::Kept]);
}

#[test]
fn a_queue_may_drop_only_what_was_acked() {
    let queue = || Script::new().then(Event::Queue).subscribe(SubscriptionType::Shared).open("us", true);
    let acked = || queue().get(A, 0).ack(A).get(B, 1);
    assert_eq!(acked().read("us", Reading::Final, &[seen(B, 1)]).broken(), []);
    assert_eq!(acked().holds("us", &[]).broken(), [Rule::Kept]);
}

#[test]
fn a_confirmed_message_must_keep_its_offset_and_id() {
    assert_eq!(Script::new().send(C, unknown()).holds("us", &[A, C, B]).broken(), [Rule::InPlace]);
    let renamed = Sighting { id: Some(id((0, 9))), ..seen(B, 1) };
    assert_eq!(Script::new().read("us", Reading::Final, &[seen(A, 0), renamed]).broken(), [Rule::InPlace]);
}

#[test]
fn a_producers_messages_must_be_in_order() {
    let script = Script::default().send(A, Outcome::Duplicate).send(B, Outcome::Duplicate);
    let swapped = [Sighting { id: Some(id(A)), ..seen(B, 0) }, Sighting { id: Some(id(B)), ..seen(A, 1) }];
    assert_eq!(script.read("us", Reading::Final, &swapped).broken(), [Rule::InOrder]);
}

#[test]
fn an_origins_messages_must_be_in_order() {
    let late = Sighting { id: Some(id(A)), ..seen(C, 2) };
    let script = Script::new().send(C, unknown());
    assert_eq!(script.read("us", Reading::Final, &[seen(A, 0), seen(B, 1), late]).broken(), [Rule::InOrder]);
}

#[test]
fn a_refused_message_must_be_absent_unless_it_was_sent_again() {
    let refused = || Script::new().send(C, Outcome::Refused("full".into()));
    assert_eq!(refused().holds("us", &[A, B, C]).broken(), [Rule::RefusedIsAbsent]);
    assert_eq!(refused().send(C, unknown()).holds("us", &[A, B, C]).broken(), []);
}

#[test]
fn a_message_must_be_one_that_was_sent() {
    assert_eq!(Script::new().holds("us", &[A, B, C]).broken(), [Rule::Genuine]);
    let garbled = Sighting { label: None, ..seen(A, 0) };
    assert_eq!(
        Script::new().read("us", Reading::Live, &[garbled]).holds("us", &[A, B]).broken(),
        [Rule::Genuine]
    );
}

#[test]
fn readers_must_agree_and_neither_skip_nor_repeat() {
    let with = |live: &[Sighting]| {
        Script::new().send(C, unknown()).holds("us", &[A, B, C]).read("us", Reading::Live, live).broken()
    };
    assert_eq!(with(&[seen(A, 0), seen(C, 1)]), [Rule::ReadersAgree]);
    assert_eq!(with(&[seen(A, 0), seen(C, 2)]), [Rule::ReadersAgree]);
    assert_eq!(with(&[seen(A, 0), seen(A, 0)]), [Rule::ReadersAgree]);
}

#[test]
fn only_a_confirmed_ack_rules_out_another_delivery() {
    let acked = || Script::new().subscribe(SubscriptionType::Shared).open("us", false).get(A, 0).ack(A);
    let again =
        |script: Script, site| script.open(site, true).get(A, 0).get(B, 1).holds("us", &[A, B]).broken();
    assert_eq!(again(acked(), "us"), []);
    assert_eq!(again(acked().confirm(), "us"), [Rule::AckedStaysAcked]);
    assert_eq!(again(acked().confirm(), "eu"), []);
    assert_eq!(again(acked().confirm().then(Event::AcksCrossed), "eu"), [Rule::AckedStaysAcked]);
    let lost = || Event::SiteLost { site: "us".into() };
    assert_eq!(again(acked().confirm().then(lost()).then(Event::AcksCrossed), "eu"), []);
    assert_eq!(again(acked().confirm().then(Event::AcksCrossed).then(lost()), "eu"), [Rule::AckedStaysAcked]);
}

#[test]
fn a_message_that_an_ack_only_may_cover_may_come_again_or_not() {
    let script = || {
        let holding =
            Script::new().subscribe(SubscriptionType::Exclusive).open("us", false).get(A, 0).get(B, 1);
        holding.then(Event::PerhapsAcking { client: 1, label: label(A) }).ack(B).confirm().open("us", true)
    };
    assert_eq!(script().holds("us", &[A, B]).broken(), []);
    assert_eq!(script().get(A, 0).holds("us", &[A, B]).broken(), []);
}

#[test]
fn a_kafka_producer_must_be_told_the_right_offset() {
    let told = |offset| Script::new().send(C, Outcome::Placed { partition: 0, offset });
    assert_eq!(told(2).holds("us", &[A, B, C]).holds("eu", &[C, A, B]).broken(), []);
    assert_eq!(told(3).holds("us", &[A, B, C]).broken(), [Rule::InPlace]);
    assert_eq!(told(2).holds("us", &[A, B]).broken(), [Rule::Kept]);
}

#[test]
fn a_group_may_repeat_in_another_region_but_skips_nothing() {
    let fetched = || {
        let held = Script::new().send(C, unknown()).holds("us", &[A, B, C]).holds("eu", &[A, C, B]);
        held.resume("us", 0).fetch(A, 0).fetch(B, 1)
    };
    assert_eq!(fetched().commit(2).resume("eu", 0).broken(), []);
    assert_eq!(fetched().try_commit(2).resume("eu", 1).broken(), []);
    assert_eq!(fetched().commit(2).resume("eu", 2).broken(), [Rule::GroupSkipsNothing]);
    assert_eq!(fetched().commit(1).resume("us", 2).broken(), [Rule::GroupSkipsNothing]);
    assert_eq!(fetched().resume("us", 0).fetch(B, 1).broken(), [Rule::GroupSkipsNothing]);
    assert_eq!(
        fetched().then(Event::OutOfRange { client: 3, offset: 2 }).broken(),
        [Rule::GroupSkipsNothing]
    );

    let draining = || Event::GroupDraining { site: "us".into(), group: "billing".into() };
    assert_eq!(fetched().then(draining()).fetch(C, 2).commit(3).broken(), []);
    assert_eq!(fetched().then(draining()).commit(2).broken(), [Rule::GroupSkipsNothing]);
}

#[test]
fn a_group_must_not_resume_below_a_commit_that_its_region_confirmed() {
    let fetched =
        || Script::new().holds("us", &[A, B]).holds("eu", &[A, B]).resume("us", 0).fetch(A, 0).fetch(B, 1);
    assert_eq!(fetched().commit(1).try_commit(2).resume("us", 1).broken(), []);
    assert_eq!(fetched().commit(2).resume("us", 1).broken(), [Rule::CommitsHold]);
    let moved = || fetched().commit(2).resume("eu", 0);
    assert_eq!(moved().resume("us", 0).broken(), []);
    assert_eq!(moved().fetch(A, 0).commit(1).resume("eu", 0).broken(), [Rule::CommitsHold]);
}

#[test]
fn an_unacked_message_must_be_delivered_again() {
    let script =
        Script::new().subscribe(SubscriptionType::Shared).open("us", false).get(A, 0).get(B, 1).ack(B);
    assert_eq!(script.open("us", true).holds("us", &[A, B]).broken(), [Rule::UnackedIsDelivered]);
}

#[test]
fn only_a_shared_subscription_may_deliver_past_what_another_consumer_holds() {
    let with = |kind| {
        let held = Script::new().subscribe(kind).open("us", false).get(A, 0);
        held.open("us", true).get(B, 1).get(A, 0).holds("us", &[A, B]).broken()
    };
    assert_eq!(with(SubscriptionType::Shared), []);
    assert_eq!(with(SubscriptionType::KeyShared), [Rule::DeliveredInOrder]);
    assert_eq!(with(SubscriptionType::Failover), [Rule::DeliveredInOrder]);
}

#[test]
fn a_delayed_message_must_not_be_early() {
    let with = |due_s| {
        let delayed = Event::Sending {
            label: label(C),
            key: None,
            due: Some(Duration::from_secs(due_s)),
            tombstone: false,
        };
        let script = Script::new().then(delayed).subscribe(SubscriptionType::Shared).open("us", true);
        script.get(A, 0).get(B, 1).get(C, 2).holds("us", &[A, B, C]).broken()
    };
    assert_eq!(with(1), []);
    assert_eq!(with(2), [Rule::NeverEarly]);
}

#[test]
fn exclusive_producers_must_not_interleave() {
    let script = || {
        let sent =
            [A, B, C].into_iter().fold(Script::default(), |script, it| script.send(it, Outcome::Duplicate));
        sent.then(Event::Exclusive { producer: 0 }).then(Event::Exclusive { producer: 1 })
    };
    assert_eq!(script().holds("us", &[A, B, C]).broken(), []);
    assert_eq!(script().holds("us", &[A, C, B]).broken(), [Rule::Exclusive]);
}

#[test]
fn a_compacted_view_must_hold_exactly_the_latest_of_a_key() {
    let with =
        |view: &[Sighting]| Script::new().holds("us", &[A, B]).read("us", Reading::Compacted, view).broken();
    assert_eq!(with(&[seen(B, 1)]), []);
    assert_eq!(with(&[]), [Rule::LatestWins]);
    assert_eq!(with(&[seen(A, 0)]), [Rule::LatestWins]);
    assert_eq!(with(&[seen(A, 0), seen(B, 1)]), [Rule::Compacted]);
}

#[test]
fn either_of_two_regions_writes_may_win_but_the_same_must_in_both() {
    let with = |us: &[Sighting], eu: &[Sighting]| {
        let written = Script::new().write("eu", C, Outcome::Stored(id(C), 0), false);
        written.holds("us", &[A, B, C]).holds("eu", &[C, A, B]).table("us", us).table("eu", eu).broken()
    };
    assert_eq!(with(&[seen(B, 1), seen(C, 2)], &[seen(C, 0)]), []);
    assert_eq!(with(&[seen(B, 1)], &[seen(C, 0), seen(B, 2)]), []);
    assert_eq!(with(&[seen(B, 1), seen(C, 2)], &[seen(C, 0), seen(B, 2)]), [Rule::KeysAgree]);
}

#[test]
fn a_write_must_beat_whatever_its_region_had() {
    let written = Script::new().write("eu", C, Outcome::Stored(id(C), 2), false);
    let held = written.holds("us", &[A, B, C]).holds("eu", &[A, B, C]);
    assert_eq!(held.table("us", &[seen(B, 1)]).table("eu", &[seen(B, 1)]).broken(), [Rule::LatestWins]);
}

#[test]
fn a_deleted_key_must_stay_deleted_and_a_live_one_must_stay() {
    let with = |outcome, table: &[Sighting]| {
        let written = Script::new().then(Event::Superseding).write("us", C, outcome, true);
        written.table("us", table).read("us", Reading::Final, table).broken()
    };
    let stored = || Outcome::Stored(id(C), 2);
    assert_eq!(with(stored(), &[]), []);
    assert_eq!(with(stored(), &[seen(B, 1), seen(C, 2)]), []);
    assert_eq!(with(stored(), &[seen(B, 1)]), [Rule::LatestWins]);
    assert_eq!(with(unknown(), &[seen(B, 1)]), []);
    assert_eq!(with(unknown(), &[]), []);
    assert_eq!(with(Outcome::Refused("full".into()), &[]), [Rule::LatestWins]);

    let deleted = Script::default().then(Event::Superseding).write("us", A, Outcome::Stored(id(A), 0), true);
    let written_again = deleted.send(B, Outcome::Stored(id(B), 1));
    assert_eq!(written_again.table("us", &[]).holds("us", &[]).broken(), [Rule::LatestWins]);
}

#[test]
fn a_run_that_stalled_or_tested_nothing_fails() {
    assert_eq!(
        Script::new().then(Event::Stalled("stuck".into())).holds("us", &[A, B]).broken(),
        [Rule::Progress]
    );
    assert_eq!(Script::default().holds("us", &[]).broken(), [Rule::Progress]);
    assert_eq!(Script::new().broken(), [Rule::Progress]);
    assert_eq!(
        Script::new().subscribe(SubscriptionType::Shared).holds("us", &[A, B]).broken(),
        [Rule::Progress]
    );
}

#[test]
fn two_writers_are_found_by_an_offset_that_both_confirm_or_by_one_that_goes_back() {
    let placed = |offset| Outcome::Placed { partition: 0, offset };
    let has_two = |script: Script| script.broken().contains(&Rule::OneWriter);
    assert!(has_two(Script::new().send(C, placed(1))));
    assert!(has_two(Script::default().send(A, placed(5)).send(C, placed(2))));
    assert!(!has_two(Script::default().write("eu", A, placed(5), false).send(C, placed(2))));
    // A repeat is told its first offset again, and two sends that overlap may be stored in either order.
    assert!(!has_two(Script::new().send(A, placed(0))));
    assert!(!has_two(Script::default().send(C, unknown()).send(A, placed(5)).send(C, placed(2))));
}
