//! Keeps long work on a body from holding up the thread's other tasks.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::LazyLock;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Less than this takes about as long as to hand a thread's tasks over.
pub(crate) const INLINE_BYTES_MAX: usize = 256 << 10;

/// One body for each core, which bounds the memory of those that are open.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

/// Does work on about `bytes`. If that is much, another thread first takes over this one's tasks and sockets.
pub(crate) fn offload<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            HAS_TURN.set(false);
        }
    }
    let has_others = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if bytes <= INLINE_BYTES_MAX || HAS_TURN.get() || !Handle::try_current().is_ok_and(has_others) {
        return work();
    }
    tokio::task::block_in_place(|| {
        let _turn = (Handle::current().block_on(TURNS.acquire()), Reset);
        HAS_TURN.set(true);
        work()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::sync_channel;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn the_only_worker_runs_other_tasks_during_long_work() {
        let long_work = tokio::spawn(async {
            let (ran, has_run) = sync_channel(1);
            tokio::spawn(async move { ran.send(()) });
            offload(usize::MAX, || offload(usize::MAX, || has_run.recv_timeout(Duration::from_secs(60))))
        });
        assert_eq!(long_work.await.unwrap(), Ok(()));
    }
}
