//! The process's allocator.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set_default, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` in `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: mi_option_t = 15;
const PURGE_DELAY_MS: c_long = 10_000;

/// Keeps freed memory for a while before the system gets it back, unless `MIMALLOC_PURGE_DELAY` says otherwise.
///
/// With the default of a second, a steady load gives up its buffers and faults them in again. For a GiB through
/// the Pulsar gateway that was ten times the page faults. Call it before any thread is started.
#[expect(unsafe_code, reason = "the allocator's options have no safe interface")]
pub fn tune() {
    // SAFETY: It takes any option and value, and no other thread is there to read the options meanwhile.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_DELAY_MS) }
}

#[cfg(test)]
mod tests {
    #[test]
    #[expect(unsafe_code, reason = "the allocator's options have no safe interface")]
    fn the_options_number_is_still_that_of_the_purge_delay() {
        // SAFETY: Nothing in a test changes an option.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
