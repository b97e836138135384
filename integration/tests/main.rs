//! The one test binary of the whole system. Each folder beside this file is a module.

mod admin_api;
mod cli;
mod client;
mod clocks;
mod cluster;
mod console;
mod containers;
mod crash;
mod export;
mod geo;
mod health;
mod kafka;
mod messaging;
mod node;
mod operating;
mod pulsar;
mod registry;
mod schemas;
mod security;
mod sim;
mod telemetry;
