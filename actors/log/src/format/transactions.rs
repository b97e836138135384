//! What a checkpoint says of transactions, as it is stored.

use geminga_protocol::transaction::{self, TransactionId};
use geminga_protocol::{Error, Result, Timestamp};

use super::tagged::{Offsets, Origin, name};
use crate::{self as log, OffsetSet, SharedOffsets};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Transactions {
    #[prost(message, repeated, tag = "1")]
    open: Vec<Open>,
    #[prost(message, optional, tag = "2")]
    aborted: Option<Offsets>,
    #[prost(message, optional, tag = "3")]
    empty: Option<Offsets>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Open {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(message, optional, tag = "2")]
    offsets: Option<Offsets>,
    #[prost(uint64, tag = "3")]
    began: u64,
    #[prost(fixed64, optional, tag = "4")]
    kafka_producer: Option<u64>,
}

fn stored(offsets: &SharedOffsets) -> Option<Offsets> {
    let mut offsets = offsets.to_set();
    offsets.shrink();
    (!offsets.is_empty()).then(|| (&offsets).into())
}

fn restored(offsets: Option<Offsets>) -> Result<SharedOffsets> {
    Ok((&offsets.map(OffsetSet::try_from).transpose()?.unwrap_or_default()).into())
}

impl From<&log::Transactions> for Transactions {
    fn from(transactions: &log::Transactions) -> Self {
        let open = transactions.open().iter().map(|(id, open)| Open {
            id: id.0,
            offsets: stored(&open.offsets),
            began: open.began.0,
            kafka_producer: open.kafka_producer,
        });
        Self {
            open: open.collect(),
            aborted: stored(transactions.aborted()),
            empty: stored(transactions.empty()),
        }
    }
}

impl TryFrom<Transactions> for log::Transactions {
    type Error = Error;

    fn try_from(Transactions { open, aborted, empty }: Transactions) -> Result<Self> {
        let open = open.into_iter().map(|Open { id, offsets, began, kafka_producer }| {
            let open =
                log::OpenTransaction { offsets: restored(offsets)?, began: Timestamp(began), kafka_producer };
            Ok((TransactionId(id), open))
        });
        Ok(Self::new(open.collect::<Result<_>>()?, restored(aborted)?, restored(empty)?))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Arrival {
    #[prost(fixed64, tag = "1")]
    transaction: u64,
    #[prost(string, tag = "2")]
    region: String,
    #[prost(uint64, tag = "3")]
    written: u64,
    /// There is none until its marker has arrived. One whose marker names none is not kept.
    #[prost(message, repeated, tag = "4")]
    next: Vec<Portion>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Portion {
    #[prost(string, tag = "1")]
    topic: String,
    #[prost(uint32, tag = "2")]
    partition: u32,
    #[prost(message, required, tag = "3")]
    origin: Origin,
    #[prost(uint64, tag = "4")]
    end: u64,
}

impl From<&log::Arrival> for Arrival {
    fn from(log::Arrival { transaction, region, written, next }: &log::Arrival) -> Self {
        let next = next.iter().flatten().map(|transaction::Portion { topic, partition, origin, end }| {
            Portion { topic: topic.to_string(), partition: *partition, origin: origin.into(), end: *end }
        });
        Self {
            transaction: transaction.0,
            region: region.to_string(),
            written: written.0,
            next: next.collect(),
        }
    }
}

impl TryFrom<Arrival> for log::Arrival {
    type Error = Error;

    fn try_from(Arrival { transaction, region, written, next }: Arrival) -> Result<Self> {
        let next = next.into_iter().map(|Portion { topic, partition, origin, end }| {
            Ok(transaction::Portion { topic: name(&topic)?, partition, origin: origin.try_into()?, end })
        });
        Ok(Self {
            transaction: TransactionId(transaction),
            region: name(&region)?,
            written: Timestamp(written),
            next: Some(next.collect::<Result<Vec<_>>>()?).filter(|next| !next.is_empty()),
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn they_keep_their_bytes() {
        let (held, aborted) = (SharedOffsets::from(&(4..5).into()), SharedOffsets::from(&(0..2).into()));
        let [held_bytes, aborted_bytes] =
            [&held, &aborted].map(|it| stored(it).unwrap().encode_length_delimited_to_vec());
        let open = log::OpenTransaction { offsets: held, began: Timestamp(2), kafka_producer: Some(3) };
        let transactions =
            log::Transactions::new([(TransactionId(1), open)].into(), aborted.clone(), aborted);
        let open =
            [b"\x09\x01\0\0\0\0\0\0\0\x12", &held_bytes[..], b"\x18\x02\x21\x03\0\0\0\0\0\0\0"].concat();
        let golden =
            [&[0x0a, open.len() as u8], &open[..], &[0x12], &aborted_bytes[..], &[0x1a], &aborted_bytes[..]]
                .concat();
        assert_eq!(Transactions::from(&transactions).encode_to_vec(), golden);
        let read = log::Transactions::try_from(Transactions::decode(&golden[..]).unwrap()).unwrap();
        assert_eq!((read.first_open(), read), (Some(4), transactions));
    }
}
