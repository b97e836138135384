//! Prometheus's text format.

use std::fmt;

use super::{Family, Kind, Metrics, bounds_seconds};

impl Metrics {
    /// The type of what [`fmt::Display`] writes.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let region = escaped(&self.region);
        for Family { name, help, kind, series } in &self.families {
            let word = match kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Histogram(_) => "histogram",
            };
            writeln!(f, "# HELP {name} {help}.\n# TYPE {name} {word}")?;
            for (labels, value) in series {
                write!(f, "{name}{{region=\"{region}\"")?;
                labels.iter().try_for_each(|(label, text)| write!(f, ",{label}=\"{}\"", escaped(text)))?;
                writeln!(f, "}} {value}")?;
            }
            if let Kind::Histogram(latencies) = kind {
                let bounds = bounds_seconds().map(|bound| bound.to_string()).chain(["+Inf".into()]);
                let mut count = 0;
                for (bound, more) in bounds.zip(latencies.counts) {
                    count += more;
                    writeln!(f, "{name}_bucket{{region=\"{region}\",le=\"{bound}\"}} {count}")?;
                }
                writeln!(f, "{name}_sum{{region=\"{region}\"}} {}", latencies.sum.as_secs_f64())?;
                writeln!(f, "{name}_count{{region=\"{region}\"}} {count}")?;
            }
        }
        Ok(())
    }
}

fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use geminga_runtime::Latency;

    use super::*;

    #[test]
    fn labels_are_escaped_and_buckets_add_up() {
        let (mut metrics, latency) = (Metrics::new("us"), Latency::default());
        [100, 101, 60_000_000].into_iter().for_each(|us| latency.record(Duration::from_micros(us)));
        metrics.gauge("a", "A").add([("name", "\"} 1\n\\")], 2u64);
        metrics.histogram("b", "B", latency.read());
        let text = metrics.to_string();
        for line in [
            r#"geminga_a{region="us",name="\"} 1\n\\"} 2"#,
            r#"geminga_b_bucket{region="us",le="0.0001"} 1"#,
            r#"geminga_b_bucket{region="us",le="10"} 2"#,
            r#"geminga_b_bucket{region="us",le="+Inf"} 3"#,
            r#"geminga_b_sum{region="us"} 60.000201"#,
            r#"geminga_b_count{region="us"} 3"#,
        ] {
            assert!(text.lines().any(|found| found == line), "{line} not in {text}");
        }
    }
}
