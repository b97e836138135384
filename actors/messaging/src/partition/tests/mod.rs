mod crossing;
mod exchange;
mod idempotence;
mod model;
mod region;
mod rules;
mod store;
