//! One timer for whichever of an actor's deadlines comes first.

use geminga_protocol::Timestamp;
use geminga_runtime::{Actor, Cx};
use tokio::task::AbortHandle;

#[derive(Default)]
pub(crate) struct Alarm(Option<(Timestamp, AbortHandle)>);

impl Alarm {
    /// Has `message` sent at `deadline`, unless the alarm is set for sooner.
    pub fn set<A: Actor>(
        &mut self,
        deadline: Option<Timestamp>,
        now: Timestamp,
        message: A::Msg,
        cx: &mut Cx<A>,
    ) {
        if let Some(deadline) =
            deadline.filter(|deadline| self.0.as_ref().is_none_or(|(set_for, _)| deadline < set_for))
        {
            self.rang();
            self.0 = Some((deadline, cx.after(deadline.since(now), message)));
        }
    }

    /// Notes that the message has come.
    pub fn rang(&mut self) {
        if let Some((_, timer)) = self.0.take() {
            timer.abort();
        }
    }
}
