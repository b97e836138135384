//! tokio's `watch` channel, with receivers that wake in the order in which they began to wait.
//!
//! tokio wakes them in a random order that only its unstable API can seed, so no seed would replay a run.

use std::sync::Arc;

use tokio::sync::{Notify, watch};

/// Every sender is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closed;

/// A channel that holds `value` to begin with.
pub fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(value);
    let receiver = sender.subscribe();
    (sender, receiver)
}

/// Holds the latest value. Each method does what tokio's of that name does.
#[derive(Debug, Default)]
pub struct Sender<T> {
    value: watch::Sender<T>,
    /// Dropped after `value`, so that whoever it wakes finds the channel closed.
    bell: Bell,
}

#[derive(Clone, Debug, Default)]
struct Bell(Arc<Notify>);

impl Drop for Bell {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl<T> Sender<T> {
    /// A channel with no receiver yet.
    pub fn new(value: T) -> Self {
        Self { value: watch::Sender::new(value), bell: Bell::default() }
    }

    /// A receiver that has seen the present value.
    pub fn subscribe(&self) -> Receiver<T> {
        Receiver { value: self.value.subscribe(), bell: self.bell.0.clone() }
    }

    /// The present value, under a read lock.
    pub fn borrow(&self) -> watch::Ref<'_, T> {
        self.value.borrow()
    }

    /// Sets the value, and returns the one before.
    pub fn send_replace(&self, mut value: T) -> T {
        self.send_modify(|old| std::mem::swap(old, &mut value));
        value
    }

    /// Changes the value.
    pub fn send_modify(&self, change: impl FnOnce(&mut T)) {
        self.value.send_modify(change);
        self.bell.0.notify_waiters();
    }

    /// Changes the value, and tells the receivers only if `change` returns true.
    pub fn send_if_modified(&self, change: impl FnOnce(&mut T) -> bool) -> bool {
        let modified = self.value.send_if_modified(change);
        if modified {
            self.bell.0.notify_waiters();
        }
        modified
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), bell: self.bell.clone() }
    }
}

/// Follows the latest value. Each method does what tokio's of that name does.
#[derive(Debug)]
pub struct Receiver<T> {
    value: watch::Receiver<T>,
    bell: Arc<Notify>,
}

impl<T> Receiver<T> {
    /// The present value, under a read lock.
    pub fn borrow(&self) -> watch::Ref<'_, T> {
        self.value.borrow()
    }

    /// The same, and it counts as seen.
    pub fn borrow_and_update(&mut self) -> watch::Ref<'_, T> {
        self.value.borrow_and_update()
    }

    /// Whether the present value is unseen.
    pub fn has_changed(&self) -> Result<bool, Closed> {
        self.value.has_changed().map_err(|_| Closed)
    }

    /// Waits for an unseen value, and counts it as seen. A sender's last value comes before `Closed`.
    pub async fn changed(&mut self) -> Result<(), Closed> {
        tokio::task::coop::consume_budget().await;
        loop {
            let rung = self.bell.notified();
            let open = self.has_changed();
            if self.value.borrow_and_update().has_changed() {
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
        self.value.mark_changed();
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
        Self { value: self.value.clone(), bell: self.bell.clone() }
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
}
