//! Waits that grow.

use std::time::Duration;

use geminga_protocol::Backoff;

#[test]
fn a_back_off_doubles_to_its_cap_and_starts_over() {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(3));
    assert_eq!([(); 3].map(|()| backoff.step().as_secs()), [1, 2, 3]);
    backoff.reset();
    assert_eq!(backoff.step().as_secs(), 1);
}

#[test]
fn an_immediate_back_off_begins_with_no_wait_each_time() {
    let mut backoff = Backoff::immediate_then(Duration::from_secs(1), Duration::from_secs(3));
    assert_eq!([(); 4].map(|()| backoff.step().as_secs()), [0, 1, 2, 3]);
    backoff.reset();
    assert_eq!(backoff.step(), Duration::ZERO);
}
