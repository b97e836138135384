//! The calls that say what is wrong with a region.

use geminga_protocol::admin::HealthReport;
use geminga_protocol::rpc::context;
use parking_lot::Mutex;

use super::{Admin, AdminClient, Link};
use crate::cluster::answer;
use crate::{Error, ErrorCode, Result};

/// Health.
impl Admin {
    /// Checks once that the region can store, as [`Self::check_health`] does, and gathers its nodes' problems.
    pub async fn health(&self) -> Result<HealthReport> {
        // One broker's trouble is not the region's, so the others are asked before its report stands.
        let failing = &Mutex::new(None);
        let call = |link: Link<AdminClient>| async move {
            let report = answer(link.health_report(context()).await)?.0;
            let Some(why) = report.cannot_store.clone() else { return Ok(report) };
            *failing.lock() = Some(report);
            Err(Error::unavailable(why))
        };
        match self.cluster.ask_any(call).await {
            Ok((_, report)) => Ok(report),
            // A server from before this call has no problems to list.
            Err(error) if error.code() == ErrorCode::UNSUPPORTED => {
                Ok(HealthReport::without_problems(self.check_health().await?))
            }
            Err(error) => failing.lock().take().ok_or(error),
        }
    }
}
