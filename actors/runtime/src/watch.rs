//! A channel like tokio's `watch`, with receivers that wake in the order in which they began to wait.
//!
//! tokio wakes them in a random order that only its unstable API can seed, so no seed would replay a run. Its channel is also
//! several times as large, and each partition has five.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Notify;

/// Every sender is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closed;

/// A channel that holds `value` to begin with.
pub fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(value);
    let receiver = sender.subscribe();
    (sender, receiver)
}

#[derive(Debug)]
struct Channel<T> {
    value: RwLock<T>,
    /// How often the value has changed. It rises under the write lock.
    version: AtomicU64,
    senders: AtomicUsize,
    bell: Notify,
}

impl<T> Channel<T> {
    fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    fn check_open(&self) -> Result<(), Closed> {
        if self.senders.load(Ordering::SeqCst) == 0 { Err(Closed) } else { Ok(()) }
    }
}

/// Holds the latest value. Each method does what tokio's of that name does.
#[derive(Debug)]
pub struct Sender<T>(Arc<Channel<T>>);

impl<T> Sender<T> {
    /// A channel with no receiver yet.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Channel {
            value: RwLock::new(value),
            version: 0.into(),
            senders: 1.into(),
            bell: Notify::new(),
        }))
    }

    /// A receiver that has seen the present value.
    pub fn subscribe(&self) -> Receiver<T> {
        Receiver { channel: self.0.clone(), seen: self.0.version() }
    }

    /// The present value, under a read lock.
    pub fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.0.value.read()
    }

    /// Sets the value, and returns the one before.
    pub fn send_replace(&self, mut value: T) -> T {
        self.send_modify(|old| std::mem::swap(old, &mut value));
        value
    }

    /// Changes the value.
    pub fn send_modify(&self, change: impl FnOnce(&mut T)) {
        self.send_if_modified(|value| {
            change(value);
            true
        });
    }

    /// Changes the value, and tells the receivers only if `change` returns true.
    pub fn send_if_modified(&self, change: impl FnOnce(&mut T) -> bool) -> bool {
        let mut value = self.0.value.write();
        let modified = change(&mut value);
        if modified {
            self.0.version.fetch_add(1, Ordering::SeqCst);
            drop(value);
            self.0.bell.notify_waiters();
        }
        modified
    }
}

impl<T: Default> Default for Sender<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.senders.fetch_add(1, Ordering::SeqCst);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        if self.0.senders.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.bell.notify_waiters();
        }
    }
}

/// Follows the latest value. Each method does what tokio's of that name does.
#[derive(Debug)]
pub struct Receiver<T> {
    channel: Arc<Channel<T>>,
    /// The version that it saw last.
    seen: u64,
}

impl<T> Receiver<T> {
    /// The present value, under a read lock.
    pub fn borrow(&self) -> RwLockReadGuard<'_, T> {
        self.channel.value.read()
    }

    /// The same, and it counts as seen.
    pub fn borrow_and_update(&mut self) -> RwLockReadGuard<'_, T> {
        let value = self.channel.value.read();
        self.seen = self.channel.version();
        value
    }

    /// Whether the present value is unseen.
    pub fn has_changed(&self) -> Result<bool, Closed> {
        self.channel.check_open().map(|()| self.channel.version() != self.seen)
    }

    /// Waits for an unseen value, and counts it as seen. A sender's last value comes before `Closed`.
    pub async fn changed(&mut self) -> Result<(), Closed> {
        tokio::task::coop::consume_budget().await;
        loop {
            let rung = self.channel.bell.notified();
            let open = self.channel.check_open();
            let version = self.channel.version();
            if std::mem::replace(&mut self.seen, version) != version {
                return Ok(());
            }
            open?;
            rung.await;
        }
    }

    /// Waits until the value, seen or not, is `wanted`, and returns a copy of it.
    pub async fn wait_for(&mut self, mut wanted: impl FnMut(&T) -> bool) -> Result<T, Closed>
    where
        T: Clone,
    {
        // The present value now counts as unseen.
        self.seen = self.seen.wrapping_sub(1);
        loop {
            self.changed().await?;
            let value = self.borrow_and_update();
            if wanted(&value) {
                return Ok(value.clone());
            }
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone(), seen: self.seen }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::task::{JoinSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn receivers_wake_in_the_order_in_which_they_waited() {
        let (sender, woken, mut tasks) = (Sender::new(0), Arc::new(Mutex::new(Vec::new())), JoinSet::new());
        for number in 0..20 {
            let (mut receiver, woken) = (sender.subscribe(), woken.clone());
            tasks.spawn(async move { receiver.changed().await.map(|()| woken.lock().push(number)) });
        }
        yield_now().await;
        sender.send_replace(1);
        tasks.join_all().await;
        assert_eq!(*woken.lock(), Vec::from_iter(0..20));
    }

    #[tokio::test]
    async fn the_last_value_is_seen_before_the_close() {
        let (sender, mut receiver) = channel(0);
        let waiting =
            tokio::spawn(async move { (receiver.wait_for(|it| *it == 2).await, receiver.changed().await) });
        yield_now().await;
        sender.send_replace(2);
        drop(sender);
        assert_eq!(waiting.await.unwrap(), (Ok(2), Err(Closed)));
    }

    #[tokio::test]
    async fn a_value_is_seen_once_and_the_channel_closes_with_its_last_sender() {
        let (sender, mut receiver) = channel(0);
        let other = sender.clone();
        drop(sender);
        assert!(!other.send_if_modified(|_| false));
        assert_eq!(receiver.has_changed(), Ok(false));
        other.send_replace(1);
        assert_eq!((receiver.has_changed(), other.subscribe().has_changed()), (Ok(true), Ok(false)));
        assert_eq!(*receiver.borrow_and_update(), 1);
        assert_eq!(receiver.has_changed(), Ok(false));
        assert_eq!(receiver.wait_for(|it| *it == 1).await, Ok(1));
        drop(other);
        assert_eq!(receiver.has_changed(), Err(Closed));
    }
}
