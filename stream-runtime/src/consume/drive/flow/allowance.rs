//! The start times that this process has reserved under a rate, and when to reserve more. It does no I/O and reads no
//! clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limit::Rate;
use crate::store::{Reservation, Reserved};

/// One reservation covers at most this much time, or four round trips. That is all that a killed process wastes.
const BLOCK_TIME: Duration = Duration::from_millis(50);
/// No start time is reserved further ahead than this, since the process might be gone by then.
const HORIZON: Duration = Duration::from_secs(1);
/// Redis is asked again after this at the latest, since the rate may have been reset.
const LONGEST_REST: Duration = Duration::from_secs(10);
/// After start times were wasted, this many reservations pass before one asks for more again.
const CAUTIOUS_BLOCKS: u32 = 8;

/// Evenly spaced start times.
struct Block {
    first: Instant,
    count: u32,
}

#[derive(Default)]
pub(super) struct Allowance {
    interval: Duration,
    /// A start time is thrown away once it is this late, which bounds the starts in any one period.
    tolerance: Duration,
    blocks: VecDeque<Block>,
    /// One moment by Redis's clock and by ours.
    clocks: Option<(Duration, Instant)>,
    round_trip: Duration,
    /// How many start times to reserve beyond those of the waiting runs. Quick runs come back for more at once.
    extra: u32,
    wasted: u32,
    cautious_blocks: u32,
    /// Redis has nothing to give before this time.
    resting_until: Option<Instant>,
}

impl Allowance {
    pub(super) fn new(rate: Rate) -> Self {
        Self { interval: rate.interval(), tolerance: rate.period.max(Duration::from_secs(1)) / 40, ..Self::default() }
    }

    /// Uses a start time that has come, and returns until when its run may start.
    pub(super) fn take(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let block = self.blocks.front_mut().filter(|block| block.first <= now)?;
            let expires = block.first + self.tolerance;
            (block.first, block.count) = (block.first + self.interval, block.count - 1);
            if block.count == 0 {
                self.blocks.pop_front();
            }
            if now <= expires {
                return Some(expires);
            }
            self.wasted += 1;
        }
    }

    /// When a waiting run should look again, unless a reservation is answered before.
    pub(super) fn next_chance(&self, now: Instant) -> Option<Instant> {
        self.blocks.front().map(|block| block.first).or(self.resting_until.filter(|until| *until > now))
    }

    /// What to ask Redis for, so that these waiting runs and the next ones find a start time.
    pub(super) fn poll_reservation(&mut self, waiting: usize, now: Instant) -> Option<Reservation> {
        let lead = 2 * self.round_trip + BLOCK_TIME / 5;
        let lasts = self.blocks.back().is_some_and(|last| last.first + self.interval * last.count > now + lead);
        let left: u32 = self.blocks.iter().map(|block| block.count).sum();
        let most = (BLOCK_TIME.max(4 * self.round_trip).as_nanos() / self.interval.as_nanos()).clamp(1, 1 << 20) as u32;
        let count = (waiting.min(1 << 20) as u32 + self.extra).saturating_sub(left).min(most);
        if lasts || count == 0 || self.resting_until.is_some_and(|until| now < until) {
            return None;
        }
        (self.extra, self.cautious_blocks) = match (std::mem::take(&mut self.wasted), self.cautious_blocks) {
            (0, 0) => ((2 * self.extra + 1).min(2 * most - 2), 0),
            (0, cautious) => (self.extra, cautious - 1),
            (wasted, _) => (self.extra.min(most).saturating_sub(wasted), CAUTIOUS_BLOCKS),
        };
        let (interval, least_wait) = (self.interval, self.round_trip);
        Some(Reservation { interval, count, least_wait, most_wait: least_wait + HORIZON })
    }

    /// `luck` is a random fraction. It decides which of the resting processes asks first.
    pub(super) fn handle_reserved(
        &mut self,
        count: u32,
        answer: Reserved,
        (asked, now): (Instant, Instant),
        luck: f64,
    ) {
        // A busy thread makes a measurement too long and never too short, so a longer one counts only in part.
        let most = self.clocks.map_or(HORIZON, |_| (2 * self.round_trip + Duration::from_millis(1)).min(HORIZON));
        self.round_trip = (now - asked).min(most);
        // Redis read its clock between our question and its answer. Each answer narrows down how the clocks relate.
        let expected = self.clocks.and_then(|(theirs, ours)| ours.checked_add(answer.now.checked_sub(theirs)?));
        let read_at = expected.unwrap_or(asked + (now - asked) / 2).clamp(asked, now);
        self.clocks = Some((answer.now, read_at));
        let wait = answer.first.saturating_sub(answer.now);
        if answer.is_granted {
            self.blocks.push_back(Block { first: read_at + wait.min(2 * HORIZON), count });
        } else {
            self.resting_until =
                Some(read_at + wait.saturating_sub(HORIZON.mul_f64(1.0 - luck / 2.0)).min(LONGEST_REST));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    struct Process {
        allowance: Allowance,
        /// When each of its workers is free again.
        workers: Vec<Instant>,
        /// The count, the answer, and when it was asked for.
        in_flight: Option<(u32, Reserved, Instant)>,
    }

    /// The start times and the number of reservations in 20 s of a backlog, with 16 workers in each process.
    fn simulate(rate: Rate, processes: usize, run_time: Duration, round_trip: Duration) -> (Vec<Instant>, usize) {
        let (zero, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
        let process = |_| Process { allowance: Allowance::new(rate), workers: vec![zero; 16], in_flight: None };
        let (mut processes, mut starts) = (Vec::from_iter((0..processes).map(process)), Vec::new());
        let (mut next_free, mut reservations) = (Duration::ZERO, 0);
        for now in (0..20_000).map(|tick| zero + MILLISECOND * tick) {
            for Process { allowance, workers, in_flight } in &mut processes {
                if let Some((count, answer, asked)) = in_flight.take_if(|(.., asked)| now >= *asked + round_trip) {
                    allowance.handle_reserved(count, answer, (asked, now), rng.f64());
                }
                while let Some(worker) = workers.iter_mut().find(|free| **free <= now)
                    && allowance.take(now).is_some()
                {
                    *worker = now + run_time.mul_f64(0.5 + rng.f64());
                    starts.push(now);
                }
                let waiting = workers.iter().filter(|free| **free <= now).count();
                if waiting > 0
                    && in_flight.is_none()
                    && let Some(wanted) = allowance.poll_reservation(waiting, now)
                {
                    let time = now - zero + round_trip / 2;
                    let first = next_free.max(time + wanted.least_wait);
                    let is_granted = first <= time + wanted.most_wait;
                    next_free = if is_granted { first + wanted.interval * wanted.count } else { next_free };
                    *in_flight = Some((wanted.count, Reserved { now: time, first, is_granted }, now));
                    reservations += 1;
                }
            }
        }
        (starts, reservations)
    }

    #[test]
    fn starts_stay_within_the_bound_and_reach_nine_tenths_of_the_rate() {
        for (runs, processes, run_millis, round_trip_millis) in [
            (200, 1, 0, 1),
            (200, 8, 0, 1),
            (200, 8, 500, 1),
            (200, 2, 100, 1),
            (200, 1, 0, 100),
            (200, 3, 10, 100),
            (3, 8, 0, 1),
            (50_000, 2, 0, 1),
        ] {
            let rate = Rate { runs, period: 1000 * MILLISECOND };
            let (starts, _) = simulate(rate, processes, run_millis * MILLISECOND, round_trip_millis * MILLISECOND);
            let case = format!("{runs}/s, {processes} processes, runs of {run_millis} ms, {round_trip_millis} ms away");
            let bound = (runs + runs / 20 + 1) as usize;
            assert!(starts.windows(bound + 1).all(|it| it[bound] - it[0] > rate.period), "over the bound: {case}");
            assert!(starts.len() >= 18 * runs as usize, "only {} starts: {case}", starts.len());
        }
    }

    #[test]
    fn neither_a_high_nor_a_low_rate_sends_many_commands() {
        let reservations = |runs, seconds| {
            simulate(Rate { runs, period: Duration::from_secs(seconds) }, 1, Duration::ZERO, MILLISECOND).1
        };
        assert!(reservations(50_000, 1) < 500, "{}", reservations(50_000, 1));
        assert!(reservations(2, 60) < 5, "{}", reservations(2, 60));
    }
}
