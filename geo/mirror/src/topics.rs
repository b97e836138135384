//! Makes and grows the topics of a mirror, and gives them the source's configs.

use std::collections::BTreeMap;

use geminga_gateway_kafka::messages::configs::DescribedConfig;
use geminga_gateway_kafka::policies_for;
use geminga_protocol::policy::{EffectivePolicies, PolicyChange};
use geminga_protocol::{Error, Result, TopicName};

use crate::findings::{Findings, Kind};
use crate::kafka::layout;
use crate::plan::{Pair, Plan};
use crate::source::Source;

const CONFIGS_AT_ONCE: usize = 200;

#[derive(Default)]
pub(crate) struct Topics {
    /// What each was last given.
    applied: BTreeMap<TopicName, PolicyChange>,
}

impl Topics {
    pub async fn copy(&mut self, source: &Source, plan: &Plan) -> Result<Findings> {
        let mut findings = Findings::default();
        self.applied.retain(|name, _| plan.topics.contains_key(name.local_name()));
        let inherited = source.broker.catalog().describe_namespace(&source.namespace).await?.effective;
        for names in Vec::from_iter(plan.topics.keys().cloned()).chunks(CONFIGS_AT_ONCE) {
            let mut described = layout::configs(&source.kafka, names.to_vec()).await?;
            // Configs go by name, and those of a topic that has just been made again could erase the old one's copy.
            let ids = layout::ids(&source.kafka, None, names.to_vec()).await?;
            for name in names {
                let pair = &plan.topics[name];
                let is_same = ids.get(name) == Some(&pair.there.id);
                let copied = match described.remove(name).filter(|_| is_same) {
                    Some(Ok(configs)) => {
                        self.copy_one(source, pair, &configs, &inherited, &mut findings).await
                    }
                    Some(Err(error)) => Err(error),
                    None => Err(Error::unavailable("Kafka does not describe it")),
                };
                if let Err(error) = copied {
                    findings.fail(format_args!("topic {name}"), &error);
                }
            }
        }
        find_unfollowed(source, plan, &mut findings).await?;
        Ok(findings)
    }

    async fn copy_one(
        &mut self,
        source: &Source,
        Pair { name, there, here }: &Pair,
        configs: &[DescribedConfig],
        inherited: &EffectivePolicies,
        findings: &mut Findings,
    ) -> Result<()> {
        let (change, refused) = policies_for(inherited, configs);
        for why in refused {
            findings.add(Kind::LeftOut, format_args!("{name} lacks a config that it has in Kafka: {why}"));
        }
        let partitions = there.leaders.len() as u32;
        if here.as_ref().is_none_or(|topic| topic.partitions < partitions)
            || self.applied.get(name) != Some(&change)
        {
            source.broker.catalog().put_mirrored_topic(name, &there.id, partitions, &change).await?;
            self.applied.insert(name.clone(), change);
        }
        Ok(())
    }
}

/// Nothing is deleted here because the source does not list it. A topic that the user may not see looks the same.
async fn find_unfollowed(source: &Source, plan: &Plan, findings: &mut Findings) -> Result<()> {
    let mut after = None;
    loop {
        let mut page = source.broker.catalog().list_topics(&source.namespace, after.as_ref()).await?;
        for name in &page {
            if !source.wants(name.local_name()) {
                findings
                    .add(Kind::LeftOut, format_args!("{name} is no longer among the topics that are copied"));
            } else if !plan.listed.contains(name.local_name()) {
                let advice = format!("if it was deleted there, run `geminga topic delete {name}`");
                findings.add(
                    Kind::Deleted,
                    format_args!("Kafka no longer shows topic {}: {advice}", name.local_name()),
                );
            }
        }
        after = page.pop();
        if after.is_none() {
            return Ok(());
        }
    }
}
