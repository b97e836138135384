//! What only the embedded store promises.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

use super::*;
use crate::{EmbeddedStore, Error, Outcome, Session};

#[tokio::test]
async fn records_survive_a_restart_and_leases_do_not() {
    let directory = tempfile::tempdir().unwrap();
    let metadata = Metadata::new(EmbeddedStore::open(&directory).unwrap());
    let written = put(&metadata, "kept", 1).await;
    put(&metadata, "leased", 1).await;
    let lease = metadata.grant(Duration::from_secs(600)).await.unwrap();
    assert!(metadata.txn().put_leased("leased", &Number(2), lease).commit().await.is_ok());
    let last = metadata.txn().put_leased("more", &(), lease).commit().await.unwrap().committed().unwrap();
    drop(metadata);

    let metadata = Metadata::new(EmbeddedStore::open(&directory).unwrap());
    assert_eq!(metadata.get::<Number>("kept").await.unwrap().unwrap().revision, written);
    assert_eq!(read(&metadata, "leased").await, None);
    assert!(put(&metadata, "new", 1).await > last);
    assert_eq!(metadata.keep_alive(lease).await, Err(Error::LeaseExpired));
}

#[test]
fn a_store_that_cannot_be_used_is_refused_in_one_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(EmbeddedStore::FILE);
    let refused = |expected: &str| {
        let message = EmbeddedStore::open(&directory).err().unwrap().to_string();
        assert!(message.contains(expected) && message.contains(path.to_str().unwrap()), "{message}");
        assert_eq!(message.lines().count(), 1);
    };
    let store = EmbeddedStore::open(&directory).unwrap();
    refused("in use by another process");
    drop(store);

    let database = redb::Database::open(&path).unwrap();
    let write = database.begin_write().unwrap();
    write.open_table(redb::TableDefinition::<&str, u64>::new("header")).unwrap().insert("format", 9).unwrap();
    write.commit().unwrap();
    drop(database);
    refused("format version 9");

    std::fs::write(&path, "something else").unwrap();
    refused("cannot be opened");
}

#[derive(Debug, Default)]
struct Disk {
    contents: InMemoryBackend,
    writes: AtomicU64,
    fails_writes: AtomicBool,
    fails_syncs: AtomicBool,
    fails_next_write: AtomicBool,
}

#[derive(Debug)]
struct Mounted(Arc<Disk>);

fn fail_if(flag: &AtomicBool) -> Result<(), BackendError> {
    if flag.load(SeqCst) { Err(std::io::Error::from(std::io::ErrorKind::StorageFull).into()) } else { Ok(()) }
}

impl StorageBackend for Mounted {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.contents.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.contents.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        fail_if(&self.0.fails_writes)?;
        self.0.contents.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        fail_if(&self.0.fails_syncs)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        fail_if(&self.0.fails_writes)?;
        fail_if(&self.0.fails_next_write).inspect_err(|_| self.0.fails_next_write.store(false, SeqCst))?;
        self.0.writes.fetch_add(1, SeqCst);
        self.0.contents.write(offset, data)
    }
}

fn mount() -> (Arc<Disk>, Metadata) {
    let disk = Arc::<Disk>::default();
    let mounted = disk.clone();
    let opener =
        Box::new(move |builder: &redb::Builder| builder.create_with_backend(Mounted(mounted.clone())));
    (disk, Metadata::new(EmbeddedStore::open_with("disk".as_ref(), opener).unwrap()))
}

#[tokio::test]
async fn sessions_reads_and_conflicts_write_nothing() {
    let (disk, metadata) = mount();
    put(&metadata, "a", 1).await;
    let writes = disk.writes.load(SeqCst);
    let session = Session::new(metadata.clone());
    session.hold("member", &());
    tokio::spawn(session.run());
    metadata.keep_alive(session.synced().await).await.unwrap();
    assert_eq!(read(&metadata, "a").await, Some(1));
    assert_eq!(metadata.txn().when_absent("a").put("a", &()).commit().await, Ok(Outcome::Conflict));
    session.close().await.unwrap();
    assert_eq!(disk.writes.load(SeqCst), writes);
}

#[tokio::test]
async fn a_write_that_meets_a_disk_fault_applies_once_when_the_disk_is_back() {
    let flags: [fn(&Disk) -> &AtomicBool; 2] = [|disk| &disk.fails_writes, |disk| &disk.fails_syncs];
    for flag in flags {
        let (disk, metadata) = mount();
        let before = put(&metadata, "a", 1).await;
        flag(&disk).store(true, SeqCst);
        let txn = metadata.txn().when_at("a", before).put("a", &Number(2));
        let failure_is_seen = async { while metadata.get::<Number>("a").await.is_ok() {} };
        tokio::select! {
            biased;
            outcome = txn.commit_retrying() => panic!("{outcome:?} on a failing disk"),
            () = soon(failure_is_seen) => flag(&disk).store(false, SeqCst),
        }
        let revision = soon(txn.commit_retrying()).await.unwrap().committed().unwrap();
        assert_eq!(metadata.get("a").await, Ok(Some(crate::Versioned { value: Number(2), revision })));
    }
}

#[tokio::test]
async fn a_write_that_finds_no_space_is_refused_with_the_reason_and_leaves_nothing() {
    let (disk, metadata) = mount();
    put(&metadata, "a", 1).await;
    let lease = metadata.grant(Duration::from_secs(600)).await.unwrap();
    disk.fails_next_write.store(true, SeqCst);
    let txn = metadata.txn().put("a", &Number(2)).put_leased("b", &Number(2), lease);
    let error = txn.commit().await.unwrap_err();
    assert!(error.had_no_effect() && error.to_string().contains("no storage space"), "{error}");
    assert_eq!([read(&metadata, "a").await, read(&metadata, "b").await], [Some(1), None]);
    assert!(matches!(txn.commit().await, Ok(Outcome::Committed(_))));
}
