//! The witness file: what a directory remembers of its metadata store, and of what it last told that store.
//!
//! The file has two slots of one block, which are written in turn and in place. So a torn write spoils only the
//! newer of the two, and a full disk is no obstacle.

use bytes::Bytes;
use geminga_metadata::{Lineage, Remembered, Revision, StoreId};
use prost::Message;

use super::frame;
use crate::disk::BLOCK;
use crate::witness::{Memory, Witness};

pub(crate) const FILE_BYTES: usize = 2 * BLOCK;

#[derive(Message)]
struct Slot {
    /// Counts writes. Its lowest bit is the slot's place.
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(message, optional, tag = "2")]
    store: Option<Store>,
    #[prost(uint64, tag = "3")]
    count: u64,
    #[prost(fixed64, tag = "4")]
    token: u64,
    #[prost(fixed64, optional, tag = "5")]
    pending: Option<u64>,
}

#[derive(Message)]
struct Store {
    #[prost(fixed64, tag = "1")]
    id: u64,
    #[prost(fixed64, repeated, tag = "2")]
    former: Vec<u64>,
    #[prost(uint32, tag = "3")]
    recoveries: u32,
    #[prost(uint64, tag = "4")]
    revision: u64,
}

/// Where write number `sequence` goes in the file, and its bytes.
pub(crate) fn encode(sequence: u64, memory: &Memory) -> (usize, Vec<u8>) {
    let store = memory.store.as_ref().map(|Remembered { lineage, revision }| Store {
        id: lineage.id.0,
        former: lineage.former.iter().map(|id| id.0).collect(),
        recoveries: lineage.recoveries,
        revision: revision.0,
    });
    let Witness { count, token } = memory.confirmed;
    let slot = Slot { sequence, store, count, token, pending: memory.pending };
    ((sequence % 2) as usize * BLOCK, frame::encode(&Bytes::from(slot.encode_to_vec()), None))
}

/// The newest intact slot of a file, and its sequence.
pub(crate) fn decode(file: &[u8]) -> Option<(u64, Memory)> {
    let read = |mut block: &[u8]| Slot::decode(frame::decode::<Bytes>(&mut block, None).ok()?).ok();
    let slot = file.chunks(BLOCK).filter_map(read).max_by_key(|slot| slot.sequence)?;
    let store = slot.store.map(|store| Remembered {
        lineage: Lineage {
            id: StoreId(store.id),
            former: store.former.into_iter().map(StoreId).collect(),
            recoveries: store.recoveries,
        },
        revision: Revision(store.revision),
    });
    let confirmed = Witness { count: slot.count, token: slot.token };
    Some((slot.sequence, Memory { store, confirmed, pending: slot.pending }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_keeps_its_bytes_and_a_torn_one_leaves_the_one_before() {
        let lineage = Lineage { id: StoreId(1), former: vec![StoreId(2)], recoveries: 3 };
        let store = Some(Remembered { lineage, revision: Revision(4) });
        let older = Memory { store, confirmed: Witness { count: 5, token: 6 }, pending: Some(7) };
        let newer = Memory { confirmed: Witness { count: 6, token: 7 }, pending: None, ..older.clone() };
        let hex: String = encode(8, &older).1.iter().map(|byte| format!("{byte:02x}")).collect();
        let golden = "474d47460100300000002f08081217090100000000000000120802000000000000001803200418052106\
                      00000000000000290700000000000000e274d5ad";
        assert_eq!(hex, golden);

        let mut file = vec![0; FILE_BYTES];
        for (at, bytes) in [encode(8, &older), encode(9, &newer)] {
            file[at..at + bytes.len()].copy_from_slice(&bytes);
        }
        assert_eq!(decode(&file), Some((9, newer)));
        file[BLOCK + 20] ^= 1;
        assert_eq!(decode(&file), Some((8, older)));
    }
}
