//! The log line of each event. Errors are quoted, so that their text cannot forge a line.

use tracing::{debug, error, info, warn};

use super::EventKind;
use crate::delivery::Origin;

pub(super) fn write(origin: &Origin, kind: &EventKind) {
    let (handler, stream, group) = (origin.handler, &origin.stream, &origin.group);
    match kind {
        EventKind::Started => info!(handler, stream, group, "started"),
        EventKind::Failed { id, attempt, kind, error } => {
            info!(handler, stream, group, %id, attempt, ?kind, error, "a run failed");
        }
        EventKind::Alert { id, attempt, error } => {
            warn!(handler, stream, group, %id, attempt, error, "an entry keeps failing")
        }
        EventKind::Overdue { age } => warn!(handler, stream, group, ?age, "the oldest unprocessed entry is too old"),
        EventKind::Trimmed { removed: 0, held_by: Some(held_by) } => {
            info!(handler, stream, group, held_by, "retention is held back")
        }
        EventKind::Trimmed { removed, held_by } => debug!(handler, stream, group, removed, held_by, "trimmed"),
        EventKind::Undecodable { id, error } => warn!(handler, stream, group, %id, error, "an entry cannot be decoded"),
        EventKind::RetryScheduled { id, delay } => debug!(handler, stream, group, %id, ?delay, "a retry is scheduled"),
        EventKind::DeadLettered { id, reason } => {
            error!(handler, stream, group, %id, %reason, "an entry is dead-lettered")
        }
        EventKind::Claimed { count } => info!(handler, stream, group, count, "took over abandoned entries"),
        EventKind::Lost { id } => {
            error!(handler, stream, group, %id, "an entry is lost: it was deleted or trimmed while it was pending");
        }
        EventKind::LeaseLost { id } => debug!(handler, stream, group, %id, "another consumer has taken an entry"),
        EventKind::GroupRecreated => warn!(handler, stream, group, "the group had vanished, and is created again"),
        EventKind::GroupShared { pending } => {
            warn!(handler, stream, group, pending, "a reliable consumer shares this noack group; give each its own");
        }
        EventKind::Dropped { ids } => {
            let (count, first) = (ids.len(), &ids[..ids.len().min(20)]);
            warn!(handler, stream, group, count, ?first, "the stop has dropped entries; raise `shutdown_grace`");
        }
        EventKind::Gap { gap } => error!(handler, stream, group, %gap, "the cursor has met a gap"),
        EventKind::Overflowed { dropped } => warn!(handler, stream, dropped, "the buffer was full; a resync follows"),
        EventKind::Duplicate { id } => debug!(handler, stream, group, %id, "a duplicate is skipped"),
        EventKind::Synced => debug!(handler, stream, group, "synced"),
        EventKind::Stopped { unsettled } if unsettled.is_empty() => info!(handler, stream, group, "stopped"),
        EventKind::Stopped { unsettled } => {
            let (count, first) = (unsettled.len(), &unsettled[..unsettled.len().min(20)]);
            warn!(handler, stream, group, count, ?first, "stopped with unsettled entries; they run again after `idle`");
        }
        // Successes are too many to log, and outages are logged within a budget.
        EventKind::Succeeded { .. } | EventKind::OutageStarted { .. } | EventKind::OutageEnded { .. } => {}
    }
}
