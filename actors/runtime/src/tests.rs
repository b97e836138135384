use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::*;

/// Does whatever it is sent.
struct Puppet;

/// It returns a failure if the actor is to fail.
type Order = Box<dyn FnOnce(&mut Cx<Puppet>) -> Option<Failure> + Send>;

fn plain(work: impl FnOnce(&mut Cx<Puppet>) + Send + 'static) -> Order {
    Box::new(|cx| {
        work(cx);
        None
    })
}

impl Actor for Puppet {
    type Msg = Order;
    const KIND: &'static str = "puppet";

    fn handle(&mut self, order: Order, cx: &mut Cx<Self>) -> Result<(), Failure> {
        order(cx).map_or(Ok(()), Err)
    }
}

async fn order<T: Send + 'static>(
    puppet: &Address<Order>,
    work: impl FnOnce(&mut Cx<Puppet>) -> T + Send + 'static,
) -> Option<T> {
    puppet.ask(|reply| plain(move |cx| drop(reply.send(work(cx))))).await
}

#[tokio::test(start_paused = true)]
async fn a_child_that_keeps_failing_restarts_ever_more_slowly_and_its_sibling_is_left_alone() {
    let root = spawn_root("root", |_| Puppet);
    let (born, mut births) = mpsc::channel(16);
    let make = move |_: &mut Cx<Puppet>| born.try_send(Instant::now()).map(|()| Puppet).unwrap();
    let both = move |cx: &mut Cx<Puppet>| (cx.supervise("a", make), cx.supervise("b", |_| Puppet).address());
    let (child, sibling) = order(&root, both).await.unwrap();

    let (mut last, mut waits) = (births.recv().await.unwrap(), Vec::new());
    let faults: [fn(Address<Order>); 3] = [
        |child| child.tree().inject_panic(),
        |child| child.send(Box::new(|_| Some("an error".into()))),
        |child| child.send(plain(|cx| drop(cx.spawn(async { panic!("in its work") })))),
    ];
    for fault in faults {
        fault(child.address());
        let birth = births.recv().await.unwrap();
        waits.push((birth - std::mem::replace(&mut last, birth)).as_millis());
    }
    assert_eq!(waits, [5, 10, 20]);
    assert_eq!((root.tree().child_failures(), root.tree().children().len()), (3, 2));
    assert_eq!((order(&child.address(), |_| 1).await, order(&sibling, |_| 2).await), (Some(1), Some(2)));
}

#[tokio::test]
async fn an_actor_takes_its_children_and_its_work_with_it() {
    let root = spawn_root("root", |_| Puppet);
    let (held, dropped) = oneshot::channel::<()>();
    let child = order(&root, |cx| cx.supervise("child", |_| Puppet).address()).await.unwrap();
    order(&child, |cx| drop(cx.spawn(std::future::pending().map(|()| drop(held))))).await.unwrap();
    root.stop();
    child.ended().await;
    assert!(dropped.await.is_err());
    assert_eq!(order(&child, |_| ()).await, None);
}

#[tokio::test]
async fn a_child_that_stops_is_reported_and_does_not_stop_its_parent() {
    let root = spawn_root("root", |_| Puppet);
    let (tell, told) = oneshot::channel();
    let on_exit = |exit| plain(|_| drop(tell.send(exit)));
    order(&root, |cx| cx.child("child", |_| Puppet, on_exit).stop()).await.unwrap();
    assert_eq!(told.await, Ok(Exit::Stopped));
    assert_eq!(order(&root, |cx| cx.address().tree().children().len()).await, Some(0));
}

#[tokio::test]
async fn a_part_is_capped_and_draws_on_its_share() {
    let share = MemoryPool::new(100);
    let (one, other) = (share.part(2), share.part(2));
    let oversized = one.take(70).await;
    assert_eq!((one.used(), share.used()), (50, 70));
    drop(oversized);

    let mut credit = one.take(50).await;
    assert_eq!(share.used(), 50);
    assert!(one.take(1).now_or_never().is_none() && other.take(50).now_or_never().is_some());

    credit.shrink_to(10);
    let slice = Arc::new(credit).cover(vec![0; 10].into()).slice(..1);
    assert_eq!(share.used(), 10);
    drop(slice);
    assert_eq!(share.used(), 0);
}

/// Tells, each time that it settles, how many messages it has had.
struct Counter(usize, mpsc::Sender<usize>);

impl Actor for Counter {
    /// Whether to ask to settle.
    type Msg = bool;
    const KIND: &'static str = "counter";

    fn handle(&mut self, asks: bool, cx: &mut Cx<Self>) -> Result<(), Failure> {
        self.0 += 1;
        if asks {
            cx.settle_soon();
        }
        Ok(())
    }

    fn settle(&mut self, _: &mut Cx<Self>) {
        self.1.try_send(self.0).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_actor_settles_once_for_a_burst_however_it_ends_and_within_a_bound() {
    use crate::actor::BURST_MAX;
    let (settled, mut counts) = mpsc::channel(16);
    let counter = spawn_root("counter", |_| Counter(0, settled));
    [false, true, true, false].into_iter().for_each(|asks| counter.send(asks));
    assert_eq!(counts.recv().await, Some(4));
    (0..BURST_MAX + 10).for_each(|_| counter.send(true));
    assert_eq!([counts.recv().await, counts.recv().await], [Some(4 + BURST_MAX), Some(14 + BURST_MAX)]);
    counter.send(false);
    assert!(tokio::time::timeout(Duration::from_secs(1), counts.recv()).await.is_err(), "nothing asked");
}
