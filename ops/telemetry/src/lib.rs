//! Traces and metrics, over OTLP and for Prometheus.
