//! The calls that report on and steer replication between regions.

use geminga_protocol::admin::GeoChange;
use geminga_protocol::rpc::{Json, context};

use super::catalog::call;
use super::{Admin, GeoStatus, HomeSettings, Policies, RegionStatus};
use crate::cluster::Repeat;
use crate::{Error, Region, Result, TopicName};

/// Replication. A link runs from the region that the client is connected to.
impl Admin {
    /// What the other regions lack of this one's messages and acks, in one topic or in all.
    pub async fn geo_status(&self, topic: Option<&str>) -> Result<GeoStatus> {
        let topic = topic.map(str::parse::<TopicName>).transpose()?;
        Ok(self.read(call!(geo_status(topic))).await?.0)
    }

    /// The instance's regions, in order.
    pub async fn list_regions(&self) -> Result<Vec<RegionStatus>> {
        Ok(self.read(call!(list_regions())).await?.0)
    }

    /// Stops sending messages and acks to a region. They are kept for it meanwhile.
    pub async fn pause_link(&self, region: &str) -> Result<()> {
        self.change_geo(GeoChange::Pause { region: region.parse()?, paused: true }).await
    }

    /// Undoes [`Self::pause_link`].
    pub async fn resume_link(&self, region: &str) -> Result<()> {
        self.change_geo(GeoChange::Pause { region: region.parse()?, paused: false }).await
    }

    /// Limits the bytes a second that are shipped to a region, or with `None` lifts the limit.
    pub async fn limit_link(&self, region: &str, bytes_per_s: Option<u64>) -> Result<()> {
        self.change_geo(GeoChange::Limit { region: region.parse()?, bytes_per_s }).await
    }

    /// Declares another region lost. No region keeps anything for it or takes anything from it, and the
    /// others exchange what each has of its messages.
    pub async fn retire_region(&self, region: &str) -> Result<()> {
        self.change_geo(GeoChange::Retire { region: region.parse()?, retired: true }).await
    }

    /// Undoes [`Self::retire_region`]. The region gets what it lacks, as far as that is still kept.
    pub async fn reinstate_region(&self, region: &str) -> Result<()> {
        self.change_geo(GeoChange::Retire { region: region.parse()?, retired: false }).await
    }

    /// Stops replicating a topic with a region, whose copy stays. The topic then has its own list of regions.
    pub async fn remove_region(&self, topic: &str, region: &str) -> Result<()> {
        let (region, config): (Region, _) = (region.parse()?, self.topic_config(topic).await?);
        let mut regions = config.effective.regions;
        if !regions.contains(&region) {
            return Err(Error::invalid(format!(
                "{region} is not one of the regions of topic {}",
                config.name
            )));
        }
        regions.retain(|other| *other != region);
        let mut policies = Policies::default();
        policies.regions = Some(regions);
        self.update_topic(topic, None, policies).await
    }

    /// Gives a namespace a home, or changes the settings of one that has. Its regions are those of its policy.
    ///
    /// A namespace that has messages can be given a home only in the one region that has written them.
    pub async fn set_home(&self, namespace: &str, settings: HomeSettings) -> Result<()> {
        self.change_geo(GeoChange::Home { namespace: namespace.parse()?, settings }).await
    }

    /// Makes another region a namespace's home. If the present one answers, that is planned and loses nothing. Otherwise the
    /// region has to be in sync, unless the caller accepts the loss of what it lacks.
    pub async fn switch_home(&self, namespace: &str, to: &str, accept_loss: bool) -> Result<()> {
        self.change_geo(GeoChange::Switch { namespace: namespace.parse()?, to: to.parse()?, accept_loss })
            .await
    }

    async fn change_geo(&self, change: GeoChange) -> Result<()> {
        let change = Json(change);
        self.write(Repeat::Safe, call!(change_geo(change))).await
    }
}
