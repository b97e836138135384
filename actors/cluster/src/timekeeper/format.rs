//! The region's record of the time, as the metadata store has it.

use geminga_metadata::Record;
use geminga_protocol::Timestamp;
use geminga_runtime::clock::{Memory, RESTART_MAX};
use serde::{Deserialize, Serialize};

pub(super) const CLOCK: &str = "clock";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredClock {
    pub time: Timestamp,
    /// Whether two machines agreed on `time`.
    pub confirmed: bool,
    /// The latest `time` that the record has ever had.
    highest: Timestamp,
    /// Where each gap starts and ends.
    gaps: Vec<(Timestamp, Timestamp)>,
    /// See [`Memory::start_on_trial`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_on_trial: Option<Timestamp>,
    /// What a later version has added.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

impl Record for StoredClock {
    const KIND: &'static str = "clock";
}

impl StoredClock {
    pub fn after(before: Option<&Self>, memory: &Memory) -> Self {
        let before = before.cloned().unwrap_or_default();
        Self {
            time: memory.time,
            confirmed: memory.confirmed,
            highest: before.highest.max(memory.time),
            gaps: memory.gaps.iter().map(|gap| (gap.start, gap.end)).collect(),
            start_on_trial: memory.start_on_trial,
            unknown: before.unknown,
        }
    }

    /// A time that went back is never taken as confirmed: machines with no clock of their own all boot in 1970
    /// and agree on it, and what they stamp then must not be decades old after their next start.
    pub fn memory(&self) -> Memory {
        Memory {
            time: self.time,
            confirmed: self.confirmed && self.highest <= self.time + RESTART_MAX,
            gaps: self.gaps.iter().map(|(start, end)| *start..*end).collect(),
            start_on_trial: self.start_on_trial,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_keeps_its_form_and_what_a_later_version_adds() {
        let golden = r#"{"time":900000,"confirmed":true,"highest":900000,"gaps":[[1,5]],"start_on_trial":9,"later":7}"#;
        let stored: StoredClock = serde_json::from_str(golden).unwrap();
        let gaps = Vec::from_iter([Timestamp(1)..Timestamp(5)]);
        let memory =
            Memory { time: Timestamp(900_000), confirmed: true, gaps, start_on_trial: Some(Timestamp(9)) };
        assert_eq!(stored.memory(), memory);
        assert_eq!(serde_json::to_string(&StoredClock::after(Some(&stored), &memory)).unwrap(), golden);

        let gone_back = StoredClock::after(Some(&stored), &Memory { time: Timestamp(10), ..memory });
        assert!(!gone_back.memory().confirmed);
    }
}
