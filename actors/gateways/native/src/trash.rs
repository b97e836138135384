//! Who may see, restore and purge what is in the trash.
//!
//! A deleted topic is governed by the rights on its namespace, as a live one is. But if the namespace or its
//! tenant has been deleted and created anew, it may be someone else's now, and only a superuser has a say.

use geminga_catalog::Selection;
use geminga_protocol::admin::TrashPage;
use geminga_protocol::{Result, TopicId, TopicName};
use geminga_security::{Action, Resource};

use crate::caller::Caller;

pub(crate) async fn list(caller: &Caller, mut after: Option<String>) -> Result<TrashPage> {
    let broker = caller.may(Action::Describe, Resource::Region).await?;
    let (guard, mut page) = (broker.guard(), TrashPage::default());
    let sees_all = guard.allows(&caller.principal, Action::Monitor, Resource::Region).await?;
    // A page ends with a topic that the caller may see, since its place tells the name.
    while page.topics.is_empty() {
        let listed = broker.catalog().trash().list(after.as_deref()).await?;
        let Some(last) = listed.last() else { break };
        after = Some(last.place.clone());
        for entry in listed {
            let topic = &entry.report.topic;
            if sees_all
                || (!entry.is_orphan && guard.allows(&caller.principal, Action::Describe, topic).await?)
            {
                page.topics.push(entry.report);
                page.next = Some(entry.place);
            }
        }
    }
    Ok(page)
}

pub(crate) async fn restore(
    caller: &Caller,
    topic: TopicName,
    id: Option<TopicId>,
    new_name: Option<TopicName>,
) -> Result<()> {
    let selection = select(caller, topic, id).await?;
    let broker = caller.may(Action::Admin, new_name.as_ref().unwrap_or(&selection.topic)).await?;
    broker.catalog().trash().restore(&selection, new_name.as_ref()).await
}

pub(crate) async fn purge(caller: &Caller, topic: TopicName, id: Option<TopicId>) -> Result<()> {
    let selection = select(caller, topic, id).await?;
    caller.may(Action::Admin, &selection.topic).await?.catalog().trash().purge(&selection).await
}

async fn select(caller: &Caller, topic: TopicName, id: Option<TopicId>) -> Result<Selection> {
    let guard = caller.may(Action::Admin, &topic).await?.guard();
    let orphans = guard.allows(&caller.principal, Action::Admin, Resource::Region).await?;
    Ok(Selection { topic, id, orphans })
}
