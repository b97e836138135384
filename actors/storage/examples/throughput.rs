//! Measures a node against plain writes and `fdatasync`, in a temporary directory under the one given.
#![allow(clippy::disallowed_methods)] // A measurement wants the real clock.

use std::collections::VecDeque;
use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use bytes::Bytes;
use geminga_runtime::{Env, Rng};
use geminga_storage::{
    Append, AppendClass, Config, EntryData, LedgerId, LocalNode, Options, Read, ReadOutcome, Storage,
    StorageNode,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const TOTAL_BYTES: usize = 2 << 30;
const WINDOW_BYTES: usize = 16 << 20;
const SMALL_WRITES: u64 = 5000;

#[tokio::main]
async fn main() -> Result<()> {
    let parent = std::env::args().nth(1).unwrap_or_else(|| ".".into());
    let rng = Rng::seeded(1);
    let noise: Bytes = (0..1 << 19).flat_map(|_| rng.u64().to_le_bytes()).collect();
    plain(tempfile::tempdir_in(&parent)?.path(), &noise)?;
    for (ledgers, size) in [(4, 1 << 20), (4, 16 << 10), (1000, 16 << 10), (1, 1 << 10)] {
        let directory = tempfile::tempdir_in(&parent)?;
        let (env, body) = (Env::real(), noise.slice(..size));
        let node =
            Storage::open(directory.path(), Config::default(), &env).await?.spawn(Options::default()).0;
        // Callers of a node are tasks, and a task is woken differently from the main thread.
        let measured = node.clone();
        tokio::spawn(async move {
            if ledgers == 1 {
                one_at_a_time(measured, body).await
            } else {
                stream(measured, ledgers, body).await
            }
        })
        .await??;
        node.shutdown().await?;
    }
    Ok(())
}

fn rate(bytes: usize, began: Instant) -> f64 {
    bytes as f64 / 1e6 / began.elapsed().as_secs_f64()
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    format!("p50 {:.0?}, p99 {:.0?}", times[times.len() / 2], times[times.len() * 99 / 100])
}

fn plain(directory: &Path, noise: &[u8]) -> Result<()> {
    let mut file = std::fs::File::create(directory.join("plain"))?;
    let mut write = |bytes: &[u8]| {
        let began = Instant::now();
        file.write_all(bytes).and_then(|()| file.sync_data()).map(|()| began.elapsed())
    };
    let began = Instant::now();
    (0..TOTAL_BYTES / noise.len()).try_for_each(|_| write(noise).map(drop))?;
    println!("plain, 4 MiB writes: {:.0} MB/s", rate(TOTAL_BYTES, began));
    let times = (0..SMALL_WRITES).map(|_| write(&noise[..1024])).collect::<std::io::Result<_>>()?;
    println!("plain, 1 KiB at a time: {}", percentiles(times));
    Ok(())
}

fn append(ledger: u64, first: u64, body: &Bytes) -> Append {
    let entries = vec![EntryData { head: Bytes::from_static(&[7; 64]), body: body.clone() }];
    Append {
        ledger: LedgerId(ledger),
        first,
        entries,
        committed: None,
        class: AppendClass::Data,
        recoveries: None,
        traces: Vec::new(),
    }
}

async fn one_at_a_time(node: LocalNode, body: Bytes) -> Result<()> {
    let mut times = Vec::new();
    for id in 0..SMALL_WRITES {
        let began = Instant::now();
        node.append(append(0, id, &body)).await?;
        times.push(began.elapsed());
    }
    println!("node, {} KiB at a time: {}", body.len() >> 10, percentiles(times));
    Ok(())
}

async fn stream(node: LocalNode, ledgers: u64, body: Bytes) -> Result<()> {
    let (began, mut window) = (Instant::now(), VecDeque::new());
    for count in 0..(TOTAL_BYTES / body.len()) as u64 {
        window.push_back(node.append(append(count % ledgers, count / ledgers, &body)));
        if window.len() * body.len() > WINDOW_BYTES
            && let Some(oldest) = window.pop_front()
        {
            oldest.await?;
        }
    }
    futures::future::try_join_all(window).await?;
    let written = rate(TOTAL_BYTES, began);

    let began = Instant::now();
    let readers = (0..4).map(|reader| read_back(&node, (reader..ledgers).step_by(4)));
    let read = rate(futures::future::try_join_all(readers).await?.into_iter().sum(), began);
    println!(
        "node, {} KiB entries in {ledgers} ledgers: append {written:.0} MB/s, read {read:.0} MB/s",
        body.len() >> 10
    );
    Ok(())
}

async fn read_back(node: &LocalNode, ledgers: impl Iterator<Item = u64>) -> Result<usize> {
    let mut bytes = 0;
    for ledger in ledgers {
        let mut read =
            Read { ledger: LedgerId(ledger), first: 0, last: u64::MAX, bytes_max: usize::MAX, fence: false };
        while let ReadOutcome::Entries(entries) = node.read(read).await? {
            read.first += entries.len() as u64;
            bytes += entries.iter().map(|entry| entry.body.len()).sum::<usize>();
        }
    }
    Ok(bytes)
}
