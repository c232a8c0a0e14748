//! Keeps a flood of one kind of event from flooding the log. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::Level;

/// After this long, a summary counts the lines that were left out, and the budget starts again.
pub(crate) const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
const LINES_OF_A_KIND: u64 = 20;

/// How many events of each kind one handler has had since the last summary.
#[derive(Default)]
pub(super) struct LogBudget(BTreeMap<(&'static str, Level), u64>);

impl LogBudget {
    /// Counts the line, and returns whether it may be written.
    pub(super) fn allows(&mut self, line: &'static str, level: Level) -> bool {
        let count = self.0.entry((line, level)).or_default();
        *count += 1;
        *count <= LINES_OF_A_KIND
    }

    /// Each line that went over its budget, with its level and how often it was left out.
    pub(super) fn left_out(self) -> impl Iterator<Item = (&'static str, Level, u64)> {
        let over = self.0.into_iter().filter(|(_, count)| *count > LINES_OF_A_KIND);
        over.map(|((line, level), count)| (line, level, count - LINES_OF_A_KIND))
    }
}
