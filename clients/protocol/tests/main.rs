//! Tests of everything that crosses the wire.

mod backoff;
mod batches;
mod frames;
mod handshake;
mod keys;
mod names;
mod ranges;
mod reports;
mod traces;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
