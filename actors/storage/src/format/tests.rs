//! The files and records, pinned. Stored data has these very bytes, so they never change.

use geminga_metadata::testing::{migrated, pinned};

use super::checkpoint::{self, Checkpoint, Damage, Ledger, Reaches, Segment};
use super::group::{GROUP_HEADER_BYTES, GroupBuffer, GroupHeader, RecordHeader};
use super::index::Index;
use super::{Mark, Salt, frame};
use crate::log::table::Table;
use crate::{EntryData, LedgerId, NodeId, NodeLiveness, NodeRecord, Witness};

const SALT: Salt = Salt { node: NodeId(1), segment: 2 };

const MARKS: &str = "474d474601000a00000004000506010702080309d98ba011";
const GROUP_HEADER: &str = "474d474c010000002e00000018000000001000005c80d708";
const RECORD: &str = "0700000000000000030000000000000003000000000000000400000002000000bba344c96deb97a0\
    68656164626f";
const INDEX: &str = "474d474601000500000001070400146ca33d55474d474601000600000001070304182e254f5f1f";
const NONE_DISPLACED: &str = "474d474601000100000000ef706fb9";
const ONE_DISPLACED: &str = "474d474601000600000001070304182e254f5f1f";
const ERASED: &str = "474d4746010003000000010409ac84b733";
const REACHES: &str = "01020401090506";
const CHECKPOINT: &str = "474d474601003b0000000101070103040203010201001e0100000000000000000000003a30000001\
    0000000000000010000000090001070105060101020a0b010c0d0e010f604a2767";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn marks() -> Vec<u8> {
    let marks = vec![
        Mark::Begun { capacity: 5, previous_length: 6 },
        Mark::Opened(LedgerId(7)),
        Mark::Fenced(LedgerId(8)),
        Mark::Deleted(LedgerId(9)),
    ];
    frame::encode(&marks, Some(SALT))
}

fn entry() -> EntryData {
    EntryData { head: "head".into(), body: "bo".into() }
}

fn group() -> GroupBuffer {
    let mut group = GroupBuffer::default();
    group.push(LedgerId(7), 3, Some(2), &entry());
    group
}

#[test]
fn marks_keep_their_bytes() {
    assert_eq!(hex(&marks()), MARKS);
    assert_eq!(hex(&frame::encode(&vec![Mark::Erased(LedgerId(9))], Some(SALT))), ERASED);
}

#[test]
fn a_group_keeps_its_bytes_and_is_read_back() {
    let bytes = bytes::Bytes::copy_from_slice(group().finish(SALT, 4096, &marks()));
    assert_eq!(hex(&bytes), format!("{:0<8192}", [GROUP_HEADER, RECORD, MARKS].concat()));

    let header = GroupHeader::decode(&bytes, SALT, 4096).unwrap();
    assert_eq!((header.records_bytes, header.marks_bytes, header.synced), (46, 24, 4096));
    let record = RecordHeader::decode(&bytes[GROUP_HEADER_BYTES..], SALT, 4096 + 24).unwrap();
    assert_eq!((record.ledger, record.entry, record.committed), (LedgerId(7), 3, Some(2)));
    assert_eq!(record.entry_in(&bytes, GROUP_HEADER_BYTES), Some(entry()));
}

#[test]
fn an_index_keeps_its_bytes() {
    let mut index = Index::default();
    for (offset, record) in group().records() {
        index.add(&record, offset as u32);
    }
    assert_eq!(hex(&index.encode(SALT)), [INDEX, NONE_DISPLACED].concat());
    group().records().for_each(|(_, record)| index.add(&record, 4096));
    assert!(hex(&index.encode(SALT)).ends_with(ONE_DISPLACED));
}

#[test]
fn a_checkpoint_keeps_its_bytes_and_the_table_keeps_all_of_it() {
    let mut deleted = Vec::new();
    roaring::RoaringTreemap::from_iter([9]).serialize_into(&mut deleted).unwrap();
    let id = LedgerId(7);
    let checkpoint = Checkpoint {
        node: NodeId(1),
        ledgers: vec![Ledger {
            id,
            held: vec![(3..4, 2, 3)],
            committed: Some(2),
            fenced: true,
            suspect: false,
        }],
        deleted: deleted.into(),
        damaged: vec![Damage { ledger: id, entries: vec![5..6], unbounded: true }],
        segments: vec![Segment { id: 2, length: 10, live: 11, uncounted: true }],
        replay_from: 12,
        next_segment: 13,
        generation: 14,
        doubted: vec![15],
    };
    let bytes = frame::encode(&checkpoint, None);
    assert_eq!(hex(&bytes), CHECKPOINT);
    let through_a_table = |bytes: &[u8]| {
        let (stored, reaches) = checkpoint::decode(bytes).unwrap();
        Table::from_checkpoint(stored, reaches).unwrap().to_checkpoint(NodeId(1))
    };
    // The first release wrote no reaches, so its ledgers may be in any segment.
    let (kept, anywhere) = through_a_table(&bytes);
    assert_eq!((&kept, anywhere.held.first(), anywhere.erasing.len()), (&checkpoint, Some(&(0..13)), 0));

    let reaches = Reaches { held: std::iter::once(2..4).collect(), erasing: vec![(LedgerId(9), 5..6)] };
    assert_eq!(hex(&postcard::to_extend(&reaches, Vec::new()).unwrap()), REACHES);
    let both = (checkpoint, reaches);
    assert_eq!(through_a_table(&frame::encode(&both, None)), both);
}

#[test]
fn the_records_in_the_metadata_store_keep_their_text() {
    migrated::<NodeRecord>(
        r#"1 {"id":1,"address":"s:1","zone":"z"}"#,
        r#"1 {"id":1,"address":"s:1","zone":"z","level":1}"#,
    );
    pinned::<NodeRecord>(r#"1 {"id":1,"address":null,"zone":"","level":2}"#);
    for health in ["Up", "Full", "Failed"] {
        pinned::<NodeLiveness>(&format!(r#"1 {{"id":1,"health":"{health}"}}"#));
    }
    pinned::<Witness>(r#"1 {"count":1,"token":2}"#);
}
