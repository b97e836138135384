//! Tests of everything that crosses the wire.

mod batches;
mod frames;
mod handshake;
mod keys;
mod names;
mod reports;
mod traces;
mod wire;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
