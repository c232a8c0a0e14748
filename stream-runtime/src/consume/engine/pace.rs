//! How far to read ahead: the work of 100 ms and three round trips, at the rate at which the handler really runs.

use std::time::{Duration, Instant};

const MIN_HORIZON: Duration = Duration::from_millis(100);
const MAX_ROUND_TRIP: Duration = Duration::from_millis(500);
/// A page of one order key's waiting entries is this much work.
const KEY_HORIZON: Duration = Duration::from_millis(250);
const MAX_AHEAD: usize = 4096;
/// A short pending list stays in the server's cache, which makes it a tenth quicker. Keys that take turns or have
/// limits need more entries to choose from.
const MAX_AHEAD_IN_CACHE: usize = 1024;
/// Below this, waking another worker costs more than the run.
const TINY: Duration = Duration::from_micros(20);
/// If no run has ended for this long, a handler may be blocking its worker's thread.
const STALL: Duration = Duration::from_millis(10);

pub(crate) struct Pace {
    concurrency: usize,
    /// Whether to stay within [`MAX_AHEAD_IN_CACHE`].
    keeps_pending_short: bool,
    /// The average time of one entry, in nanoseconds.
    entry_time: f64,
    round_trip: Option<Duration>,
    horizon: Duration,
    last_run_ended: Instant,
    window: Instant,
    this_window: usize,
    last_window: usize,
    /// The average size of an entry, which follows growth at once.
    entry_size: usize,
}

impl Pace {
    pub(super) fn new(concurrency: usize, keeps_pending_short: bool, now: Instant) -> Self {
        Self {
            concurrency,
            keeps_pending_short,
            entry_time: f64::INFINITY,
            round_trip: None,
            horizon: MIN_HORIZON,
            last_run_ended: now,
            window: now,
            this_window: 0,
            last_window: 0,
            entry_size: 1,
        }
    }

    #[inline]
    pub(super) fn ran(&mut self, entries: usize, elapsed: Duration, now: Instant) {
        let age = now.saturating_duration_since(self.window);
        if age >= self.horizon {
            self.last_window = if age < self.horizon * 2 { self.this_window } else { 0 };
            (self.window, self.this_window) = (now, 0);
        }
        self.this_window += entries;
        self.last_run_ended = now;
        let each = elapsed.as_secs_f64() * 1e9 / entries.max(1) as f64;
        self.entry_time =
            if self.entry_time.is_finite() { self.entry_time + (each - self.entry_time) / 16.0 } else { each };
    }

    /// A busy thread or server makes a measurement too long and never too short, so a longer one counts only in part.
    pub(crate) fn measured_round_trip(&mut self, time: Duration) {
        let most =
            self.round_trip.map_or(MAX_ROUND_TRIP, |last| (last * 2 + Duration::from_millis(1)).min(MAX_ROUND_TRIP));
        self.horizon = MIN_HORIZON + 3 * *self.round_trip.insert(time.min(most));
    }

    /// Raises a limit by up to four times for a distant server.
    #[inline]
    pub(super) fn for_distance(&self, limit: usize) -> usize {
        limit * (self.horizon.subsec_millis() as usize + 1000 * self.horizon.as_secs() as usize).min(400) / 100
    }

    /// How many entries of one order key to hold. Each takes a run, and then a round trip for its acknowledgement.
    pub(super) fn entries_of_one_key(&self) -> usize {
        let each = self.entry_time + self.round_trip.unwrap_or_default().as_nanos() as f64;
        ((KEY_HORIZON.as_nanos() as f64 / each) as usize).max(2)
    }

    pub(super) fn arrived(&mut self, entries: usize, bytes: usize) {
        if let Some(each) = bytes.checked_div(entries) {
            self.entry_size = each.max((self.entry_size + each) / 2).max(1);
        }
    }

    /// How many entries to read ahead. It is at most the number that has just finished, since one quick run proves
    /// nothing.
    #[inline]
    pub(super) fn ahead(&self, now: Instant) -> usize {
        let possible = self.concurrency as f64 * self.horizon.as_nanos() as f64 / self.entry_time;
        // A distant server needs all that it can send in a round trip, at about 2 µs for an entry.
        let in_a_round_trip = self.round_trip.map_or(0, |time| time.subsec_micros() as usize / 2);
        let most = if self.keeps_pending_short { MAX_AHEAD_IN_CACHE.max(in_a_round_trip) } else { usize::MAX };
        self.just_ended(now).min(possible as usize).min(self.for_distance(MAX_AHEAD)).min(most)
    }

    #[inline]
    fn just_ended(&self, now: Instant) -> usize {
        let is_recent = now.saturating_duration_since(self.window) < self.horizon * 2;
        if is_recent { self.this_window.max(self.last_window) } else { 0 }
    }

    pub(super) fn ended_a_second(&self, now: Instant) -> usize {
        (self.just_ended(now) as f64 / self.horizon.as_secs_f64()) as usize
    }

    #[inline]
    pub(super) fn are_runs_tiny(&self) -> bool {
        self.entry_time < TINY.as_nanos() as f64
    }

    /// Whether a run takes less than waiting in Redis would.
    pub(super) fn are_runs_quick(&self) -> bool {
        self.entry_time < 1e6
    }

    pub(super) fn has_run_just_ended(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_run_ended) < STALL
    }

    #[inline]
    pub(super) fn entry_size(&self) -> usize {
        self.entry_size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ahead_after(runs: usize, each: Duration, quiet: Duration) -> usize {
        let now = Instant::now();
        let mut pace = Pace::new(16, true, now);
        (0..runs).for_each(|_| pace.ran(1, each, now));
        pace.ahead(now + quiet)
    }

    #[test]
    fn read_ahead_is_about_100_ms_of_proven_work() {
        let (micro, none) = (Duration::from_micros(1), Duration::ZERO);
        assert_eq!(ahead_after(0, micro, none), 0);
        assert_eq!(ahead_after(3, micro, none), 3);
        assert_eq!(ahead_after(9000, micro, none), MAX_AHEAD_IN_CACHE);
        assert_eq!(ahead_after(9000, micro, Duration::from_secs(1)), 0);
        assert_eq!(ahead_after(9000, Duration::from_millis(50), none), 32);
        assert_eq!(ahead_after(16, Duration::from_secs(1), none), 1);
    }

    const MILLI: Duration = Duration::from_millis(1);

    #[test]
    fn only_the_runs_of_the_last_two_horizons_count() {
        let start = Instant::now();
        let ended = |second_run: u32, asked: u32| {
            let mut pace = Pace::new(16, true, start);
            pace.ran(3, MILLI, start);
            pace.ran(2, MILLI, start + second_run * MILLI);
            pace.ended_a_second(start + asked * MILLI)
        };
        assert_eq!(
            [ended(99, 99), ended(100, 299), ended(100, 300), ended(199, 199), ended(200, 200)],
            [50, 30, 0, 30, 20]
        );
    }

    #[test]
    fn the_time_and_the_size_of_an_entry_are_averages_and_the_size_grows_at_once() {
        let mut pace = Pace::new(16, true, Instant::now());
        pace.ran(2, 32 * MILLI, Instant::now());
        pace.ran(1, 160 * MILLI, Instant::now());
        pace.measured_round_trip(25 * MILLI);
        assert_eq!(pace.entries_of_one_key(), 250 / (25 + 25));
        let sizes = [(2, 200), (1, 20), (0, 0)].map(|(entries, bytes)| {
            pace.arrived(entries, bytes);
            pace.entry_size()
        });
        assert_eq!(sizes, [100, 60, 60]);
    }

    #[test]
    fn limits_grow_with_the_round_trip_up_to_four_times_and_one_slow_answer_counts_only_in_part() {
        for (round_trips, limit) in [(&[][..], 100), (&[10], 130), (&[10, 100], 163), (&[300], 400), (&[9000, 1], 103)]
        {
            let mut pace = Pace::new(16, true, Instant::now());
            round_trips.iter().for_each(|millis| pace.measured_round_trip(*millis * MILLI));
            assert_eq!(pace.for_distance(100), limit, "{round_trips:?}");
        }
    }

    #[test]
    fn a_distant_server_or_keys_get_a_longer_pending_list() {
        let ahead = [(true, 4), (false, 0)].map(|(keeps_pending_short, round_trip)| {
            let (now, mut pace) = (Instant::now(), Pace::new(16, keeps_pending_short, Instant::now()));
            pace.measured_round_trip(round_trip * MILLI);
            pace.ran(9000, MILLI, now);
            pace.ahead(now)
        });
        assert_eq!(ahead, [2000, MAX_AHEAD]);
    }

    #[test]
    fn a_run_is_tiny_below_20_microseconds_and_quick_below_a_millisecond() {
        let kinds = [19, 20, 999, 1000].map(|micros| {
            let mut pace = Pace::new(16, true, Instant::now());
            pace.ran(1_000_000, Duration::from_secs(micros), Instant::now());
            (pace.are_runs_tiny(), pace.are_runs_quick())
        });
        assert_eq!(kinds, [(true, true), (false, true), (false, true), (false, false)]);
    }
}
