//! The entries that this process holds, what it knows of each one's lease, and which task has it.
//!
//! An entry is held from its delivery until Redis has answered its settlement, and is never held twice.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::idle::safe_time;
use super::job::{Job, JobId};
use crate::store::{EntryRef, LastCopy, Lease, LeaseStatus, SCRIPT_BYTES, SCRIPT_PAGE};
use crate::{Entry, EntryId, Options};

/// A task that takes entries out of the engine, and brings them back with its next event. The number is that of the
/// worker, or of the task's partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Borrower {
    Worker(usize),
    Admission(usize),
    Slots(usize),
    Settler(usize),
    SettlerOfRefusals(usize),
}

/// What we know of one held entry, wherever its [`Job`] is.
struct Hold {
    /// For the waiting room, if it is trimmed while a task has its job.
    entry: Entry,
    /// The lease of its latest delivery.
    lease: Lease,
    /// Redis's idle time for it began no earlier than this. `None` if the lease may have ended since.
    confirmed: Option<Instant>,
    status: LeaseStatus,
    /// It was taken from another worker, which may have been only slow. Or it came from the waiting room, which no trim
    /// touches. So if Redis no longer has it, another worker has settled it.
    may_be_settled_elsewhere: bool,
    arrived: Instant,
    run_started: Option<Instant>,
    bytes: usize,
    /// A later delivery of the same entry, which came while this one was still here.
    redelivery: Option<Box<Job>>,
    /// The order key whose chain it is in.
    chain: Option<Arc<str>>,
}

impl Hold {
    #[inline]
    fn was_confirmed_within(&self, time: Duration, now: Instant) -> bool {
        self.confirmed.is_some_and(|confirmed| now.saturating_duration_since(confirmed) < time)
    }

    /// No worker can take an entry that is no longer in its stream.
    fn is_deleted(&self) -> bool {
        matches!(self.status, LeaseStatus::Trimmed | LeaseStatus::Vanished)
    }
}

/// The chain that an entry was in, and the later delivery that takes its place.
type Released = (Option<Arc<str>>, Option<Box<Job>>);

pub(super) enum Start {
    Allowed,
    /// Its lease may have run out, so it has to wait for the next renewal.
    Unconfirmed,
    /// Another worker has it, or we have it by a later delivery.
    Superseded,
}

#[derive(Default)]
pub(crate) struct Ledger {
    held: FxHashMap<JobId, Hold>,
    bytes: usize,
    /// How many entries have ever arrived.
    arrivals: u64,
    /// Those that may be in the waiting room, although their jobs do not say so.
    entered_room: FxHashSet<JobId>,
    /// NOACK entries that a stop has cut short.
    dropped: Vec<EntryId>,
    /// What each task has now, so that nothing is forgotten if it dies. The workers' lists are apart, for speed.
    with_workers: Vec<Vec<JobId>>,
    with_others: FxHashMap<Borrower, Vec<JobId>>,
    idle: Duration,
    timeout: Option<Duration>,
}

impl Ledger {
    pub(super) fn new(Options { idle, timeout, concurrency, .. }: &Options) -> Self {
        Self { with_workers: vec![Vec::new(); *concurrency], idle: *idle, timeout: *timeout, ..Self::default() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.held.len()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn holds(&self, id: JobId) -> bool {
        self.held.contains_key(&id)
    }

    pub(crate) fn holds_any_of(&self, partition: usize) -> bool {
        self.held.keys().any(|id| id.partition == partition)
    }

    /// How many entries have arrived so far, if none is held.
    pub(crate) fn arrivals_if_empty(&self) -> Option<u64> {
        self.held.is_empty().then_some(self.arrivals)
    }

    /// The entries that are held or were dropped, in order.
    pub(crate) fn unfinished(&self) -> Vec<EntryId> {
        let mut ids = Vec::from_iter(self.held.keys().map(|id| id.entry_ref.id).chain(self.dropped.iter().copied()));
        ids.sort();
        ids
    }

    pub(super) fn note_dropped(&mut self, id: JobId) {
        self.dropped.push(id.entry_ref.id);
    }

    pub(crate) fn arrival_of(&self, id: JobId) -> Option<Instant> {
        Some(self.held.get(&id)?.arrived)
    }

    #[inline]
    pub(super) fn borrowed_by(&mut self, task: Borrower) -> &mut Vec<JobId> {
        match task {
            Borrower::Worker(worker) => &mut self.with_workers[worker],
            other => self.with_others.entry(other).or_default(),
        }
    }

    /// Takes an entry that a command sent at `asked` has delivered. Returns it, unless it is held already.
    #[inline(always)]
    pub(super) fn hold(&mut self, job: Job, asked: Instant, arrived: Instant) -> Option<Job> {
        let (lease, confirmed, status, bytes) = (job.lease, Some(asked), LeaseStatus::Held, job.entry.size());
        let may_be_settled_elsewhere = job.was_abandoned() || lease.is_in_room;
        match self.held.entry(job.id) {
            Vacant(slot) => {
                slot.insert(Hold {
                    entry: job.entry.clone(),
                    lease,
                    confirmed,
                    status,
                    may_be_settled_elsewhere,
                    arrived,
                    run_started: None,
                    bytes,
                    redelivery: None,
                    chain: None,
                });
                (self.arrivals, self.bytes) = (self.arrivals + 1, self.bytes + bytes);
                return Some(job);
            }
            // This delivery is the older one: it lay in a socket while we claimed the entry again.
            Occupied(hold) if lease.deliveries < hold.get().lease.deliveries && confirmed < hold.get().confirmed => {}
            Occupied(mut hold) => {
                let hold = hold.get_mut();
                (hold.lease, hold.confirmed, hold.status) = (lease, confirmed, status);
                hold.may_be_settled_elsewhere |= may_be_settled_elsewhere;
                // Whatever Redis has said about its keys will be out of date by the time that it takes this one's place.
                hold.redelivery = Some(Box::new(Job { keys: None, ..job }));
            }
        }
        None
    }

    pub(super) fn note_chain(&mut self, job: &Job) {
        self.held.entry(job.id).and_modify(|hold| hold.chain = job.lane().cloned());
    }

    /// Starts a run only if no other worker can have taken the entry, and there is time to renew its lease.
    #[inline]
    pub(super) fn start(&mut self, id: JobId, needs_lease: bool, is_owned: bool, now: Instant) -> Start {
        match self.held.get_mut(&id).filter(|hold| hold.status != LeaseStatus::Lost && hold.redelivery.is_none()) {
            Some(hold)
                if is_owned
                    && (!needs_lease || hold.was_confirmed_within(safe_time(self.idle), now) || hold.is_deleted()) =>
            {
                hold.run_started = Some(now);
                Start::Allowed
            }
            Some(_) => Start::Unconfirmed,
            None => Start::Superseded,
        }
    }

    /// For an entry that stays held after its run. Its outputs take room until they are settled.
    pub(super) fn end_run(&mut self, id: JobId, entry: Entry, output_bytes: usize) {
        if let Some(hold) = self.held.get_mut(&id) {
            hold.entry = entry;
            (hold.run_started, hold.bytes, self.bytes) = (None, hold.bytes + output_bytes, self.bytes + output_bytes);
        }
    }

    /// Ends a delivery.
    #[inline]
    pub(super) fn release(&mut self, id: JobId) -> Option<Released> {
        let mut hold = self.held.remove(&id)?;
        if !self.entered_room.is_empty() {
            self.entered_room.remove(&id);
        }
        let (chain, redelivery) = (hold.chain.take(), hold.redelivery.take());
        if redelivery.is_some() {
            // What we have just done in Redis may have ended the later lease too.
            self.held.insert(id, Hold { confirmed: None, run_started: None, ..hold });
        } else {
            self.bytes -= hold.bytes;
        }
        Some((chain, redelivery))
    }

    /// The leases that were last confirmed `age` ago or more, in order. A run that is past its timeout is not renewed, so
    /// that another worker can take its entry.
    pub(crate) fn renewals(&self, partition: usize, age: Duration, now: Instant) -> Vec<(EntryRef, Lease)> {
        let is_overdue =
            |hold: &Hold| hold.run_started.zip(self.timeout).is_some_and(|(started, limit)| now > started + limit);
        let is_due =
            |hold: &Hold| hold.status == LeaseStatus::Held && !hold.was_confirmed_within(age, now) && !is_overdue(hold);
        let due = self.held.iter().filter(|(id, hold)| id.partition == partition && is_due(hold));
        let mut leases = Vec::from_iter(due.map(|(id, hold)| (id.entry_ref, hold.lease)));
        leases.sort_unstable_by_key(|(entry_ref, lease)| (lease.is_in_room, *entry_ref));
        leases
    }

    /// How many of these leases one script may renew, since it copies each entry to see that it is still there.
    pub(crate) fn renewal_page_size(&self, partition: usize, leases: &[(EntryRef, Lease)]) -> usize {
        let mut bytes = 0;
        let fitting = leases.iter().take(SCRIPT_PAGE).take_while(|&&(entry_ref, lease)| {
            bytes += self.held.get(&JobId { partition, entry_ref }).map_or(0, |hold| hold.bytes);
            bytes <= SCRIPT_BYTES && lease.is_in_room == leases[0].1.is_in_room
        });
        fitting.count().max(1)
    }

    /// Takes what a renewal that was sent at `asked` has found.
    pub(crate) fn handle_renewed(
        &mut self,
        partition: usize,
        found: impl IntoIterator<Item = ((EntryRef, Lease), LeaseStatus)>,
        (asked, now): (Instant, Instant),
    ) {
        for ((entry_ref, lease), status) in found {
            let Some(hold) = self.held.get_mut(&JobId { partition, entry_ref }) else { continue };
            if hold.lease != lease || hold.confirmed > Some(asked) {
                continue;
            }
            hold.status = match status {
                // Another worker has had time to take it and finish it.
                LeaseStatus::Vanished if !hold.was_confirmed_within(self.idle, now) => LeaseStatus::Lost,
                status => status,
            };
            hold.confirmed = (hold.status != LeaseStatus::Lost).then_some(asked);
        }
    }

    /// For an entry that is about to get a lease in the waiting room. Its renewals look there from now on.
    pub(crate) fn note_entering_room(&mut self, id: JobId) {
        if let Some(hold) = self.held.get_mut(&id) {
            hold.lease.is_in_room = true;
            if hold.status == LeaseStatus::Trimmed {
                hold.status = LeaseStatus::Held;
            }
            self.entered_room.insert(id);
        }
    }

    /// A page of the entries that a renewal has found trimmed, which are to enter the waiting room now.
    pub(crate) fn take_trimmed(&mut self, partition: usize) -> Vec<Job> {
        let (trimmed, mut bytes) =
            (self.held.iter().filter(|(id, it)| id.partition == partition && it.status == LeaseStatus::Trimmed), 0);
        let fitting = trimmed.take(SCRIPT_PAGE).take_while(|(_, hold)| {
            let fits = bytes < SCRIPT_BYTES;
            bytes += hold.bytes;
            fits
        });
        let jobs = Vec::from_iter(fitting.map(|(id, hold)| Job::new(*id, hold.lease, hold.entry.clone(), None)));
        jobs.iter().for_each(|job| self.note_entering_room(job.id));
        jobs
    }

    #[inline]
    pub(super) fn take_if_entered_room(&mut self, id: JobId) -> Option<Job> {
        (!self.entered_room.is_empty() && self.entered_room.remove(&id)).then_some(())?;
        self.held.get(&id).map(|hold| Job::new(id, hold.lease, hold.entry.clone(), None))
    }

    pub(crate) fn last_copy(&self, id: JobId, now: Instant) -> LastCopy {
        let known = |hold: &Hold| LastCopy {
            is_surely_ours: hold.is_deleted() || hold.was_confirmed_within(self.idle, now),
            // An earlier holder has not settled an entry that was deleted while still pending.
            may_be_settled_elsewhere: hold.may_be_settled_elsewhere && hold.status != LeaseStatus::Trimmed,
            may_be_undone: false,
        };
        self.held.get(&id).map(known).unwrap_or_default()
    }
}
