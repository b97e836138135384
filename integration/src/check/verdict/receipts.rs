//! The rules of a bank's clerks, who ack each message and send a receipt for it in one transaction, a filing.

use std::collections::{BTreeMap, BTreeSet};

use super::bank::name;
use super::{Findings, Rule};
use crate::check::{BankEvent, Label};

/// `inputs` are the messages of the transfers that took effect.
pub fn check(events: &[&BankEvent], inputs: &BTreeSet<Label>, findings: &mut Findings) {
    let mut may_commit = BTreeSet::new();
    let mut confirmed_without_receipt = BTreeSet::new();
    let mut filed_by = BTreeMap::new();
    for event in events {
        match **event {
            BankEvent::Filing { filing } => {
                may_commit.insert(filing);
            }
            BankEvent::Filed { filing } => {
                confirmed_without_receipt.insert(filing);
            }
            BankEvent::NotFiled { filing, .. } => {
                may_commit.remove(&filing);
            }
            BankEvent::Receipt { filing: Some(filing), input: Some(input) } if inputs.contains(&input) => {
                confirmed_without_receipt.remove(&filing);
                if !may_commit.contains(&filing) {
                    let detail =
                        format!("{} has a receipt of filing {filing}, which was aborted", name(input));
                    findings.add(Rule::OnlyCommitted, detail);
                }
                if let Some(other) = filed_by.insert(input, filing) {
                    let detail = format!("{} has receipts of filings {other} and {filing}", name(input));
                    findings.add(Rule::ProcessedOnce, detail);
                }
            }
            BankEvent::Receipt { filing, input } => {
                let detail = format!("filing {filing:?} has a receipt for {input:?}, which is no input");
                findings.add(Rule::Genuine, detail);
            }
            BankEvent::ClerksDone { backlog } => {
                if backlog > 0 {
                    findings.add(Rule::Processed, format!("the clerks end with a backlog of {backlog}"));
                }
                for input in inputs.iter().filter(|input| !filed_by.contains_key(input)) {
                    findings.add(Rule::Processed, format!("{} has no receipt", name(*input)));
                }
                for filing in &confirmed_without_receipt {
                    findings.add(Rule::Kept, format!("filing {filing} was confirmed, and has no receipt"));
                }
            }
            _ => {}
        }
    }
}
