//! Topics that are deleted and can still be restored.

use geminga_protocol::TopicId;
use geminga_protocol::rpc::context;

use super::catalog::call;
use super::{Admin, TrashedTopic};
use crate::cluster::Repeat;
use crate::{Error, Result, TopicName};

/// The trash. An `id` is a [`TrashedTopic::id`], which tells deleted topics of one name apart.
impl Admin {
    /// The deleted topics that this region still has and the caller may see, by name and then by age.
    pub async fn list_trash(&self) -> Result<Vec<TrashedTopic>> {
        let (mut topics, mut after) = (Vec::new(), None::<String>);
        loop {
            let page = self.read(call!(list_trash(after))).await?.0;
            topics.extend(page.topics);
            after = page.next;
            if after.is_none() {
                topics.sort_by_key(|trashed| (trashed.topic.clone(), trashed.deleted));
                return Ok(topics);
            }
        }
    }

    /// Brings a deleted topic back in every region, under its name or `new_name`. With no `id` it is the one that
    /// was deleted last. Its tenant and namespace come back too, if they were deleted.
    pub async fn restore_topic(&self, topic: &str, id: Option<&str>, new_name: Option<&str>) -> Result<()> {
        let (name, id) = (topic.parse::<TopicName>()?, id.map(parse_id).transpose()?);
        let new_name = new_name.map(str::parse::<TopicName>).transpose()?;
        self.write(Repeat::Unsafe, call!(restore_topic(name, id, new_name))).await
    }

    /// Erases a deleted topic for good, in every region. It needs an `id` if the trash has several of that name.
    pub async fn purge_topic(&self, topic: &str, id: Option<&str>) -> Result<()> {
        let (name, id) = (topic.parse::<TopicName>()?, id.map(parse_id).transpose()?);
        self.write(Repeat::Unsafe, call!(purge_topic(name, id))).await
    }
}

fn parse_id(text: &str) -> Result<TopicId> {
    let invalid = |_| Error::invalid(format!("{text:?} is not the id of a deleted topic: list the trash"));
    u64::from_str_radix(text, 16).map(TopicId).map_err(invalid)
}
