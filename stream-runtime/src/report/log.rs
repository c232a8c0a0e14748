//! The log line of each event. Errors are quoted, so that their text cannot forge a line.

use tracing::{Level, debug, error, info, warn};

use super::{EventKind, GateState};
use crate::delivery::Origin;

pub(super) fn write_summary(origin: &Origin, line: &str, level: Level, left_out: u64) {
    let (handler, stream, group) = (origin.handler, &origin.stream, &origin.group);
    match level {
        Level::ERROR => error!(handler, stream, group, left_out, "more lines like this were left out: {line}"),
        Level::WARN => warn!(handler, stream, group, left_out, "more lines like this were left out: {line}"),
        _ => info!(handler, stream, group, left_out, "more lines like this were left out: {line}"),
    }
}

/// `allows` is asked about each line that may come as often as entries do.
pub(super) fn write(origin: &Origin, kind: &EventKind, allows: impl Fn(&'static str, Level) -> bool) {
    let (handler, stream, group) = (origin.handler, &origin.stream, &origin.group);
    macro_rules! log {
        ($level:ident, $($rest:tt)+) => { $level!(handler, stream, group, $($rest)+) };
    }
    macro_rules! repeating {
        ($level:ident, $line:literal, $($fields:tt)+) => {
            if allows($line, Level::$level) { tracing::event!(Level::$level, handler, stream, group, $($fields)+, $line) }
        };
    }
    match kind {
        EventKind::Started => log!(info, "started"),
        EventKind::Failed { id, attempt, kind, error } => repeating!(INFO, "a run failed", %id, attempt, ?kind, error),
        EventKind::BatchFailed { entries, kind, error } => {
            repeating!(WARN, "a batch failed, so its entries run one by one", entries, ?kind, error)
        }

        // A busy group is at its rate or its limit again and again, and that is no news.
        EventKind::GateChanged { state: state @ (GateState::Open | GateState::AtRate | GateState::AtLimit) } => {
            log!(debug, %state, "the gate before each run has changed")
        }
        EventKind::GateChanged { state } => repeating!(INFO, "the gate before each run has changed", %state),
        EventKind::Alert { id, attempt, error } => repeating!(WARN, "an entry keeps failing", %id, attempt, error),
        EventKind::Overdue { age } => log!(warn, ?age, "the oldest unprocessed entry is too old"),
        EventKind::RetentionApplied { removed: 0, held_by: Some(held_by) } => {
            log!(info, held_by, "retention is held back")
        }
        EventKind::RetentionApplied { removed, held_by } => log!(debug, removed, held_by, "trimmed"),
        EventKind::Undecodable { id, error } => repeating!(WARN, "an entry cannot be decoded", %id, error),
        EventKind::RetryScheduled { id, delay } => log!(debug, %id, ?delay, "a retry is scheduled"),
        EventKind::Superseded { count } => log!(debug, count, "entries are superseded by newer ones"),
        EventKind::StepsFinished { count } => log!(debug, count, "steps are recorded"),
        EventKind::Suspended { id, step, delay } => log!(debug, %id, step, ?delay, "a step waits"),
        EventKind::Skipped { id } => repeating!(INFO, "a child is left out, since its parent was cancelled", %id),
        EventKind::Deferred { id, delay } => log!(debug, %id, ?delay, "an entry is deferred"),
        EventKind::DeadLettered { id, reason } => repeating!(ERROR, "an entry is dead-lettered", %id, %reason),
        EventKind::OutputsDropped { id, count, is_entry_gone: false } => {
            repeating!(INFO, "a run's outputs are dropped, since another run has its entry", %id, count)
        }
        EventKind::OutputsDropped { id, count, is_entry_gone: true } => {
            repeating!(WARN, "a run's outputs are dropped, and are lost unless its entry was settled before it was trimmed", %id, count)
        }
        EventKind::OutputsStuck { stream: to, error } => {
            repeating!(WARN, "staged outputs cannot be forwarded; trying again", to, error)
        }
        EventKind::OutputsLeft { count } => log!(info, count, "staged outputs are left for another worker to forward"),
        EventKind::ScheduledAdded { count } => log!(debug, count, "scheduled messages are added"),
        EventKind::Ticked { missed: 0, .. } => log!(debug, "a tick is added"),
        EventKind::Ticked { missed, .. } => log!(info, missed, "a tick is added after missed ones"),
        EventKind::Claimed { count } => repeating!(INFO, "took over abandoned entries", count),
        EventKind::Lost { id } => {
            repeating!(ERROR, "an entry is lost: it was deleted or trimmed while it was pending", %id)
        }
        EventKind::Trimmed { entries } => {
            repeating!(ERROR, "entries are lost: they were trimmed before the group had read them", entries)
        }
        EventKind::LeaseLost { id } => log!(debug, %id, "another consumer has taken an entry"),
        EventKind::GroupRecreated => log!(warn, "the group had vanished, and is created again"),
        EventKind::GroupShared { pending } => {
            log!(warn, pending, "a reliable consumer shares this noack group; give each its own")
        }
        EventKind::Dropped { ids } => {
            let (count, first) = (ids.len(), &ids[..ids.len().min(20)]);
            log!(warn, count, ?first, "the stop has dropped entries; raise `shutdown_grace`");
        }
        EventKind::Gap { gap } => repeating!(ERROR, "the cursor has met a gap", %gap),
        EventKind::Overflowed { dropped } => repeating!(WARN, "the buffer was full; a resync follows", dropped),
        EventKind::Duplicate { id } => log!(debug, %id, "a duplicate is skipped"),
        EventKind::Synced => log!(debug, "synced"),
        EventKind::Stopped { unsettled } if unsettled.is_empty() => log!(info, "stopped"),
        EventKind::Stopped { unsettled } => {
            let (count, first) = (unsettled.len(), &unsettled[..unsettled.len().min(20)]);
            log!(warn, count, ?first, "stopped with unsettled entries; they run again after `idle`");
        }
        // Successes are too many to log, and outages are logged within a budget.
        EventKind::Succeeded { .. } | EventKind::OutageStarted { .. } | EventKind::OutageEnded { .. } => {}
    }
}
