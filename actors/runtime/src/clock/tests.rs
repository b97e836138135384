use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use geminga_protocol::Timestamp;
use tokio::time::{Instant, advance};

use super::judge::PROBATION;
use super::*;

const DAWN: Timestamp = Timestamp(1_800_000_000_000);
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(86_400);
const YEAR_MS: i64 = 365 * 86_400_000;
const IN_1970: i64 = -(DAWN.0 as i64);

struct Node {
    clock: Clock,
    error_ms: Arc<AtomicI64>,
}

impl Node {
    fn set_wrong_by(&self, error_ms: i64) {
        self.error_ms.store(error_ms, Ordering::Relaxed);
    }

    fn doubt(&self) -> Option<Doubt> {
        self.clock.time().doubt().cloned()
    }

    fn age(&self, stamp: Timestamp) -> Duration {
        self.clock.time().age(stamp)
    }
}

/// The true time.
struct World(Instant);

impl World {
    fn new() -> Self {
        Self(Instant::now())
    }

    fn now(&self) -> Timestamp {
        DAWN + self.0.elapsed()
    }

    fn boot(&self, machine: u64, error_ms: i64) -> Node {
        let error_ms = Arc::new(AtomicI64::new(error_ms));
        let wall = WallClock::Simulated {
            time: self.now(),
            at: Instant::now(),
            machine,
            error_ms: error_ms.clone(),
        };
        Node { clock: Clock::new(wall), error_ms }
    }

    fn memory(&self, confirmed: bool) -> Memory {
        Memory { time: self.now(), confirmed, ..Memory::default() }
    }
}

/// Each node hears every other, and then looks at its clocks.
fn meet(nodes: &[&Node]) {
    let readings: Vec<_> = nodes.iter().map(|node| node.clock.reading()).collect();
    for (at, node) in nodes.iter().enumerate() {
        for (other, reading) in readings.iter().enumerate().filter(|(other, _)| *other != at) {
            node.clock.hear(&format!("node {other}"), *reading, node.clock.steady());
        }
        node.clock.look();
    }
}

async fn run(nodes: &[&Node], span: Duration) {
    meet(nodes);
    for _ in 0..span.as_secs() {
        advance(SECOND).await;
        meet(nodes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_passing_jump_moves_nothing_and_is_a_doubt_while_it_lasts() {
    for error_ms in [YEAR_MS, -YEAR_MS, 3000] {
        let world = World::new();
        let node = world.boot(1, 0);
        node.set_wrong_by(error_ms);
        run(&[&node], 8 * SECOND).await;
        assert_eq!((node.clock.now(), node.age(DAWN)), (world.now(), 8 * SECOND));
        assert_eq!((node.doubt(), node.clock.memory()), (Some(Doubt::Stepped(Skew(error_ms))), None));

        node.set_wrong_by(0);
        run(&[&node], SECOND).await;
        assert_eq!((node.doubt(), node.clock.memory()), (None, Some(world.memory(false))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_correction_is_followed_at_once() {
    let world = World::new();
    let node = world.boot(1, 0);
    node.set_wrong_by(700);
    node.clock.look();
    assert_eq!((node.clock.now(), node.doubt()), (Timestamp(DAWN.0 + 700), None));
}

#[tokio::test(start_paused = true)]
async fn a_jump_for_good_is_believed_in_the_end_and_ages_nothing() {
    for (before, after) in [(0, YEAR_MS), (IN_1970, 0)] {
        let world = World::new();
        let node = world.boot(1, before);
        let stamp = node.clock.now();
        node.set_wrong_by(after);
        run(&[&node], PROBATION + MINUTE).await;
        assert_eq!((node.clock.now(), node.doubt()), (shifted(world.now(), after), None));
        assert_eq!(node.age(stamp), PROBATION + MINUTE);
        assert_eq!(node.clock.cutoff(PROBATION + MINUTE), Some(stamp));
        assert!(node.clock.cutoff(PROBATION + 2 * MINUTE) < Some(stamp));

        // A restart does not turn the jump into age either.
        let again = world.boot(1, after);
        again.clock.resume(node.clock.memory().as_ref());
        assert_eq!((again.age(stamp), again.doubt()), (PROBATION + MINUTE, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_that_was_off_for_a_month_ages_its_data_from_where_it_stopped() {
    let world = World::new();
    advance(DAY).await;
    let memory = world.memory(false);
    advance(30 * DAY).await;
    let node = world.boot(1, 0);
    node.clock.await_memory();
    assert_eq!(node.clock.cutoff(SECOND), None);
    node.clock.resume(Some(&memory));
    assert_eq!((node.clock.now(), node.age(DAWN)), (world.now(), DAY));
    assert!(matches!(node.doubt(), Some(Doubt::Away(_))));

    run(&[&node], PROBATION).await;
    assert_eq!((node.doubt(), node.age(DAWN)), (None, DAY + PROBATION));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_off_every_night_ages_its_data_by_all_but_one_night() {
    // The second never runs for as long as a trial lasts.
    for run_time in [PROBATION + MINUTE, MINUTE] {
        let world = World::new();
        let mut memory = world.memory(false);
        for _ in 0..10 {
            advance(DAY - run_time).await;
            let node = world.boot(1, 0);
            node.clock.resume(Some(&memory));
            run(&[&node], run_time).await;
            let late_by = world.now().since(DAWN) - node.age(DAWN);
            assert!((DAY - run_time..=DAY).contains(&late_by), "{late_by:?}");
            memory = node.clock.memory().unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_goes_wrong_for_good_between_nights_off_makes_nothing_older_than_it_is() {
    for error_ms in [3_600_000, 20 * 86_400_000, YEAR_MS] {
        let world = World::new();
        let mut memory = world.memory(false);
        for day in 0..6 {
            advance(DAY).await;
            let node = world.boot(1, if day < 2 { 0 } else { error_ms });
            node.clock.resume(Some(&memory));
            run(&[&node], PROBATION).await;
            let late_by = world.now().since(DAWN).checked_sub(node.age(DAWN));
            assert!(late_by.is_some_and(|late_by| late_by <= 2 * DAY), "{late_by:?} on day {day}");
            memory = node.clock.memory().unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_boot_is_over_as_soon_as_the_wall_clock_is_corrected() {
    for error_ms in [YEAR_MS, IN_1970] {
        let world = World::new();
        let memory = world.memory(false);
        advance(10 * SECOND).await;
        let node = world.boot(1, error_ms);
        node.clock.resume(Some(&memory));
        let stamp = node.clock.now();
        run(&[&node], MINUTE).await;
        assert!(node.doubt().is_some());
        assert!(stamp >= DAWN && node.age(DAWN) <= 70 * SECOND);

        node.set_wrong_by(0);
        node.clock.look();
        assert_eq!((node.clock.now(), node.doubt()), (world.now(), None));
        assert!(node.age(stamp) <= MINUTE);
        assert_eq!(node.clock.time().is_ahead(stamp), error_ms > 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_majority_gives_the_time_to_a_node_whose_wall_clock_is_wrong() {
    let world = World::new();
    let [wrong, second, third] = [world.boot(1, YEAR_MS), world.boot(2, 0), world.boot(3, 0)];
    run(&[&wrong, &second, &third], 2 * PROBATION).await;
    for node in [&wrong, &second, &third] {
        assert_eq!((node.clock.now(), node.doubt()), (world.now(), None));
    }
    assert_eq!(wrong.clock.wrong_walls(), [(None, Skew(YEAR_MS))]);
    assert_eq!(second.clock.wrong_walls(), [(Some("node 0".into()), Skew(YEAR_MS))]);

    // Losing touch with the others does not make its own clock right.
    run(&[&wrong], 2 * PROBATION).await;
    assert_eq!(wrong.clock.now(), world.now());
}

#[tokio::test(start_paused = true)]
async fn a_time_that_is_taken_from_others_is_not_ahead_of_theirs_when_the_question_was_slow_to_arrive() {
    let world = World::new();
    let (wrong, others) = (world.boot(1, YEAR_MS), [world.boot(2, 0), world.boot(3, 0)]);
    let asked = wrong.clock.steady();
    advance(SECOND / 2).await;
    for (name, other) in ["second", "third"].into_iter().zip(&others) {
        wrong.clock.hear(name, other.clock.reading(), asked);
    }
    wrong.clock.look();
    assert_eq!(wrong.clock.now(), world.now());
}

#[tokio::test(start_paused = true)]
async fn many_nodes_on_one_machine_are_one_clock() {
    let world = World::new();
    let [right, wrong, beside] = [world.boot(1, 0), world.boot(2, YEAR_MS), world.boot(2, YEAR_MS)];
    run(&[&right, &wrong, &beside], SECOND).await;
    assert_eq!(right.clock.now(), world.now());

    let memory = world.memory(true);
    let [one, other] = [world.boot(2, YEAR_MS), world.boot(2, YEAR_MS)];
    meet(&[&one, &other]);
    one.clock.resume(Some(&memory));
    assert_eq!(one.age(DAWN), SECOND);
}

#[tokio::test(start_paused = true)]
async fn two_nodes_that_disagree_age_things_by_the_earlier_clock() {
    let world = World::new();
    let [right, wrong] = [world.boot(1, 0), world.boot(2, YEAR_MS)];
    run(&[&right, &wrong], 2 * PROBATION).await;
    assert_eq!(right.doubt(), Some(Doubt::Disputed("node 1".into(), Skew(YEAR_MS))));
    assert_eq!([right.age(DAWN), wrong.age(DAWN)], [2 * PROBATION; 2]);

    wrong.set_wrong_by(0);
    run(&[&right, &wrong], SECOND).await;
    assert_eq!((wrong.clock.now(), wrong.doubt(), right.doubt()), (world.now(), None, None));

    // Once they have agreed, the one that kept running is believed over the one that boots wrong.
    let again = world.boot(2, -YEAR_MS);
    run(&[&right, &again], SECOND).await;
    assert_eq!((again.clock.now(), again.doubt(), right.doubt()), (world.now(), None, None));
}

#[tokio::test(start_paused = true)]
async fn time_away_counts_as_age_only_if_two_machines_agreed_before_and_after() {
    for (confirmed, age) in [(true, 30 * DAY), (false, Duration::ZERO)] {
        let world = World::new();
        let memory = world.memory(confirmed);
        advance(30 * DAY).await;
        let [node, other] = [world.boot(1, 0), world.boot(2, 0)];
        node.clock.resume(Some(&memory));
        meet(&[&node, &other]);
        assert_eq!((node.doubt(), node.age(DAWN)), (None, age));
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_neither_cut_short_nor_drawn_out_while_the_time_is_in_doubt() {
    for (at_boot, later) in [(YEAR_MS, YEAR_MS), (IN_1970, IN_1970), (0, YEAR_MS), (0, -YEAR_MS)] {
        let world = World::new();
        let node = world.boot(1, at_boot);
        node.clock.resume(Some(&world.memory(false)));
        node.set_wrong_by(later);
        run(&[&node], SECOND).await;
        let time = node.clock.time();
        assert!(time.is_in_doubt());
        let wait = |published: Timestamp, stored| {
            time.steady_when_due(published + MINUTE, published, stored).since(time.steady())
        };
        assert_eq!([wait(DAWN, DAWN), wait(world.now(), time.now())], [MINUTE - SECOND, MINUTE]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_absurd_reading_moves_nothing() {
    let world = World::new();
    let node = world.boot(1, 0);
    let asked = node.clock.steady();
    let stale = world.boot(2, 0).clock.reading();
    advance(MINUTE).await;
    node.clock.hear("frozen", stale, asked);
    node.clock.look();
    assert_eq!(node.doubt(), None);

    let end = Timestamp(u64::MAX);
    node.clock.hear("absurd", Reading { time: end, wall: end, ..stale }, node.clock.steady());
    node.clock.look();
    assert_eq!((node.clock.now(), node.age(DAWN)), (world.now(), MINUTE));
    assert!(node.doubt().is_some_and(|doubt| doubt.to_string().contains("absurd")));
}

#[test]
fn a_cutoff_is_the_latest_stamp_of_that_age() {
    let gaps = [10..20, 25..60, 90..95].map(|gap| Timestamp(gap.start)..Timestamp(gap.end)).to_vec();
    for now in [5, 15, 22, 92, 100] {
        let belief = Arc::new(Belief { gaps: gaps.clone(), ..Belief::default() });
        let time = Time { steady: Timestamp(now), belief, changes: 0 };
        for age in (1..60).map(Duration::from_millis) {
            let latest = (0..=now).map(Timestamp).rfind(|stamp| time.age(*stamp) >= age);
            assert_eq!(time.cutoff(age), latest, "{age:?} at {now}");
        }
        for stamp in 0..=now {
            let overlap = |gap: &Range<Timestamp>| gap.end.0.min(now).saturating_sub(gap.start.0.max(stamp));
            let longest = gaps.iter().map(overlap).max().unwrap();
            assert_eq!(time.age(Timestamp(stamp)), Duration::from_millis(now - stamp - longest));
        }
    }
}
