//! Room for more entries, and their arrival.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::time::{Duration, Instant};

use super::admission::MAX_FOLLOWERS;
use super::{Hold, Move, State, Wakeup};
use crate::consume::job::{Job, JobId};
use crate::store::group::{LeaseStatus, Owner};

/// Reading stops while this many entries wait to be settled, as when the dead-letter stream cannot be written.
const MAX_UNSETTLED: usize = 16_384;
/// Enough to keep a fast handler busy, and little enough to stay in the processor's cache.
const MAX_AHEAD_BYTES: usize = 4 << 20;

/// A duty that brings entries in: the reader or the recovery of one partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taker {
    pub(crate) partition: usize,
    pub(crate) owner: Owner,
}

impl Taker {
    fn index(self) -> usize {
        self.partition * 2 + self.owner as usize
    }
}

/// Room that is reserved for one read or claim, until [`State::handle_room_returned`].
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    /// Whether it is for entries that `fair_by` will set aside, or that an open breaker passes over.
    pub(crate) reads_on: bool,
}

impl State {
    /// The free room in entries, or 0 if there is too little to be worth a round trip.
    #[inline]
    fn free_room(&self, now: Instant) -> usize {
        let (options, entry_size) = (&self.options, self.pace.entry_size());
        let max_entries = options.read_ahead.unwrap_or(usize::MAX);
        let most_by_bytes = self.pace.for_distance(MAX_AHEAD_BYTES) / entry_size;
        let ahead = self.pace.ahead(now).max(self.blocked * 2).min(most_by_bytes).min(max_entries);
        // An entry whose turn has come waits behind the queue, so a moment of quick runs must not make that long.
        let lately = || options.concurrency + self.pace.for_distance(self.queue_check.started_lately() / 8);
        let ahead = if self.is_reading_on { ahead.min(lately()) } else { ahead };
        let capacity = (options.concurrency * options.batch.unwrap_or(1) + ahead).min(max_entries);
        let before_run = self.unadmitted + self.followers.saturating_sub(MAX_FOLLOWERS) + self.queue.len();
        let mut free = capacity.saturating_sub(before_run + self.running + self.reserved);
        let mut worth_asking = ahead / 4;
        if self.gate.holds_runs_back() {
            let most = self.most_at_gate();
            (free, worth_asking) =
                (free.min(most.saturating_sub(before_run + self.reserved)), worth_asking.min(most / 4));
        }
        if free < worth_asking || self.held.len() >= capacity + MAX_UNSETTLED {
            return 0;
        }
        let fitting = (options.read_ahead_bytes.saturating_sub(self.bytes) / entry_size).saturating_sub(self.reserved);
        // An entry that is larger than the limit is read when nothing else is held.
        let fitting = fitting.max(usize::from(self.held.is_empty() && self.reserved == 0));
        free.min(fitting).min(self.room_within_read_ahead())
    }

    #[inline]
    pub(super) fn room_within_read_ahead(&self) -> usize {
        let taken = self.held.len() + self.reserved + self.reserved_for_passing;
        self.options.read_ahead.unwrap_or(usize::MAX).saturating_sub(taken)
    }

    #[inline]
    pub(super) fn offer_room(&mut self, now: Instant) {
        let may_read_on = (self.is_reading_on || self.gate.breaker.stride() > 0) && self.room_for_passing() > 0;
        if may_read_on || (self.fairness.anyone_in_line() && self.free_room(now) > 0) {
            self.wakeups.push(Wakeup::Room);
        }
    }

    /// Reserves room for up to `most` entries, if this taker is next. It waits in line until
    /// [`Self::handle_left_line`].
    pub(crate) fn poll_room(&mut self, taker: Taker, most: usize, now: Instant) -> Option<Grant> {
        let is_catching_up = taker.owner == Owner::Reader && self.catch_up.holds_reader();
        let is_open = self.gate.allows_intake(taker.partition);
        let reads_on = taker.owner == Owner::Reader
            && match self.gate.breaker.is_open() {
                true => self.gate.breaker.stride() > 0,
                false => self.partitions[taker.partition].turns.is_reading_on,
            };
        let is_allowed = is_open && !is_catching_up && !reads_on;
        let free = if is_allowed && self.fairness.is_next(taker.index()) { self.free_room(now) } else { 0 };
        // A taker that is held back leaves the line, and the one behind it may be next now.
        if self.fairness.set_in_line(taker.index(), is_allowed) && !is_allowed {
            self.offer_room(now);
        }
        if is_open && reads_on {
            return self.poll_room_to_read_on(taker.partition, most);
        }
        let entries = Some(free.min(most)).filter(|entries| *entries > 0)?;
        self.fairness.take(taker.index(), entries);
        self.reserved += entries;
        Some(Grant { entries, bytes: self.options.read_ahead_bytes.saturating_sub(self.bytes).max(1), reads_on: false })
    }

    pub(crate) fn handle_left_line(&mut self, taker: Taker, now: Instant) {
        self.fairness.set_in_line(taker.index(), false);
        self.offer_room(now);
    }

    pub(crate) fn handle_room_returned(&mut self, grant: Grant, now: Instant) {
        *if grant.reads_on { &mut self.reserved_for_passing } else { &mut self.reserved } -= grant.entries;
        self.offer_room(now);
    }

    /// Whether an entry of this size fits, or would be alone.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.bytes.saturating_add(bytes) <= self.options.read_ahead_bytes || self.held.is_empty()
    }

    pub(crate) fn is_held(&self, id: JobId) -> bool {
        self.held.contains_key(&id)
    }

    pub(crate) fn handle_round_trip(&mut self, time: Duration) {
        self.pace.measured_round_trip(time);
    }

    /// Takes the entries that a command sent at `asked` has delivered.
    pub(crate) fn handle_delivery(&mut self, jobs: impl IntoIterator<Item = Job>, asked: Instant, now: Instant) {
        let (arrivals, mut bytes, has_worker) = (self.arrivals, 0, self.is_queue_being_run(now));
        for job in jobs {
            if let Some(job) = self.hold(job, asked, now) {
                bytes += job.entry.size();
                self.route(Move::Queue(job));
            }
        }
        self.pace.arrived((self.arrivals - arrivals) as usize, bytes);
        self.wakeups.extend((!has_worker && !self.queue.is_empty()).then_some(Wakeup::Worker));
    }

    /// Returns the entry, unless it is held already.
    #[inline(always)]
    pub(super) fn hold(&mut self, job: Job, asked: Instant, arrived: Instant) -> Option<Job> {
        let (lease, confirmed, status, bytes) = (job.lease, Some(asked), LeaseStatus::Held, job.entry.size());
        match self.held.entry(job.id) {
            Vacant(slot) => {
                slot.insert(Hold {
                    lease,
                    confirmed,
                    status,
                    had_earlier_holder: job.was_abandoned(),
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
                hold.had_earlier_holder |= job.was_abandoned();
                // Whatever Redis has said about its keys will be out of date by the time that it takes this one's place.
                hold.redelivery = Some(Box::new(Job { keys: None, ..job }));
            }
        }
        None
    }
}
