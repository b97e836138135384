//! The arguments and answers of the link's calls for namespaces that have a home.
//!
//! What carries entries or partitions' state is tagged. The rest is JSON, as the records in it are.

use std::collections::BTreeMap;

use geminga_broker::home::{Head, Offer};
use geminga_broker::transactions::Call;
use geminga_broker::{CopyVersion, Member, tagged};
use geminga_catalog::{CopiedRegistration, Home};
use geminga_protocol::{NamespaceName, Region, Result, TopicId, TopicName};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::wire::Stamp;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Beat {
    /// It differs if the two have other home records.
    pub homes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pulse {
    /// See [`geminga_broker::Lineage`].
    pub holdings: u64,
    /// Whether the broker that answers reaches its region's store.
    pub has_store: bool,
    pub brokers: BTreeMap<String, Member>,
    pub homes: Vec<(NamespaceName, Home)>,
}

/// A topic of a namespace, with the record that the caller goes by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Subject {
    #[serde(deserialize_with = "TopicName::deserialize_stored")]
    pub topic: TopicName,
    /// An internal topic has none.
    pub incarnation: Option<TopicId>,
    pub home: Home,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Meet {
    #[prost(uint32, tag = "1")]
    pub index: u32,
    #[prost(message, optional, tag = "2")]
    pub offer: Option<Offered>,
    /// When the home's copy was loaded.
    #[prost(message, optional, tag = "3")]
    pub loaded: Option<Stamp>,
}

/// An [`Offer`], less what the home record says.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Offered {
    #[prost(uint64, tag = "1")]
    step: u64,
    #[prost(message, required, tag = "2")]
    origins: tagged::Frontier,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    earliest: u64,
    #[prost(uint64, tag = "5")]
    first_entry: u64,
    #[prost(uint64, tag = "6")]
    rewritten_to: u64,
    #[prost(uint64, tag = "7")]
    expired_to: u64,
    #[prost(uint64, tag = "8")]
    cleaned_to: u64,
}

impl From<&Offer> for Offered {
    fn from(offer: &Offer) -> Self {
        let &Offer { step, end, earliest, first_entry, rewritten_to, expired_to, cleaned_to, .. } = offer;
        let origins = (&offer.origins).into();
        Self { step, origins, end, earliest, first_entry, rewritten_to, expired_to, cleaned_to }
    }
}

impl Offered {
    pub fn by(self, home: &Home) -> Result<Offer> {
        let Self { step, origins, end, earliest, first_entry, rewritten_to, expired_to, cleaned_to } = self;
        Ok(Offer {
            home: home.id,
            term: home.term,
            lossy_term: home.lossy_term,
            step,
            origins: origins.try_into()?,
            end,
            earliest,
            first_entry,
            rewritten_to,
            expired_to,
            cleaned_to,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Met {
    /// The peer address of the broker that owns the partition.
    Elsewhere(String),
    /// The caller's record is out of date, and this is the standby's.
    Deposed(Box<Home>),
    Here(Box<Compared>),
}

/// A [`geminga_broker::home::Meeting`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Compared {
    pub session: Session,
    /// The incarnation, start and revision of the standby's load.
    pub loaded: (u64, u64, u64),
    pub end: u64,
    pub needs_cut: bool,
    pub is_ahead: bool,
    pub needs_index: bool,
    /// The offsets that are to be set aside before the cut, and those of what was never confirmed and is just dropped.
    pub to_set_aside: Option<(u64, u64)>,
    pub to_drop: Option<(u64, u64)>,
    /// Those that it has with their registrations.
    pub cursors: Vec<(u64, geminga_protocol::SubscriptionName)>,
}

/// One meeting with one load of a standby's partition.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct Session {
    /// What that region keeps the topic under.
    #[prost(fixed64, tag = "1")]
    pub topic: u64,
    #[prost(uint32, tag = "2")]
    pub index: u32,
    /// The revision of the load.
    #[prost(uint64, tag = "3")]
    pub load: u64,
    #[prost(uint64, tag = "4")]
    pub number: u64,
    /// The home's term.
    #[prost(uint64, tag = "5")]
    pub term: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Cut {
    #[prost(message, required, tag = "1")]
    pub session: Session,
    #[prost(message, required, tag = "2")]
    pub offer: Offered,
    /// The offsets to set aside first.
    #[prost(uint64, tag = "3")]
    pub aside_from: u64,
    #[prost(uint64, tag = "4")]
    pub aside_to: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Follow {
    #[prost(message, required, tag = "1")]
    pub session: Session,
    #[prost(uint64, tag = "2")]
    pub confirmed_to: u64,
    /// The offsets of the entries that come with it.
    #[prost(uint64, tag = "3")]
    pub from: u64,
    #[prost(uint64, tag = "4")]
    pub to: u64,
    /// With this, what comes with it is one part of a record.
    #[prost(message, optional, tag = "5")]
    pub head: Option<RecordHead>,
}

/// A [`Head`].
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct RecordHead {
    #[prost(uint64, tag = "1")]
    step: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
    #[prost(uint64, tag = "3")]
    start: u64,
    #[prost(uint64, tag = "4")]
    deleted_to: u64,
    #[prost(uint64, optional, tag = "5")]
    keeps_from: Option<u64>,
    #[prost(uint64, tag = "6")]
    compact_to: u64,
}

impl From<Head> for RecordHead {
    fn from(Head { step, end, start, deleted_to, keeps_from, compact_to }: Head) -> Self {
        Self { step, end, start, deleted_to, keeps_from, compact_to }
    }
}

impl From<RecordHead> for Head {
    fn from(RecordHead { step, end, start, deleted_to, keeps_from, compact_to }: RecordHead) -> Self {
        Self { step, end, start, deleted_to, keeps_from, compact_to }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    pub session: Session,
    pub registrations: Vec<CopiedRegistration>,
}

/// For each partition that has ever been loaded, its version if it is idle and whole.
pub(crate) type Versions = BTreeMap<u32, Option<CopyVersion>>;

/// What a partition's owner is asked to do. Any broker of its region passes it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tend {
    #[serde(deserialize_with = "TopicName::deserialize_stored")]
    pub topic: TopicName,
    pub index: u32,
    pub task: Task,
}

/// Each is answered with whether it holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Task {
    /// It is loaded.
    Load,
    /// Within a while, this standby has all that the home's copy has now.
    CatchUp(Region),
    /// Likewise each region that this record awaits, and the partition confirms nothing more without them.
    Confirm(Box<Home>),
    /// The copy has a message that was published in its region.
    HasOwnMessages,
}

/// What a region says before a namespace is given a home.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inspect {
    pub namespace: NamespaceName,
    pub home: Region,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inspected {
    pub holdings: u64,
    pub era: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Coordinate {
    pub namespace: String,
    pub index: u32,
    pub call: Call,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    fn hex(message: impl Message) -> String {
        message.encode_to_vec().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[track_caller]
    fn pinned<T: Serialize + DeserializeOwned>(json: &str) {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(json).unwrap()).unwrap(), json);
    }

    #[test]
    fn messages_keep_their_bytes() {
        let session = Session { topic: 1, index: 2, load: 3, number: 4, term: 5 };
        let offer = Offered {
            step: 1,
            origins: Default::default(),
            end: 3,
            earliest: 4,
            first_entry: 5,
            rewritten_to: 6,
            expired_to: 7,
            cleaned_to: 8,
        };
        let head =
            RecordHead { step: 1, end: 2, start: 3, deleted_to: 4, keeps_from: Some(5), compact_to: 6 };
        let (session_hex, offer_hex) =
            ("0901000000000000001002180320042805", "08011200180320042805300638074008");
        assert_eq!(
            hex(Meet { index: 1, offer: Some(offer.clone()), loaded: Some(Stamp::default()) }),
            format!("08011210{offer_hex}1a00")
        );
        assert_eq!(
            hex(Cut { session, offer, aside_from: 3, aside_to: 4 }),
            format!("0a11{session_hex}1210{offer_hex}18032004")
        );
        assert_eq!(
            hex(Follow { session, confirmed_to: 2, from: 3, to: 4, head: Some(head) }),
            format!("0a11{session_hex}1002180320042a0c080110021803200428053006")
        );
    }

    #[test]
    fn messages_keep_their_text() {
        let session = r#"{"topic":1,"index":2,"load":3,"number":4,"term":5}"#;
        pinned::<Beat>(r#"{"homes":1}"#);
        pinned::<Pulse>(r#"{"holdings":1,"has_store":true,"brokers":{},"homes":[]}"#);
        pinned::<Met>(r#"{"Elsewhere":"a:1"}"#);
        pinned::<Met>(&format!(
            r#"{{"Here":{{"session":{session},"loaded":[1,2,3],"end":4,"needs_cut":true,"is_ahead":false,{}}}}}"#,
            r#""needs_index":true,"to_set_aside":[5,6],"to_drop":null,"cursors":[[7,"s"]]"#
        ));
        pinned::<Register>(&format!(
            r#"{{"session":{session},"registrations":[{{"name":"s","cursor":1,"registration":null}}]}}"#
        ));
        for task in [r#""Load""#, r#"{"CatchUp":"eu"}"#, r#""HasOwnMessages""#] {
            pinned::<Tend>(&format!(r#"{{"topic":"a/b/c","index":1,"task":{task}}}"#));
        }
        pinned::<Inspect>(r#"{"namespace":"a/b","home":"us"}"#);
        pinned::<Inspected>(r#"{"holdings":1,"era":2}"#);
    }
}
