//! Keeps the tests that add network interfaces to this machine apart from those that drive a browser.
//!
//! Whenever an interface comes or goes, Chromium aborts its requests with `ERR_NETWORK_CHANGED`, those to loopback too.
//! A page whose scripts were loading then stays blank.

use parking_lot::RwLock;

static INTERFACES: RwLock<()> = RwLock::new(());

/// For a test that makes containers or their networks, to hold until those are gone. Several may at once.
pub fn changing_interfaces() -> impl Sized {
    INTERFACES.read()
}

/// Waits until no test is [`changing_interfaces`], and keeps it so while it is held.
pub fn steady_interfaces() -> impl Sized {
    INTERFACES.write()
}
