//! Who keeps which offsets from retention, and who keeps the partition loaded.
//!
//! Each part states its own holds when it is asked, so none is ever left behind.

use geminga_protocol::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A client has used the partition lately, or it has only just been loaded.
    Client,
    Producer,
    Consumer,
    /// A reader waits for a message.
    Reader,
    /// A coordinator runs on the partition, and has members or other work.
    Coordinator,
    /// A subscription has not finished a message.
    Subscription,
    /// A remote region lacks a message.
    Unshipped,
    /// A remote region has yet to say if the partition has lost anything, or which subscriptions it has.
    Unheard,
    /// A remote region lacks an ack, or a cursor lacks one of theirs.
    Acks,
    /// It is a standby, and its home is sending to it.
    Home,
    Compaction,
    /// No round has seen a message of a table. This alone is no reason to keep it, since a round can end the hold.
    Uncompacted,
    /// A transaction is open.
    Transaction,
    Retention,
    Ttl,
    Writes,
    Journal,
}

#[derive(Debug, Default)]
pub struct Holds {
    offsets: Vec<(Holder, Offset)>,
    loaded: Vec<Holder>,
}

impl Holds {
    /// Keeps every message from an offset on.
    pub(super) fn keep_from(&mut self, holder: Holder, offset: Offset) {
        self.offsets.push((holder, offset));
    }

    pub(super) fn keep_loaded_if(&mut self, holder: Holder, condition: bool) {
        if condition {
            self.loaded.push(holder);
        }
    }

    /// The lowest offset that is held, in a log that ends at `end`.
    pub fn needed_from(&self, end: Offset) -> Offset {
        self.offsets.iter().map(|(_, offset)| *offset).fold(end, Offset::min)
    }

    /// The same once another round of compaction has run.
    pub fn unread_from(&self, end: Offset) -> Offset {
        self.needed_by(|holder| holder != Holder::Uncompacted, end)
    }

    /// The same for some of the holders.
    pub fn needed_by(&self, counts: impl Fn(Holder) -> bool, end: Offset) -> Offset {
        let counted = self.offsets.iter().filter(|(holder, _)| counts(*holder));
        counted.map(|(_, offset)| *offset).fold(end, Offset::min)
    }

    pub fn keeping_loaded(&self) -> &[Holder] {
        &self.loaded
    }
}
