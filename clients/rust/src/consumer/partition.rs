//! The task that keeps one partition of a consumer attached.

use std::sync::Arc;

use geminga_protocol::messaging::Subscribed;

use super::Shared;
use super::attachment::{Attachment, Start};
use super::session::{End, Session};
use super::source::{Receipt, Source};
use crate::cluster::{Patience, RETRIES};
use crate::tasks::{after, until};
use crate::{Error, ErrorCode, Remedy, Result};

pub(super) async fn run(
    shared: Arc<Shared>,
    source: Arc<Source>,
    start: Start,
    attached: (Attachment, Subscribed),
) {
    let abandoned = async {
        until(&shared.closed, || source.state.lock().closing.then_some(())).await;
        tokio::time::sleep_until(after(shared.cluster.settings.timeout)).await;
    };
    let ended = tokio::select! {
        biased;
        ended = stay_attached(&shared, &source, &start, attached) => ended,
        () = abandoned => Ok(()),
    };
    let why = ended
        .clone()
        .err()
        .unwrap_or_else(|| Error::invalid("the consumer is closed, so the message may come again"));
    {
        let mut state = source.state.lock();
        state.ended = Some(why);
        source.rewind(&mut state);
    }
    shared.drop_outdated();
    source.progress.notify_waiters();

    let Err(error) = ended else { return };
    // Under a pattern, topics come and go.
    let is_gone =
        || async { source.topic.refresh().await.is_err_and(|error| error.code() == ErrorCode::NOT_FOUND) };
    if error.code() == ErrorCode::NOT_FOUND && !shared.named.contains(&source.topic.name) && is_gone().await {
        shared.sources.lock().retain(|other| !Arc::ptr_eq(other, &source));
    } else {
        shared.fail(error);
    }
}

async fn stay_attached(
    shared: &Shared,
    source: &Arc<Source>,
    start: &Start,
    (mut attachment, mut subscribed): (Attachment, Subscribed),
) -> Result<()> {
    let mut backoff = RETRIES;
    let mut generation = 0;
    // The stamp of the latest seek that any region has shown. Every remembered ack was made after that seek.
    let mut latest_seek = subscribed.seeks;
    let mut landmark = None;
    loop {
        let mut session = Session::new(shared, &attachment, Receipt { source: source.clone(), generation });
        session.landmark = landmark;
        source.state.lock().attached = Some(tokio::time::Instant::now());
        let ended = session.run().await;
        {
            let mut state = source.state.lock();
            state.attached = None;
            state.awaiting_confirmation.clear();
        }
        if session.worked {
            backoff.reset();
        }
        landmark = session.landmark.take();
        session.finish();
        match ended {
            Ok(End::Closing) => break,
            Ok(End::Sought | End::Moved) => {}
            Err(error) if error.remedy() == Remedy::Retry => tracing::debug!("attaching again: {error}"),
            Err(error) => return Err(error),
        }
        source.rewind(&mut source.state.lock());
        shared.drop_outdated();

        let before = subscribed;
        let attaching = async {
            backoff.wait().await;
            let unpaused =
                || Some(source.state.lock()).filter(|state| !state.paused).map(|_| source.generation());
            let generation = until(&source.progress, unpaused).await;
            let (attachment, subscribed) = Attachment::new(shared, source, start, Patience::Forever).await?;
            let mut has_same_offsets = subscribed.origin == before.origin;
            if has_same_offsets && let Some(landmark) = &landmark {
                has_same_offsets = landmark
                    .stands(&source.topic, source.partition, &before.origin, Patience::Forever)
                    .await?;
            }
            Ok::<_, Error>((attachment, subscribed, generation, has_same_offsets))
        };
        let needless =
            || Some(source.state.lock()).filter(|state| state.closing && state.acks.is_settled()).map(drop);
        let has_same_offsets;
        // The old handle is closed only once the new one has replaced it, so that no rival slips in.
        (attachment, subscribed, generation, has_same_offsets) = tokio::select! {
            biased;
            () = until(&source.wake, needless) => break,
            attached = attaching => attached?,
        };
        let mut state = source.state.lock();
        let is_current = generation == source.generation();
        if !has_same_offsets {
            source.relocate(&mut state);
            landmark = None;
        }
        // Within a region the stamp falls only if the subscription was made again.
        let is_remade = has_same_offsets && subscribed.seeks < before.seeks;
        let is_sought = is_remade || subscribed.seeks > latest_seek;
        if is_sought {
            latest_seek = subscribed.seeks;
        }
        if is_current {
            if is_sought {
                source.void(&mut state);
            }
            generation = source.generation();
        }
    }
    attachment.close().await;
    Ok(())
}
