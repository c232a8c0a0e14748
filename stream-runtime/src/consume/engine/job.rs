//! An entry on its way through one process.

use std::sync::Arc;

use crate::delivery::Origin;
use crate::entry::{DeadLetter, DeadReason, Entry};
use crate::handler::Attempt;
use crate::handler::callable::DecodedAhead;
use crate::retry::verdict::{self, FailureRecord};
use crate::store::{Claimed, Completion, EntryRef, KeyNews, Lease, Slot, WaitingEntry};

/// Identifies an entry among all that one handler reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobId {
    pub(crate) partition: usize,
    pub(crate) entry_ref: EntryRef,
}

/// An entry's keys, for a handler with `dedupe` or a key.
#[derive(Default)]
pub(crate) struct JobKeys {
    /// Set while the entry is the one that may run for this key.
    pub(crate) idempotency: Option<String>,
    /// The key of `key`, `order_by` or `fair_by`.
    pub(crate) key: Option<Arc<str>>,
    /// Whether it has a place in that key's order.
    pub(crate) is_ordered: bool,
    pub(crate) slot: Option<Slot>,
    /// What its settlement has to tell Redis first.
    pub(crate) news: Option<KeyNews>,
    /// Its parent was cancelled, so it is acknowledged without a run.
    pub(crate) is_skipped: bool,
    /// Redis has records of its steps. A failover that undoes a read makes that possible at a first delivery too.
    pub(crate) has_steps: bool,
    pub(crate) decoded: DecodedAhead,
}

pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) lease: Lease,
    /// As the handler sees it: a replayed entry has its original id and fields.
    pub(crate) entry: Entry,
    pub(crate) record: Option<Box<FailureRecord>>,
    /// `None` until they have been read.
    pub(crate) keys: Option<Box<JobKeys>>,
    /// Its batch has failed, so it joins no batch again.
    pub(crate) runs_alone: bool,
    /// It is the one suspect that this process may run now.
    pub(crate) runs_as_suspect: bool,
}

impl Job {
    #[inline]
    pub(crate) fn new(id: JobId, lease: Lease, entry: Entry, record: Option<FailureRecord>) -> Self {
        let replayed = if id.entry_ref.replay { DeadLetter::parse(&entry) } else { None };
        let entry = replayed.map_or(entry, |letter| letter.entry);
        Self { id, lease, entry, record: record.map(Box::new), keys: None, runs_alone: false, runs_as_suspect: false }
    }

    /// It gets its own count of deliveries in place of that of `lease`.
    pub(crate) fn claimed(
        partition: usize,
        lease: Lease,
        Claimed { entry_ref, deliveries, record, entry }: Claimed,
    ) -> Self {
        Self::new(JobId { partition, entry_ref }, Lease { deliveries, ..lease }, entry, record)
    }

    #[inline]
    pub(crate) fn attempt_number(&self) -> u32 {
        self.record.as_ref().map_or(0, |record| record.failures).saturating_add(1)
    }

    #[inline]
    pub(crate) fn attempt<'a>(&'a self, origin: &'a Arc<Origin>) -> Attempt<'a> {
        let decoded = self.keys.as_ref().map(|keys| &keys.decoded);
        Attempt {
            origin,
            entry: &self.entry,
            number: self.attempt_number(),
            deliveries: self.lease.deliveries,
            decoded,
        }
    }

    pub(crate) fn idempotency_key(&self) -> Option<&str> {
        self.keys.as_ref()?.idempotency.as_deref()
    }

    pub(crate) fn lane(&self) -> Option<&Arc<str>> {
        self.keys.as_ref().filter(|keys| keys.is_ordered)?.key.as_ref()
    }

    pub(crate) fn key(&self) -> Option<&Arc<str>> {
        self.keys.as_ref()?.key.as_ref()
    }

    #[inline]
    pub(crate) fn slot(&self) -> Option<Slot> {
        self.keys.as_ref()?.slot
    }

    #[inline]
    pub(crate) fn completion(&self) -> Completion<'_> {
        Completion { entry_ref: self.id.entry_ref, idempotency_key: self.idempotency_key() }
    }

    /// Whether its success has nothing to write or remove in Redis, beyond the acknowledgement.
    #[inline]
    pub(crate) fn has_no_records(&self) -> bool {
        !self.lease.is_in_room
            && self.record.is_none()
            && self.idempotency_key().is_none()
            && self.slot().is_none()
            && !self.entry.has_parent()
    }

    /// For the waiting room, where it stays ours unless it is given a wait.
    pub(crate) fn to_room<'a>(&'a self, record: Option<&'a FailureRecord>) -> WaitingEntry<'a> {
        WaitingEntry { record, ..WaitingEntry::held(self.id.entry_ref, self.lease, Some(&self.entry)) }
    }

    /// Whether a process died while it ran this entry as its one suspect.
    #[inline]
    pub(crate) fn has_crashed(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.marked)
    }

    /// Whether a delivery before this one has not ended in a failure, so its worker may still be at it.
    pub(crate) fn was_abandoned(&self) -> bool {
        self.lease.deliveries > self.attempt_number().into()
    }

    /// Whether it may kill the process. A user's code sees a suspect only after Redis has stored its mark.
    #[inline]
    pub(crate) fn is_suspect(&self) -> bool {
        let has_ever_crashed = self.record.as_ref().is_some_and(|record| record.marked || record.crashes > 0);
        has_ever_crashed || verdict::is_suspect(self.lease.deliveries, self.attempt_number())
    }

    /// The record to store before a user's code sees this suspect. Its own record stays as it was, so that any
    /// settlement removes the mark.
    pub(crate) fn marked_record(&mut self) -> FailureRecord {
        self.record.get_or_insert_default().with_mark()
    }

    #[inline]
    pub(crate) fn may_join_a_batch(&self) -> bool {
        let is_only_deferred = |record: &FailureRecord| record.deferred && !record.has_failed();
        !self.runs_alone && !self.runs_as_suspect && self.record.as_deref().is_none_or(is_only_deferred)
    }

    pub(crate) fn last_error(&self) -> Option<&str> {
        self.record.as_ref().map(|record| record.error.as_str()).filter(|error| !error.is_empty())
    }

    pub(crate) fn dead_letter(&self, origin: &Origin, reason: DeadReason, key: &str) -> DeadLetter {
        DeadLetter {
            entry: self.entry.clone(),
            stream: origin.source.clone(),
            group: origin.group.clone(),
            handler: origin.handler.to_owned(),
            key: key.to_owned(),
            reason: Some(reason),
            error: self.last_error().unwrap_or_default().to_owned(),
            deliveries: self.lease.deliveries,
        }
    }
}
