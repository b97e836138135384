//! A quick set of seeds, and the proofs that the simulation replays and can fail.

use std::ops::Range;

use geminga_integration::check::{Rule, Tally};
use geminga_integration::sim::{Sabotage, Scenario, simulate};

fn assert_clean(scenario: Scenario, seeds: Range<u64>) -> Tally {
    let (mut tally, mut faults) = (Tally::default(), 0);
    for seed in seeds {
        let report = simulate(scenario, seed, None);
        assert!(report.is_clean(), "{report}");
        report.count(&mut tally);
        faults += report.faults;
    }
    assert!(faults > 0 && tally.confirmed > 0 && tally.delivered > 0, "{faults} faults, {tally:?}");
    tally
}

fn assert_gateways_were_used(tally: Tally) {
    let Tally { confirmed_by_kafka, delivered_by_pulsar, fetched, committed, .. } = tally;
    assert!(![confirmed_by_kafka, delivered_by_pulsar, fetched, committed].contains(&0), "{tally:?}");
}

/// Whether each of these rules is broken by some seed. It stops as soon as they all have been.
fn breaks_all(scenario: Scenario, sabotage: Sabotage, rules: &[Rule]) -> bool {
    let mut unbroken = rules.to_vec();
    (0..20).flat_map(|seed| simulate(scenario, seed, Some(sabotage)).violations).any(|violation| {
        unbroken.retain(|rule| *rule != violation.rule);
        unbroken.is_empty()
    })
}

/// Whether some seed shows a confirmed message as lost or replaced. It stops at the first that does.
fn is_caught(scenario: Scenario, sabotage: Sabotage) -> bool {
    let mut found = (0..20).flat_map(|seed| simulate(scenario, seed, Some(sabotage)).violations);
    found.any(|violation| matches!(violation.rule, Rule::Kept | Rule::SeenIsKept | Rule::ReadersAgree))
}

#[test]
fn a_single_node_loses_nothing_under_faults() {
    assert_clean(Scenario::Single, 0..6);
}

#[test]
fn a_cluster_loses_nothing_under_faults() {
    assert_clean(Scenario::Cluster, 0..3);
}

#[test]
fn the_message_model_holds_under_faults() {
    assert_clean(Scenario::Features, 0..3);
}

#[test]
fn regions_agree_and_consumers_that_move_repeat_nothing_under_faults() {
    assert_clean(Scenario::Regions, 0..3);
}

#[test]
fn kafkas_and_pulsars_clients_lose_nothing_under_faults() {
    assert_gateways_were_used(assert_clean(Scenario::Gateways, 0..4));
}

#[test]
fn groups_and_pulsar_consumers_that_move_between_regions_skip_nothing_under_faults() {
    assert_gateways_were_used(assert_clean(Scenario::Failovers, 0..2));
}

#[test]
fn when_acks_do_not_cross_the_checker_finds_messages_that_come_again() {
    assert!(breaks_all(Scenario::Regions, Sabotage::NoAcks, &[Rule::AckedStaysAcked]));
}

#[test]
fn when_false_acks_cross_the_checker_finds_messages_that_consumers_and_groups_skip() {
    let rules = [Rule::UnackedIsDelivered, Rule::GroupSkipsNothing];
    assert!(breaks_all(Scenario::Failovers, Sabotage::FalseAcks, &rules));
}

#[test]
fn regions_agree_on_every_key_of_a_compacted_topic_under_faults() {
    assert!(assert_clean(Scenario::Tables, 0..2).tables > 0);
}

#[test]
fn when_late_writes_are_not_overruled_the_checker_finds_regions_that_disagree() {
    assert!(breaks_all(Scenario::Tables, Sabotage::NoOverruling, &[Rule::KeysAgree]));
}

#[test]
fn transfers_take_effect_whole_or_not_at_all_and_are_processed_once_under_faults() {
    let tally = assert_clean(Scenario::Bank, 0..3);
    assert!(![tally.aborted, tally.receipts, tally.conflicts].contains(&0), "{tally:?}");
}

#[test]
fn when_acks_are_outside_the_transaction_the_checker_finds_messages_with_no_receipt() {
    assert!(breaks_all(Scenario::Bank, Sabotage::LooseAcks, &[Rule::Processed]));
}

#[test]
fn when_receipts_are_outside_the_transaction_the_checker_finds_messages_with_two() {
    assert!(breaks_all(Scenario::Bank, Sabotage::LooseReceipts, &[Rule::ProcessedOnce, Rule::OnlyCommitted]));
}

#[test]
fn a_namespace_whose_home_is_lost_and_moved_has_one_log_and_loses_nothing_under_faults() {
    assert_gateways_were_used(assert_clean(Scenario::Homes, 0..3));
}

#[test]
fn transfers_are_processed_once_across_failovers_under_faults() {
    assert!(assert_clean(Scenario::Branches, 0..2).receipts > 0);
}

#[test]
fn without_the_check_of_the_term_the_checker_finds_two_writers_and_lost_messages() {
    assert!(breaks_all(Scenario::Homes, Sabotage::NoTermCheck, &[Rule::OneWriter, Rule::Kept]));
}

#[test]
fn an_operators_mistakes_lose_nothing_under_faults() {
    assert_clean(Scenario::Mistakes, 0..4);
}

#[test]
fn without_a_guard_against_mistakes_the_run_fails_for_that_reason() {
    for (sabotage, reason) in [
        (Sabotage::NoTrash, "the topic is restored"),
        (Sabotage::NoDeletions, "the latest configuration"),
        (Sabotage::NoMark, "refuses changes"),
    ] {
        let mut found =
            (0..30).flat_map(|seed| simulate(Scenario::Mistakes, seed, Some(sabotage)).complaints);
        assert!(found.any(|complaint| complaint.contains(reason)), "{sabotage:?}");
    }
}

#[test]
fn stores_and_directories_that_go_back_in_time_lose_nothing_under_faults() {
    assert_clean(Scenario::Stores, 0..4);
}

#[test]
fn without_a_guard_against_restores_the_checker_finds_lost_messages() {
    for sabotage in [Sabotage::NoStoreCheck, Sabotage::NoSalvage, Sabotage::NoWitness, Sabotage::NoVouching] {
        assert!(is_caught(Scenario::Stores, sabotage), "{sabotage:?}");
    }
}

#[test]
fn a_seed_replays_its_run_exactly() {
    for scenario in [Scenario::Cluster, Scenario::Gateways] {
        let [first, again] = [3, 3].map(|seed| simulate(scenario, seed, None));
        assert!(first == again, "one seed ran in two ways:\n{first}\n{again}");
    }
    assert_ne!(simulate(Scenario::Single, 0, None).trace, simulate(Scenario::Single, 1, None).trace);
}

#[test]
fn without_fencing_the_checker_finds_lost_messages() {
    assert!(is_caught(Scenario::Cluster, Sabotage::NoFencing));
}

#[test]
fn without_the_stored_time_the_checker_finds_messages_that_a_wrong_clock_erased() {
    assert!(is_caught(Scenario::Single, Sabotage::NoStoredTime));
}

#[test]
fn without_fsync_the_checker_finds_lost_messages() {
    assert!(is_caught(Scenario::Single, Sabotage::NoFsync));
}
