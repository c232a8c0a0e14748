//! Room for more entries: how much there is, who gets it next, and what is promised to reads in flight.

use std::time::Instant;

use super::fairness::Fairness;
use super::pace::Pace;
use crate::options::Options;
use crate::store::ConsumerRole;

/// Reading stops while this many entries wait to be settled, as when the dead-letter stream cannot be written.
const MAX_UNSETTLED: usize = 16_384;
/// It also stops while this many wait for a settler that is only slower than the handler.
const MAX_BEFORE_SETTLER: usize = 2048;
/// Enough to keep a fast handler busy, and little enough to stay in the processor's cache.
const MAX_AHEAD_BYTES: usize = 4 << 20;
/// The most entries that are on their way to being set aside.
const MAX_PASSING: usize = 2048;

/// A task that brings entries in: the reader or the recovery of one partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taker {
    pub(crate) partition: usize,
    pub(crate) role: ConsumerRole,
}

impl Taker {
    fn index(self) -> usize {
        self.partition * 2 + self.role as usize
    }
}

/// Room that is reserved for one read or claim, until it is returned.
#[derive(Clone, Copy)]
pub(crate) struct Grant {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    /// Whether it is for entries that `fair_by` will set aside, or that an open breaker passes over.
    pub(crate) is_for_passing: bool,
}

/// What the rest of the engine has at one moment.
pub(super) struct Load {
    pub(super) held: usize,
    pub(super) bytes: usize,
    /// The entries that take room before their run.
    pub(super) before_run: usize,
    pub(super) running: usize,
    /// Verdicts that no script has been sent for yet.
    pub(super) before_settler: usize,
    /// How many entries of the latest page needed no run, so that more may be read at once.
    pub(super) blocked: usize,
    /// While `fair_by` sets entries aside: how many have started lately.
    pub(super) started_in_turns: Option<usize>,
    /// While the gate holds runs back: how many entries may wait for one.
    pub(super) most_at_gate: Option<usize>,
}

pub(super) struct Intake {
    fairness: Fairness,
    /// Room that is promised to reads and claims in flight.
    reserved: usize,
    /// The same for reads whose entries will only pass through.
    reserved_for_passing: usize,
    concurrency: usize,
    batch: usize,
    max_entries: usize,
    max_bytes: usize,
}

impl Intake {
    pub(super) fn new(options: &Options, partitions: usize) -> Self {
        Self {
            fairness: Fairness::new([1.0 - options.sweep_share, options.sweep_share].repeat(partitions)),
            reserved: 0,
            reserved_for_passing: 0,
            concurrency: options.concurrency,
            batch: options.batch.unwrap_or(1),
            max_entries: options.read_ahead.unwrap_or(usize::MAX),
            max_bytes: options.read_ahead_bytes,
        }
    }

    #[inline]
    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    pub(super) fn reserved_for_passing(&self) -> usize {
        self.reserved_for_passing
    }

    #[inline]
    pub(super) fn is_anyone_in_line(&self) -> bool {
        self.fairness.anyone_in_line()
    }

    pub(super) fn is_next(&self, taker: Taker) -> bool {
        self.fairness.is_next(taker.index())
    }

    /// Returns whether it was in line before.
    pub(super) fn set_in_line(&mut self, taker: Taker, is_in_line: bool) -> bool {
        self.fairness.set_in_line(taker.index(), is_in_line)
    }

    /// The free room in entries, or 0 if there is too little to be worth a round trip.
    #[inline]
    pub(super) fn free_room(&self, load: &Load, pace: &Pace, now: Instant) -> usize {
        let most_by_bytes = pace.for_distance(MAX_AHEAD_BYTES) / pace.entry_size();
        // An entry whose turn has come waits behind the queue, so a moment of quick runs must not make that long.
        let most_in_turns =
            load.started_in_turns.map_or(usize::MAX, |started| self.concurrency + pace.for_distance(started / 8));
        let ahead = pace.ahead(now).max(load.blocked * 2).min(most_by_bytes).min(self.max_entries).min(most_in_turns);
        let (capacity, most_at_gate) =
            ((self.concurrency * self.batch + ahead).min(self.max_entries), load.most_at_gate.unwrap_or(usize::MAX));
        let free =
            capacity.saturating_sub(load.running).min(most_at_gate).saturating_sub(load.before_run + self.reserved);
        let is_settling_slow = load.before_settler >= pace.for_distance(MAX_BEFORE_SETTLER);
        if free < ahead.min(most_at_gate) / 4 || load.held >= capacity + MAX_UNSETTLED || is_settling_slow {
            return 0;
        }
        let fitting = (self.max_bytes.saturating_sub(load.bytes) / pace.entry_size()).saturating_sub(self.reserved);
        // An entry that is larger than the limit is read when nothing else is held.
        let fitting = fitting.max(usize::from(load.held == 0 && self.reserved == 0));
        free.min(fitting).min(self.room_within_read_ahead(load.held))
    }

    /// The same for entries that only pass through this process. Of those that are `held`, so many are `passing` now.
    pub(super) fn room_for_passing(&self, held: usize, passing: usize, pace: &Pace) -> usize {
        let by_bytes = pace.for_distance(MAX_AHEAD_BYTES).min(self.max_bytes / 2) / pace.entry_size();
        let most = pace.for_distance(MAX_PASSING).min(by_bytes).min(self.max_entries / 2).max(1);
        let free = most.saturating_sub(passing + self.reserved_for_passing).min(self.room_within_read_ahead(held));
        if free < most / 4 { 0 } else { free }
    }

    #[inline]
    fn room_within_read_ahead(&self, held: usize) -> usize {
        self.max_entries.saturating_sub(held + self.reserved + self.reserved_for_passing)
    }

    pub(super) fn reserve(&mut self, taker: Taker, grant: Grant) -> Grant {
        if grant.is_for_passing {
            self.reserved_for_passing += grant.entries;
        } else {
            self.fairness.take(taker.index(), grant.entries);
            self.reserved += grant.entries;
        }
        grant
    }

    pub(super) fn give_back(&mut self, grant: Grant) {
        *if grant.is_for_passing { &mut self.reserved_for_passing } else { &mut self.reserved } -= grant.entries;
    }
}
