use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::GateState;
use crate::delivery::Origin;
use crate::{DeadReason, EntryId, FailureKind, Gap};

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
pub enum EventKind {
    /// The handler has begun to consume.
    Started,
    /// A run succeeded. Its acknowledgement follows.
    #[non_exhaustive]
    Succeeded {
        /// The entry.
        id: EntryId,
        /// The attempt, from 1.
        attempt: u32,
        /// How long the run took.
        elapsed: Duration,
    },
    /// The entry's idempotency key has succeeded before, so the handler was not called.
    #[non_exhaustive]
    Duplicate {
        /// The entry.
        id: EntryId,
    },
    /// `debounce` has acknowledged entries without a run, since their keys have newer ones.
    #[non_exhaustive]
    Superseded {
        /// How many.
        count: u64,
    },
    /// Redis has recorded that steps have finished.
    #[non_exhaustive]
    StepsFinished {
        /// How many.
        count: u64,
    },
    /// A step of the entry waits: for its time, for a signal, or for its children.
    #[non_exhaustive]
    Suspended {
        /// The entry.
        id: EntryId,
        /// The step's name.
        step: String,
        /// The longest that it waits.
        delay: Duration,
    },
    /// The entry is a child of one that was cancelled, and is acknowledged without a run.
    #[non_exhaustive]
    Skipped {
        /// The entry.
        id: EntryId,
    },
    /// A run failed.
    #[non_exhaustive]
    Failed {
        /// The entry.
        id: EntryId,
        /// The attempt, from 1.
        attempt: u32,
        /// How it failed.
        kind: FailureKind,
        /// The error with its causes.
        error: String,
    },
    /// A batch failed. Its entries run again one by one, and only those that fail alone use an attempt.
    #[non_exhaustive]
    BatchFailed {
        /// How many entries it had.
        entries: usize,
        /// How it failed.
        kind: FailureKind,
        /// The error with its causes.
        error: String,
    },
    /// An entry has failed `alert_after` times or more, or its failure has opened the group's breaker.
    ///
    /// Only the process that opens the breaker has that alert, and its error begins with `the breaker has opened`.
    #[non_exhaustive]
    Alert {
        /// The entry.
        id: EntryId,
        /// The attempt, from 1.
        attempt: u32,
        /// The error with its causes.
        error: String,
    },
    /// This process has begun or ceased to hold the handler's runs back, or does so for another reason.
    #[non_exhaustive]
    GateChanged {
        /// The state from now on.
        state: GateState,
    },
    /// The oldest unprocessed entry has passed `alert_age`. This comes again only after the group has caught up.
    #[non_exhaustive]
    Overdue {
        /// That entry's age.
        age: Duration,
    },
    /// Retention has removed entries, or there is a change in who keeps it from removing more.
    #[non_exhaustive]
    RetentionApplied {
        /// How many entries were removed.
        removed: u64,
        /// The group or cursor that still needs the oldest entry.
        held_by: Option<String>,
    },
    /// An entry could not be decoded.
    #[non_exhaustive]
    Undecodable {
        /// The entry.
        id: EntryId,
        /// The field at fault, without its value.
        error: String,
    },
    /// Redis has recorded that the entry will run again.
    #[non_exhaustive]
    RetryScheduled {
        /// The entry.
        id: EntryId,
        /// The time until then.
        delay: Duration,
    },
    /// The handler has deferred the entry, and Redis has recorded that. It is no failure.
    #[non_exhaustive]
    Deferred {
        /// The entry.
        id: EntryId,
        /// The time until it runs again.
        delay: Duration,
    },
    /// The entry's dead letter is written.
    #[non_exhaustive]
    DeadLettered {
        /// The entry.
        id: EntryId,
        /// Why it died.
        reason: DeadReason,
    },
    /// A run succeeded too late, so its outputs were not added: another run has settled the entry, or will.
    #[non_exhaustive]
    OutputsDropped {
        /// The entry, or one of the batch.
        id: EntryId,
        /// How many outputs.
        count: usize,
        /// Whether the entry is no longer in its stream. If it was deleted before anybody settled it, they are lost.
        is_entry_gone: bool,
    },
    /// A stream refuses the outputs that are staged for it, or is out of reach. They are tried again until it takes them.
    ///
    /// Only the process that first meets an error has this event.
    #[non_exhaustive]
    OutputsStuck {
        /// The stream or partition that they are for.
        stream: String,
        /// The cause.
        error: String,
    },
    /// A stop has left staged outputs in Redis, for another or a later worker of the group to forward.
    #[non_exhaustive]
    OutputsLeft {
        /// How many.
        count: u64,
    },
    /// This process has added scheduled messages to the handler's stream.
    #[non_exhaustive]
    ScheduledAdded {
        /// How many.
        count: u64,
    },
    /// This process has added a tick of the handler's cron.
    #[non_exhaustive]
    Ticked {
        /// The time that it is for.
        time: SystemTime,
        /// How many earlier times had no tick.
        missed: u64,
    },
    /// Abandoned entries were taken over.
    #[non_exhaustive]
    Claimed {
        /// How many.
        count: usize,
    },
    /// Somebody trimmed the stream before the group had read these entries, so they never run. Redis 6.2 cannot tell.
    #[non_exhaustive]
    Trimmed {
        /// How many.
        entries: u64,
    },
    /// An entry was trimmed before it had a copy, and its worker died, so it can never run.
    #[non_exhaustive]
    Lost {
        /// The entry.
        id: EntryId,
    },
    /// Another consumer has taken an entry that this process held, as after a long freeze.
    #[non_exhaustive]
    LeaseLost {
        /// The entry.
        id: EntryId,
    },
    /// The group had vanished, and was created again. Entries may run once more.
    GroupRecreated,
    /// A `noack` handler's group has pending entries, so a reliable consumer shares it and misses what this one reads.
    #[non_exhaustive]
    GroupShared {
        /// How many entries are pending.
        pending: u64,
    },
    /// A `noack` handler had read these entries, and its stop had no time to finish them.
    #[non_exhaustive]
    Dropped {
        /// The entries.
        ids: Vec<EntryId>,
    },
    /// History after a cursor's position has been trimmed.
    #[non_exhaustive]
    Gap {
        /// What is missing.
        gap: Gap,
    },
    /// A channel's buffer was full, so these messages were dropped. A resync follows.
    #[non_exhaustive]
    Overflowed {
        /// How many messages.
        dropped: usize,
    },
    /// A cursor has caught up, or a channel handler has resynced and drained its buffer.
    Synced,
    /// Redis is out of reach or refuses us. The handler keeps trying.
    #[non_exhaustive]
    OutageStarted {
        /// The first error.
        error: String,
    },
    /// Everything works again.
    #[non_exhaustive]
    OutageEnded {
        /// How long the outage lasted.
        elapsed: Duration,
    },
    /// The handler has stopped. The `unsettled` entries stay pending, and run again after `idle`. For a cursor
    /// it is the position that could not be saved.
    #[non_exhaustive]
    Stopped {
        /// The entries whose outcome Redis has not confirmed.
        unsettled: Vec<EntryId>,
    },
}
