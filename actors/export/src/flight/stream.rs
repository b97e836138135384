//! The record batches of one DoGet. The next is made only when the connection has written the last.

use std::sync::Arc;

use arrow_flight::SchemaAsIpc;
use arrow_ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use geminga_client::Bytes;
use geminga_protocol::{Error, ErrorCode, Result};
use tokio::sync::Notify;

use super::outlet::{Frames, Outlet, frame};
use super::{Caller, Shared};
use crate::Summary;
use crate::data::Prefixed;
use crate::feed::{Feed, Pace, Walk, off_thread};
use crate::plan::Plan;
use crate::rows::{Rows, from_arrow};

pub(super) async fn start(
    shared: &Shared,
    plan: Plan,
    caller: Arc<Caller>,
    stalled: Arc<Notify>,
) -> Result<Frames> {
    let (plan, pace) = (Arc::new(plan), Pace::Metered(shared.meter.clone()));
    let scan = shared.client.scan(plan.topic.as_str()).await?;
    if scan.topic_id() != plan.topic_id {
        let message =
            format!("the ticket is for another topic named {}: ask for the flight again", plan.topic);
        return Err(Error::new(ErrorCode::NOT_FOUND, message));
    }
    let prefixed = Arc::new(Prefixed::new(&shared.client, &plan.topic));
    let (rows, feed) =
        (Rows::new(plan.clone(), pace.limits())?, Feed::new(scan, prefixed, plan.clone(), pace.clone())?);
    Ok(Frames::start(caller, shared.meter.clone(), stalled, |outlet| {
        send_all(plan, pace, feed, rows, outlet)
    }))
}

async fn send_all(plan: Arc<Plan>, pace: Pace, mut feed: Feed, mut rows: Rows, outlet: Outlet) -> Result<()> {
    outlet.send(frame(&SchemaAsIpc::new(rows.schema(), &IpcWriteOptions::default()).into())).await;
    while let Some(parcel) = feed.next().await? {
        if !parcel.expired.is_empty() && !plan.skip_expired {
            let advice = "ask for the flight again, or pass \"skip_expired\": true";
            let message =
                format!("retention has removed {}, {}: {advice}", plan.topic, parcel.describe_expired());
            return Err(Error::new(ErrorCode::DAMAGED, message));
        }
        let mut rest = Some(parcel);
        while let Some(mut parcel) = rest {
            parcel.fetch_schema().await?;
            let mut turn = pace.turn(rows.wants_turn()).await;
            rows.set_turn(turn.is_some());
            let fill = move || {
                let mut uncounted = Summary::default();
                let is_left = parcel.walk(|row| rows.push(row, &mut uncounted))? == Walk::Pause;
                let rest = is_left.then_some(parcel);
                Ok((encode(&mut rows)?, rows, rest, turn))
            };
            let data;
            (data, rows, rest, turn) = off_thread(fill).await?;
            let Some(data) = data else { continue };
            // The page's credit covers a batch of the usual size.
            let _turn = turn.filter(|_| data.len() > 2 * pace.limits().batch_bytes);
            if rest.is_none() {
                feed.keep_only(data.len());
            }
            outlet.send(data).await;
        }
    }
    Ok(())
}

fn encode(rows: &mut Rows) -> Result<Option<Bytes>> {
    let Some(batch) = rows.take()? else { return Ok(None) };
    // No column has a dictionary.
    let (mut dictionaries, mut context) = (DictionaryTracker::new(false), IpcWriteContext::default());
    let encoded = IpcDataGenerator::default().encode(
        &batch,
        &mut dictionaries,
        &IpcWriteOptions::default(),
        &mut context,
    );
    drop(batch);
    Ok(Some(frame(&encoded.map_err(from_arrow)?.1.into())))
}
