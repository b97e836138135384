//! The preface by which a ledger describes itself on its storage nodes, so that it outlives its record.
//!
//! It is stored in front of the head of entry 0: its length as 4 little-endian bytes, and a tagged message. So
//! it has as many copies as that entry, and repair keeps them. A ledger whose id is not random has none.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use geminga_storage::{EntryData, LedgerId, NodeId};
use prost::Message;

use crate::record::Record;
use crate::{LedgerClass, LedgerError, LedgerSpec};

#[derive(Clone, Message)]
pub(crate) struct Preface {
    #[prost(uint32, tag = "1")]
    replicas: u32,
    #[prost(uint32, tag = "2")]
    ack_quorum: u32,
    #[prost(bool, tag = "3")]
    is_state: bool,
    #[prost(string, tag = "4")]
    label: String,
    /// The nodes that it started on.
    #[prost(fixed64, repeated, tag = "5")]
    nodes: Vec<u64>,
    /// What its owner says of it.
    #[prost(bytes = "bytes", tag = "6")]
    pub description: Bytes,
}

impl Preface {
    pub fn new(record: &Record, description: Bytes) -> Self {
        Self {
            replicas: record.spec.replicas.into(),
            ack_quorum: record.spec.ack_quorum.into(),
            is_state: record.spec.class == LedgerClass::State,
            label: record.spec.label.clone(),
            nodes: record.holders.iter().map(|node| node.0).collect(),
            description,
        }
    }

    pub fn spec(&self) -> LedgerSpec {
        let narrow = |count| u8::try_from(count).unwrap_or(u8::MAX).max(1);
        LedgerSpec {
            replicas: narrow(self.replicas),
            ack_quorum: narrow(self.ack_quorum),
            class: if self.is_state { LedgerClass::State } else { LedgerClass::Data },
            label: self.label.clone(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().copied().map(NodeId)
    }

    /// Puts it in front of a ledger's first entry.
    pub fn attach(&self, first: &mut EntryData) {
        let preface = self.encode_to_vec();
        let mut head = BytesMut::with_capacity(4 + preface.len() + first.head.len());
        head.put_u32_le(preface.len() as u32);
        head.put_slice(&preface);
        head.put_slice(&first.head);
        first.head = head.freeze();
    }

    /// Takes it off a ledger's first entry, if the ledger has one.
    pub fn detach(ledger: LedgerId, first: &mut EntryData) -> Result<Option<Self>, LedgerError> {
        if !ledger.is_random() {
            return Ok(None);
        }
        let malformed = || LedgerError::Damaged(format!("the preface of ledger {ledger} is malformed"));
        let length = first.head.try_get_u32_le().map_err(|_| malformed())? as usize;
        // A copy, since a slice would keep the whole read alive for as long as the description is.
        let preface =
            Self::decode(first.head.get(..length).ok_or_else(malformed)?).map_err(|_| malformed())?;
        first.head.advance(length);
        Ok(Some(preface))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preface_keeps_its_bytes_and_comes_off_again() {
        let spec = LedgerSpec { replicas: 3, ack_quorum: 2, class: LedgerClass::State, label: "t".into() };
        let mut entry = EntryData { head: "head".into(), body: "body".into() };
        Preface::new(&Record::new(spec.clone(), vec![NodeId(7)]), "d".into()).attach(&mut entry);
        assert_eq!(
            entry.head,
            &b"\x16\0\0\0\x08\x03\x10\x02\x18\x01\x22\x01t\x2a\x08\x07\0\0\0\0\0\0\0\x32\x01dhead"[..]
        );

        assert!(Preface::detach(LedgerId(5), &mut entry).unwrap().is_none());
        let preface = Preface::detach(LedgerId(LedgerId::RANDOM.start), &mut entry).unwrap().unwrap();
        assert_eq!((preface.spec(), preface.description, entry.head), (spec, "d".into(), "head".into()));
    }
}
