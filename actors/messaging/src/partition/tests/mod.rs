mod crossing;
mod exchange;
mod groups;
mod idempotence;
mod model;
mod region;
mod rules;
mod store;
