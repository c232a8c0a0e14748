use std::sync::Arc;
use std::time::Duration;

use crate::delivery::Origin;
use crate::entry::{DeadReason, EntryId, Gap};
use crate::retry::FailureKind;

/// Something that happened to a handler or one of its entries, for [`Builder::on_event`](crate::Builder::on_event).
///
/// An event holds no payload values, unless your own error's text does.
#[derive(Clone, Debug)]
pub struct Event {
    pub(super) origin: Arc<Origin>,
    pub(super) kind: EventKind,
}

impl Event {
    /// The name of the handler function.
    pub fn handler(&self) -> &str {
        self.origin.handler
    }

    /// The handler's stream, channel or pattern.
    pub fn stream(&self) -> &str {
        &self.origin.stream
    }

    /// The handler's group or cursor. A channel handler has none.
    pub fn group(&self) -> &str {
        &self.origin.group
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }
}

/// What an [`Event`] is about.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EventKind {
    /// The handler has begun to consume.
    Started,
    /// A run succeeded after `elapsed`. Its acknowledgement follows.
    #[non_exhaustive]
    Succeeded { id: EntryId, attempt: u32, elapsed: Duration },
    /// The entry's idempotency key has succeeded before, so the handler was not called.
    #[non_exhaustive]
    Duplicate { id: EntryId },
    /// A run failed.
    #[non_exhaustive]
    Failed { id: EntryId, attempt: u32, kind: FailureKind, error: String },
    /// An entry has failed `alert_after` times or more.
    #[non_exhaustive]
    Alert { id: EntryId, attempt: u32, error: String },
    /// The oldest unprocessed entry has passed `alert_age`. This comes again only after the group has caught up.
    #[non_exhaustive]
    Overdue { age: Duration },
    /// Retention has removed entries, or there is a change in who keeps it from removing more.
    #[non_exhaustive]
    Trimmed { removed: u64, held_by: Option<String> },
    /// An entry could not be decoded.
    #[non_exhaustive]
    Undecodable { id: EntryId, error: String },
    /// Redis has recorded that the entry runs again after `delay`.
    #[non_exhaustive]
    RetryScheduled { id: EntryId, delay: Duration },
    /// The entry's dead letter is written.
    #[non_exhaustive]
    DeadLettered { id: EntryId, reason: DeadReason },
    /// This many abandoned entries were taken over.
    #[non_exhaustive]
    Claimed { count: usize },
    /// Somebody deleted or trimmed a pending entry, so it can never run.
    #[non_exhaustive]
    Lost { id: EntryId },
    /// Another consumer has taken an entry that this process held, as after a long freeze.
    #[non_exhaustive]
    LeaseLost { id: EntryId },
    /// The group had vanished, and was created again. Entries may run once more.
    GroupRecreated,
    /// A `noack` handler's group has pending entries, so a reliable consumer shares it and misses what this one reads.
    #[non_exhaustive]
    GroupShared { pending: u64 },
    /// A `noack` handler had read these entries, and its stop had no time to finish them.
    #[non_exhaustive]
    Dropped { ids: Vec<EntryId> },
    /// History after a cursor's position has been trimmed.
    #[non_exhaustive]
    Gap { gap: Gap },
    /// A channel's buffer was full, so these messages were dropped. A resync follows.
    #[non_exhaustive]
    Overflowed { dropped: usize },
    /// A cursor has caught up, or a channel handler has resynced and drained its buffer.
    Synced,
    /// Redis is out of reach or refuses us. The handler keeps trying.
    #[non_exhaustive]
    OutageStarted { error: String },
    /// Everything works again, after `elapsed`.
    #[non_exhaustive]
    OutageEnded { elapsed: Duration },
    /// The handler has stopped. The `unsettled` entries stay pending, and run again after `idle`. For a cursor
    /// it is the position that could not be saved.
    #[non_exhaustive]
    Stopped { unsettled: Vec<EntryId> },
}
