//! The gateway for Apache Kafka's clients.
