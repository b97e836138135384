//! The alert rules, evaluated by Prometheus's own engine in `alerts.py`.

use geminga_integration::{Process, passes, python_test};

#[test]
fn every_alert_fires_on_its_fault_and_not_otherwise() {
    passes(Process::spawn(&mut python_test("telemetry", "alerts")));
}
