//! The one supervision helper, on top of `ractor`.
//!
//! It adds what `ractor` leaves out: a child's exit is a message and does not stop the parent, a child
//! that failed restarts with back-off, and an actor's background work ends when the actor does.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::RwLock;
use ractor::{ActorCell, ActorId, ActorRef, ActorRuntime, SupervisionEvent};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use crate::{ActorTree, Backoff};

/// A child that has not failed for this long restarts at once again.
const FAILURE_MEMORY: Duration = Duration::from_secs(10);
const RESTART_BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
/// An actor whose mailbox never empties still settles after this many messages.
pub(crate) const BURST_MAX: usize = 512;

/// Why an actor cannot go on.
pub type Failure = ractor::ActorProcessingErr;

/// Where the answer to a message goes. If the actor ends first, the asker gets `None`.
pub type Reply<T> = oneshot::Sender<T>;

/// A supervised actor.
///
/// The handler is synchronous, so it cannot wait on disk or network: it starts such work with
/// [`Cx::run`], and the result comes back as a message. An error or a panic ends the actor and its
/// children, and its parent hears of it.
pub trait Actor: Send + Sized + 'static {
    /// What it receives.
    type Msg: Send + 'static;

    /// Its kind in logs and in the [`ActorTree`].
    const KIND: &'static str;

    /// Handles one message.
    fn handle(&mut self, message: Self::Msg, cx: &mut Cx<Self>) -> Result<(), Failure>;

    /// Does once for a burst of messages what their handlers left to it by [`Cx::settle_soon`].
    fn settle(&mut self, _: &mut Cx<Self>) {}
}

/// How a child ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It stopped, or was told to.
    Stopped,
    /// It returned an error or panicked.
    Failed(String),
}

enum Mail<M> {
    Message(M),
    TaskPanicked,
    InjectedPanic,
}

/// One life of an actor, to send to.
pub struct Address<M> {
    actor: ActorRef<Mail<M>>,
    tree: ActorTree,
    /// How many messages are in the mailbox or on their way in, which `ractor` does not tell.
    unhandled: Arc<AtomicUsize>,
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        Self { actor: self.actor.clone(), tree: self.tree.clone(), unhandled: self.unhandled.clone() }
    }
}

impl<M> PartialEq for Address<M> {
    fn eq(&self, other: &Self) -> bool {
        self.actor.get_id() == other.actor.get_id()
    }
}

impl<M> std::fmt::Debug for Address<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.tree.fmt(f)
    }
}

impl<M: Send + 'static> Address<M> {
    /// Sends a message. If the actor has ended, the message is dropped along with any [`Reply`] in it.
    pub fn send(&self, message: M) {
        self.unhandled.fetch_add(1, Ordering::Relaxed);
        drop(self.actor.send_message(Mail::Message(message)));
    }

    /// Sends a message now and waits for its answer, which is `None` if the actor ended first.
    pub fn ask<T, F: FnOnce(Reply<T>) -> M>(
        &self,
        message: F,
    ) -> impl Future<Output = Option<T>> + use<M, T, F> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.map(Result::ok)
    }

    /// Stops the actor ahead of its mailbox, and with it its children.
    pub fn stop(&self) {
        self.actor.stop(None);
    }

    /// Waits until the actor has ended.
    pub async fn ended(&self) {
        // The only error is a time-out, and there is none.
        drop(self.actor.wait(None).await);
    }

    /// The actor and its descendants.
    pub fn tree(&self) -> &ActorTree {
        &self.tree
    }
}

/// A child that is restarted whenever it fails, to send to whichever life is the present one.
pub struct Supervised<M>(Arc<RwLock<Address<M>>>);

impl<M> Clone for Supervised<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Supervised<M> {
    /// The present life.
    pub fn address(&self) -> Address<M> {
        self.0.read().clone()
    }
}

type OnExit<A> = Box<dyn FnOnce(Exit, &mut Cx<A>) + Send>;

/// An actor's way to start work and children.
pub struct Cx<A: Actor> {
    address: Address<A::Msg>,
    tasks: JoinSet<()>,
    children: BTreeMap<ActorId, OnExit<A>>,
    /// For each child that failed lately: its back-off, and the time before which it may not start.
    failures: BTreeMap<(&'static str, String), (Backoff, Instant)>,
    /// Since it was asked to settle, how many messages it has handled.
    burst: Option<usize>,
    /// Whether its last burst had several.
    busy: bool,
}

impl<A: Actor> Cx<A> {
    /// This actor's address.
    pub fn address(&self) -> &Address<A::Msg> {
        &self.address
    }

    /// Has [`Actor::settle`] run after the messages that are waiting. It is for the handler to call.
    pub fn settle_soon(&mut self) {
        self.burst.get_or_insert(0);
    }

    /// Counts a message into the burst, and says whether it is the last.
    async fn ends_burst(&mut self) -> bool {
        let Some(length) = self.burst.map(|length| length + 1) else { return false };
        let is_empty = |address: &Address<A::Msg>| address.unhandled.load(Ordering::Relaxed) == 0;
        // tokio runs a woken actor next, ahead of the other tasks that have messages for it.
        if self.busy && length < BURST_MAX && is_empty(&self.address) {
            tokio::task::yield_now().await;
        }
        let is_last = length >= BURST_MAX || is_empty(&self.address);
        self.burst = (!is_last).then_some(length);
        if is_last {
            self.busy = length > 1;
        }
        is_last
    }

    /// Runs a step of the actor. If it fails, the descendants end first.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<(), Failure>) -> Result<(), Failure> {
        let done = catch_unwind(AssertUnwindSafe(|| step(self)));
        if !matches!(done, Ok(Ok(()))) {
            self.address.tree.kill_descendants();
        }
        done.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Runs background work until it finishes or this actor ends. A panic in it fails the actor.
    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let actor = self.address.actor.clone();
        self.tasks.spawn(AssertUnwindSafe(work).catch_unwind().map(move |result| {
            if result.is_err() {
                drop(actor.send_message(Mail::TaskPanicked));
            }
        }))
    }

    /// Like [`Cx::spawn`], and the work's output comes back as a message.
    pub fn run(&mut self, work: impl Future<Output = A::Msg> + Send + 'static) -> AbortHandle {
        let address = self.address.clone();
        self.spawn(work.map(move |message| address.send(message)))
    }

    /// Sends this actor a message after a wait.
    pub fn after(&mut self, wait: Duration, message: A::Msg) -> AbortHandle {
        self.run(tokio::time::sleep(wait).map(|()| message))
    }

    /// Starts a child, and sends this actor `on_exit`'s message when it ends.
    ///
    /// To restart a child, call this again at once with the same name. If it failed lately, `make` runs
    /// only after a back-off, and messages wait for it.
    pub fn child<C: Actor>(
        &mut self,
        name: impl Into<String>,
        make: impl FnOnce(&mut Cx<C>) -> C + Send + 'static,
        on_exit: impl FnOnce(Exit) -> A::Msg + Send + 'static,
    ) -> Address<C::Msg> {
        self.link(name.into(), Box::new(make), Box::new(|exit, cx| cx.address.send(on_exit(exit))))
    }

    /// Starts a child that is made again, with back-off, each time it fails. One that stops stays stopped.
    pub fn supervise<C: Actor>(
        &mut self,
        name: impl Into<String>,
        make: impl Fn(&mut Cx<C>) -> C + Send + Sync + 'static,
    ) -> Supervised<C::Msg> {
        let slot = Arc::new(std::sync::OnceLock::new());
        let address = self.link_restarting(name.into(), Arc::new(make), slot.clone());
        slot.get_or_init(|| Supervised(Arc::new(RwLock::new(address)))).clone()
    }

    fn link_restarting<C: Actor>(
        &mut self,
        name: String,
        make: Remake<C>,
        slot: Arc<std::sync::OnceLock<Supervised<C::Msg>>>,
    ) -> Address<C::Msg> {
        let (name_again, make_again) = (name.clone(), make.clone());
        let restart = move |exit, cx: &mut Self| {
            if let (Exit::Failed(_), Some(supervised)) = (exit, slot.get().cloned()) {
                *supervised.0.write() = cx.link_restarting(name_again, make_again, slot);
            }
        };
        self.link(name, Box::new(move |cx| make(cx)), Box::new(restart))
    }

    fn link<C: Actor>(&mut self, name: String, make: Make<C>, on_exit: OnExit<A>) -> Address<C::Msg> {
        let not_before = self.failures.get(&(C::KIND, name.clone())).map(|(_, at)| *at);
        let child = launch(name, make, not_before, Some((self.address.actor.get_cell(), &self.address.tree)));
        self.address.tree.adopt(child.actor.get_id(), child.tree.clone());
        self.children.insert(child.actor.get_id(), on_exit);
        child
    }

    fn child_ended(&mut self, id: ActorId, exit: Exit) {
        let child = self.address.tree.remove_child(id, exit != Exit::Stopped);
        if let (Some(child), Exit::Failed(reason)) = (child, &exit) {
            tracing::warn!("{child:?} failed: {reason}");
            let now = Instant::now();
            self.failures.retain(|_, (_, at)| now < *at + FAILURE_MEMORY);
            let key = (child.kind(), child.name().to_owned());
            let (backoff, not_before) = self.failures.entry(key).or_insert((RESTART_BACKOFF, now));
            *not_before = now + backoff.step();
        }
        if let Some(on_exit) = self.children.remove(&id) {
            on_exit(exit, self);
        }
    }
}

/// Starts an actor that has no parent: the top of a node, or of a test.
pub fn spawn_root<A: Actor>(
    name: impl Into<String>,
    make: impl FnOnce(&mut Cx<A>) -> A + Send + 'static,
) -> Address<A::Msg> {
    launch(name.into(), Box::new(make), None, None)
}

type Make<A> = Box<dyn FnOnce(&mut Cx<A>) -> A + Send>;
type Remake<A> = Arc<dyn Fn(&mut Cx<A>) -> A + Send + Sync>;

fn launch<A: Actor>(
    name: String,
    make: Make<A>,
    not_before: Option<Instant>,
    parent: Option<(ActorCell, &ActorTree)>,
) -> Address<A::Msg> {
    let (parent, parent_tree) = parent.unzip();
    let (address_sender, address) = oneshot::channel();
    let life = Life::Unborn { make, not_before, address };
    // ractor's names are process-wide, and one process can run several nodes, so actors go unnamed.
    let spawned = match parent {
        Some(parent) => {
            ActorRuntime::spawn_linked_instant(None, Driver::<A>(Default::default()), life, parent)
        }
        None => ActorRuntime::spawn_instant(None, Driver::<A>(Default::default()), life),
    };
    let (actor, _) = spawned.expect("only a name that is taken fails a spawn");
    let target = actor.clone();
    let inject_panic = Box::new(move || drop(target.send_message(Mail::InjectedPanic)));
    let tree = ActorTree::new(A::KIND, name, actor.get_cell(), inject_panic, parent_tree);
    let address = Address { actor, tree, unhandled: Arc::default() };
    drop(address_sender.send(address.clone()));
    address
}

enum Life<A: Actor> {
    Unborn { make: Make<A>, not_before: Option<Instant>, address: oneshot::Receiver<Address<A::Msg>> },
    Alive(A, Cx<A>),
    Ended,
}

impl<A: Actor> Life<A> {
    fn take(&mut self, mail: Mail<A::Msg>) -> Result<(), Failure> {
        let Self::Alive(actor, cx) = self else { return Ok(()) };
        cx.step(|cx| match mail {
            Mail::Message(message) => {
                cx.address.unhandled.fetch_sub(1, Ordering::Relaxed);
                actor.handle(message, cx)
            }
            Mail::TaskPanicked => Err("its background work panicked".into()),
            Mail::InjectedPanic => panic!("injected panic"),
        })
    }
}

struct Driver<A>(std::marker::PhantomData<fn() -> A>);

impl<A: Actor> ractor::Actor for Driver<A> {
    type Msg = Mail<A::Msg>;
    type State = Life<A>;
    type Arguments = Life<A>;

    async fn pre_start(&self, _: ActorRef<Self::Msg>, life: Life<A>) -> Result<Life<A>, Failure> {
        Ok(life)
    }

    // The actor is made here because ractor does not tell a parent of a failure in `pre_start`.
    async fn post_start(&self, _: ActorRef<Self::Msg>, life: &mut Life<A>) -> Result<(), Failure> {
        if let Life::Unborn { make, not_before, address } = std::mem::replace(life, Life::Ended) {
            if let Some(at) = not_before {
                tokio::time::sleep_until(at).await;
            }
            let (tasks, children, failures, burst, busy) = Default::default();
            let mut cx = Cx { address: address.await?, tasks, children, failures, burst, busy };
            *life = Life::Alive(make(&mut cx), cx);
        }
        Ok(())
    }

    // The message is handled before the future is made, or every actor would keep room for several copies of it.
    fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        mail: Self::Msg,
        life: &mut Life<A>,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        let handled = life.take(mail);
        async move {
            handled?;
            if let Life::Alive(actor, cx) = life
                && cx.ends_burst().await
            {
                cx.step(|cx| {
                    actor.settle(cx);
                    Ok(())
                })?;
            }
            Ok(())
        }
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        life: &mut Life<A>,
    ) -> Result<(), Failure> {
        let (child, exit) = match event {
            SupervisionEvent::ActorTerminated(child, ..) => (child, Exit::Stopped),
            SupervisionEvent::ActorFailed(child, reason) => (child, Exit::Failed(reason.to_string())),
            _ => return Ok(()),
        };
        if let Life::Alive(_, cx) = life {
            cx.child_ended(child.get_id(), exit);
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, life: &mut Life<A>) -> Result<(), Failure> {
        if let Life::Alive(_, cx) = std::mem::replace(life, Life::Ended) {
            cx.address.tree.kill_descendants();
        }
        Ok(())
    }
}
