//! Every region's links, each as that region reports them.

use futures::future::join_all;
use geminga_protocol::Result;
use geminga_protocol::admin::{GeoStatus, LinkStatus, RegionStatus};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Backend;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    region: RegionStatus,
    answered: bool,
    links: Vec<LinkStatus>,
    problems: Vec<String>,
}

impl Backend {
    pub(crate) async fn regions(&self) -> Result<Value> {
        let report = async |region: RegionStatus| {
            let status = match &self.geo {
                Some(geo) if !region.retired => geo.outline(&self.broker, &region.name).await,
                _ => Ok(GeoStatus::alone(region.name.clone())),
            };
            let answered = status.is_ok();
            let (links, problems) = match status {
                Ok(GeoStatus { links, unknown, global_store_reachable, .. }) => {
                    let unknown = unknown.into_iter().map(|what| format!("the figures leave out {what}"));
                    let away = (global_store_reachable == Some(false))
                        .then(|| "the global metadata store does not answer".into());
                    (links, unknown.chain(away).collect())
                }
                Err(error) => (Vec::new(), vec![format!("its own links are unknown: {error}")]),
            };
            Report { region, answered, links, problems }
        };
        let regions = join_all(self.broker.remotes().regions(&self.broker).into_iter().map(report)).await;
        Ok(
            json!({"here": self.broker.catalog().region(), "regions": regions, "homes": self.broker.remotes().homes()}),
        )
    }
}
