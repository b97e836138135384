//! The checker, and the simulation that it judges.

mod bank;
mod rules;
mod seeds;
