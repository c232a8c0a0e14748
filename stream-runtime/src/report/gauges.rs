//! The gauges of one handler's group. Every process reports the same values.

use std::cell::Cell;
use std::time::Duration;

use metrics::{Gauge, IntoF64, describe_gauge, gauge};

use super::meters::labels;
use crate::delivery::Origin;

const GAUGES: [(&str, &str); 11] = [
    ("stream_runtime_backlog_entries", "Entries that more workers could run now"),
    ("stream_runtime_lag_entries", "Entries that nobody has read yet"),
    ("stream_runtime_pending_entries", "Entries that a consumer holds or has abandoned"),
    ("stream_runtime_waiting_entries", "Entries that wait for a retry, or are deferred"),
    ("stream_runtime_set_aside_entries", "Entries that wait for the turn or the limits of their key"),
    ("stream_runtime_dead_entries", "Entries in the dead-letter stream"),
    ("stream_runtime_staged_outputs", "Outputs that wait to be forwarded to their streams"),
    ("stream_runtime_overdue_messages", "Scheduled messages of the stream that were due more than 5 s ago"),
    ("stream_runtime_oldest_unread_age_seconds", "The age of the oldest unread entry, or 0"),
    ("stream_runtime_oldest_pending_age_seconds", "The age of the oldest pending or waiting entry, or 0"),
    ("stream_runtime_oldest_staged_age_seconds", "The age of the oldest staged output, or 0"),
];

pub(crate) struct Gauges([Gauge; GAUGES.len()]);

impl Gauges {
    pub(crate) fn new(origin: &Origin) -> Self {
        Self(GAUGES.map(|(name, help)| {
            describe_gauge!(name, help);
            gauge!(name, labels(origin))
        }))
    }

    pub(crate) fn are_recorded(&self) -> bool {
        self.0.iter().any(is_recorded)
    }

    pub(crate) fn set(&self, counts: [u64; 8], ages: [Option<Duration>; 3]) {
        let ages = ages.map(|age| age.unwrap_or_default().as_secs_f64());
        let values = counts.into_iter().map(|count| count as f64).chain(ages);
        self.0.iter().zip(values).for_each(|(gauge, value)| gauge.set(value));
    }
}

/// The facade has no way to ask for a recorder, but only a gauge that has one looks at the value it is given.
pub(crate) fn is_recorded(gauge: &Gauge) -> bool {
    struct Probe<'a>(&'a Cell<bool>);
    impl IntoF64 for Probe<'_> {
        fn into_f64(self) -> f64 {
            self.0.set(true);
            0.0
        }
    }
    let looked = Cell::new(false);
    gauge.increment(Probe(&looked));
    looked.get()
}
