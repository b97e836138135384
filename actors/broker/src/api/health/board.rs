//! Where nodes tell each other of their problems: `problems/<address>` in the region's metadata store.
//!
//! A node has the key only while it has a problem, and under a lease. So a healthy region writes nothing here, and
//! the problems of a node that has died go with it.

use std::time::Duration;

use geminga_metadata::{Metadata, Session};
use geminga_protocol::admin::{ProblemInfo, ProblemSeverity};
use geminga_runtime::{ProblemKind, Problems, Severity};
use tokio::time::sleep;

use crate::observe::format::Published;

const PREFIX: &str = "problems/";
/// How many problems of one kind a node lists. With the next, that keeps its record far below a transaction's limit.
const LISTED_MAX: usize = 10;
const MESSAGE_BYTES_MAX: usize = 2000;
/// The least time between two writes, since thousands of partitions can fail one after another.
const WRITE_GAP: Duration = Duration::from_millis(500);

/// Keeps a node's problems in the store for as long as it is polled. `node` is its address.
pub(super) async fn publish_problems(metadata: Metadata, problems: Problems, node: String) {
    let key = format!("{PREFIX}{node}");
    let mut changes = problems.watch();
    loop {
        while problems.counts().is_empty() {
            changes.changed().await;
        }
        let session = Session::new(metadata.clone());
        let keep_current = async {
            while !problems.counts().is_empty() {
                session.hold(&key, &Published { problems: summarize(&problems, &node) });
                sleep(WRITE_GAP).await;
                changes.changed().await;
            }
        };
        tokio::select! {
            biased;
            () = keep_current => {}
            () = session.run() => {}
        }
        // If this fails, the key goes when the lease runs out.
        drop(session.close().await);
    }
}

/// What every node but this one has published.
pub(super) async fn read_others(
    metadata: &Metadata,
    node: &str,
) -> geminga_metadata::Result<Vec<ProblemInfo>> {
    let published = metadata.list_all::<Published>(PREFIX).await?;
    let others = published.into_iter().filter(|(address, _)| address != node);
    Ok(others.flat_map(|(_, record)| record.value.problems).collect())
}

/// The first few problems of each kind, and one more that counts the rest.
pub(super) fn summarize(problems: &Problems, node: &str) -> Vec<ProblemInfo> {
    let describe = |kind: ProblemKind, subject: &str, message: &str| ProblemInfo {
        node: node.to_owned(),
        kind: kind.name.to_owned(),
        severity: match kind.severity {
            Severity::Warning => ProblemSeverity::Warning,
            Severity::Critical => ProblemSeverity::Critical,
            Severity::NotReady => ProblemSeverity::NotReady,
        },
        subject: subject.to_owned(),
        message: message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)].to_owned(),
    };
    let mut summary = Vec::new();
    for alike in problems.list().chunk_by(|one, next| one.kind == next.kind) {
        let (listed, rest) = alike.split_at(alike.len().min(LISTED_MAX));
        summary.extend(listed.iter().map(|it| describe(it.kind, &it.subject, &it.message)));
        if let Some(next) = rest.first() {
            let message = format!("{} more of this kind are in the log of {node}", rest.len());
            summary.push(describe(next.kind, "", &message));
        }
    }
    summary
}

#[cfg(test)]
mod tests {
    use super::*;

    const STUCK: ProblemKind = ProblemKind { name: "stuck", severity: Severity::Critical };

    #[tokio::test(start_paused = true)]
    async fn a_node_has_a_key_only_while_it_has_a_problem_and_lives() {
        let (metadata, problems) = (Metadata::in_memory(), Problems::default());
        let publisher = tokio::spawn(publish_problems(metadata.clone(), problems.clone(), "a:1".into()));
        let seen_after = async |time: Duration| {
            sleep(time).await;
            read_others(&metadata, "b:1").await.unwrap()
        };
        assert_eq!(seen_after(2 * WRITE_GAP).await, []);

        for subject in 0..25 {
            problems.raise(STUCK, &format!("t/{subject}"), "é".repeat(MESSAGE_BYTES_MAX));
        }
        let seen = seen_after(2 * WRITE_GAP).await;
        assert_eq!((seen.len(), seen[0].message.len()), (LISTED_MAX + 1, MESSAGE_BYTES_MAX));
        assert_eq!(seen[LISTED_MAX].message, "15 more of this kind are in the log of a:1");
        assert_eq!(read_others(&metadata, "a:1").await.unwrap(), []);

        problems.clear_all(STUCK);
        assert_eq!(seen_after(2 * WRITE_GAP).await, []);
        problems.raise(STUCK, "t/0", "again");
        assert_eq!(seen_after(2 * WRITE_GAP).await.len(), 1);
        publisher.abort();
        assert_eq!(seen_after(2 * Session::TTL_DEFAULT).await, []);
    }
}
