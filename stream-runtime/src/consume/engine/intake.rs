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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const EMPTY: Load = Load {
        held: 0,
        bytes: 0,
        before_run: 0,
        running: 0,
        before_settler: 0,
        blocked: 0,
        started_in_turns: None,
        most_at_gate: None,
    };
    const READER: Taker = Taker { partition: 0, role: ConsumerRole::Reader };

    /// With eight entries in its runs, 100 to read ahead, and this much room reserved for runs and for passing.
    fn intake(options: Options, size: usize, reserved: [usize; 2], now: Instant) -> (Intake, Pace) {
        let (mut intake, mut pace) = (Intake::new(&options.concurrency(4).batch(2), 1), Pace::new(4, true, now));
        pace.ran(100, Duration::ZERO, now);
        pace.arrived(1, size);
        for (entries, is_for_passing) in reserved.into_iter().zip([false, true]) {
            intake.reserve(READER, Grant { entries: entries + 9, bytes: 0, is_for_passing });
            intake.give_back(Grant { entries: 9, bytes: 0, is_for_passing });
        }
        assert_eq!([intake.reserved(), intake.reserved_for_passing()], reserved);
        (intake, pace)
    }

    #[test]
    fn there_is_room_for_the_runs_and_the_read_ahead_unless_too_little_is_free_or_settling_is_behind() {
        let (plain, small) = (Options::new, || Options::new().read_ahead_bytes(1000));
        let cases = [
            (plain(), 10, [0, 0], EMPTY, 108),
            (plain(), 10, [7, 50], Load { running: 3, before_run: 5, ..EMPTY }, 93),
            (plain(), 10, [0, 0], Load { before_run: 83, ..EMPTY }, 25),
            (plain(), 10, [0, 0], Load { before_run: 84, ..EMPTY }, 0),
            (plain(), 10, [0, 0], Load { blocked: 150, ..EMPTY }, 308),
            (plain(), 10, [0, 0], Load { started_in_turns: Some(80), ..EMPTY }, 22),
            (plain(), 10, [0, 0], Load { most_at_gate: Some(12), before_run: 9, ..EMPTY }, 3),
            (plain(), 10, [0, 0], Load { most_at_gate: Some(12), before_run: 10, ..EMPTY }, 0),
            (
                plain(),
                10,
                [0, 0],
                Load { before_settler: MAX_BEFORE_SETTLER - 1, held: MAX_UNSETTLED + 107, ..EMPTY },
                108,
            ),
            (plain(), 10, [0, 0], Load { before_settler: MAX_BEFORE_SETTLER, ..EMPTY }, 0),
            (plain(), 10, [0, 0], Load { held: MAX_UNSETTLED + 108, ..EMPTY }, 0),
            (plain(), 1 << 20, [0, 0], EMPTY, 12),
            (small(), 10, [7, 0], Load { bytes: 400, ..EMPTY }, 53),
            (small(), 2000, [0, 0], EMPTY, 1),
            (small(), 2000, [1, 0], EMPTY, 0),
            (small(), 2000, [0, 0], Load { held: 1, ..EMPTY }, 0),
            (plain().read_ahead(50), 10, [7, 3], Load { held: 10, ..EMPTY }, 30),
        ];
        for (case, (options, size, reserved, load, free)) in cases.into_iter().enumerate() {
            let now = Instant::now();
            let (intake, pace) = intake(options, size, reserved, now);
            assert_eq!(intake.free_room(&load, &pace, now), free, "case {case}");
        }
    }

    #[test]
    fn entries_that_pass_through_take_at_most_half_of_each_limit() {
        for (options, size, reserved, (held, passing), free) in [
            (Options::new(), 10, 1000, (0, 48), 1000),
            (Options::new(), 10, 0, (0, 1536), 512),
            (Options::new(), 10, 0, (0, 1537), 0),
            (Options::new(), 1 << 20, 0, (0, 0), 4),
            (Options::new().read_ahead_bytes(1000), 10, 0, (0, 0), 50),
            (Options::new().read_ahead(50), 10, 0, (0, 0), 25),
            (Options::new().read_ahead(50), 10, 0, (40, 0), 10),
        ] {
            let (intake, pace) = intake(options, size, [0, reserved], Instant::now());
            assert_eq!(intake.room_for_passing(held, passing, &pace), free);
        }
    }

    #[test]
    fn the_readers_and_sweeps_of_all_partitions_share_the_room_by_sweep_share() {
        let (mut intake, mut taken) = (Intake::new(&Options::new().sweep_share(0.2), 3), [0_usize; 6]);
        let taker =
            |at: usize| Taker { partition: at / 2, role: [ConsumerRole::Reader, ConsumerRole::Recovery][at % 2] };
        assert!(!intake.is_anyone_in_line());
        assert!((0..6).all(|at| !intake.set_in_line(taker(at), true) && intake.is_anyone_in_line()));
        for _ in 0..300 {
            let next = (0..6).find(|at| intake.is_next(taker(*at))).unwrap();
            intake.reserve(taker(next), Grant { entries: 3, bytes: 0, is_for_passing: false });
            taken[next] += 1;
        }
        assert_eq!(taken, [80, 20, 80, 20, 80, 20]);
        assert!((0..6).all(|at| intake.set_in_line(taker(at), false)) && !intake.is_anyone_in_line());
    }
}
