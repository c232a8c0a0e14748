//! The runs that wait for one rate or limit, in an order that gives each handler its share. It does no I/O and reads no
//! clock.

use std::collections::BTreeMap;
use std::time::Instant;

use super::allowance::Allowance;
use crate::limit::Limit;
use crate::store::Reservation;

/// How far one run of weight 1 moves its handler back in the line.
const STEP: u128 = 1 << 32;

/// A handler's weight, and the place that its last run was given.
pub(super) struct Share {
    weight: u32,
    last_place: u128,
}

impl Share {
    pub(super) fn new(weight: u32) -> Self {
        Self { weight: weight.max(1), last_place: 0 }
    }
}

/// A waiting run that may start.
pub(super) struct Admitted<W> {
    pub(super) waiter: W,
    /// Whether it has just been given one of the limit's slots.
    pub(super) took_slot: bool,
    /// Under a rate, it must start by this time.
    pub(super) expires: Option<Instant>,
}

/// Weighted fair queueing. Place 0 is for runs that have a slot already.
pub(super) struct Line<W> {
    waiting: BTreeMap<(u128, u64), W>,
    arrivals: u64,
    /// The place of the latest run that was let through.
    served: u128,
    slots: usize,
    taken: usize,
    /// Slots that Redis has given are ours only until then.
    slots_end: Option<Instant>,
    pub(super) allowance: Option<Allowance>,
}

impl<W> Line<W> {
    pub(super) fn new(limit: Limit) -> Self {
        let (slots, allowance) = (limit.concurrency.unwrap_or(usize::MAX), limit.rate.map(Allowance::new));
        Self { waiting: BTreeMap::new(), arrivals: 0, served: STEP, slots, taken: 0, slots_end: None, allowance }
    }

    /// A handler that was away for a moment keeps its share, but earns no more credit than one step.
    pub(super) fn join(&mut self, share: &mut Share, waiter: W) {
        share.last_place = share.last_place.max(self.served - STEP) + STEP / u128::from(share.weight);
        self.insert(share.last_place, waiter);
    }

    /// For a run that has its slot, and whose start time has expired. Those behind it may be waiting for that slot.
    pub(super) fn join_with_slot(&mut self, waiter: W) {
        self.insert(0, waiter);
    }

    fn insert(&mut self, place: u128, waiter: W) {
        self.arrivals += 1;
        self.waiting.insert((place, self.arrivals), waiter);
    }

    pub(super) fn free_slot(&mut self) {
        self.taken -= 1;
    }

    pub(super) fn set_slots(&mut self, slots: usize, until: Option<Instant>) {
        (self.slots, self.slots_end) = (slots, until.or(self.slots_end));
    }

    /// How many slots are taken or may be, and how many runs have or want one.
    pub(super) fn usage(&self) -> (usize, usize) {
        (self.slots.max(self.taken), self.taken + self.waiting.len())
    }

    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    pub(super) fn is_full(&self) -> bool {
        self.taken >= self.slots
    }

    /// How many runs wait for nothing but a start time.
    fn ready(&self) -> usize {
        let with_slot = self.waiting.range(..(1, 0)).count();
        with_slot + (self.waiting.len() - with_slot).min(self.slots.saturating_sub(self.taken))
    }

    pub(super) fn waits_for_rate(&self) -> bool {
        self.allowance.is_some() && self.ready() > 0
    }

    /// The next run that may start. Waiters that are gone are dropped on the way.
    pub(super) fn poll_admitted(&mut self, is_gone: impl Fn(&W) -> bool, now: Instant) -> Option<Admitted<W>> {
        while self.waiting.first_key_value().is_some_and(|(_, waiter)| is_gone(waiter)) {
            self.waiting.pop_first();
        }
        (self.ready() > 0 && self.slots_end.is_none_or(|end| now < end)).then_some(())?;
        let expires = match &mut self.allowance {
            Some(allowance) => Some(allowance.take(now)?),
            None => None,
        };
        let ((place, _), waiter) = self.waiting.pop_first()?;
        self.served = self.served.max(place);
        self.taken += usize::from(place > 0);
        Some(Admitted { waiter, took_slot: place > 0, expires })
    }

    pub(super) fn poll_reservation(&mut self, now: Instant) -> Option<Reservation> {
        let ready = Some(self.ready()).filter(|ready| *ready > 0)?;
        self.allowance.as_mut()?.poll_reservation(ready, now)
    }

    pub(super) fn next_chance(&self, now: Instant) -> Option<Instant> {
        self.allowance.as_ref().filter(|_| self.ready() > 0)?.next_chance(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lets this many runs through a single slot. The handlers in `busy` always have another run waiting.
    fn count_runs(line: &mut Line<usize>, shares: &mut [Share; 2], busy: &[usize], runs: usize) -> [usize; 2] {
        let mut counts = [0; 2];
        for _ in 0..runs {
            let handler = line.poll_admitted(|_| false, Instant::now()).unwrap().waiter;
            assert!(line.poll_admitted(|_| false, Instant::now()).is_none());
            counts[handler] += 1;
            if busy.contains(&handler) {
                line.join(&mut shares[handler], handler);
            }
            line.free_slot();
        }
        counts
    }

    #[test]
    fn handlers_share_by_weight_and_one_that_was_away_has_saved_up_no_more_than_a_step() {
        let (mut line, mut shares) = (Line::new(Limit::new().concurrency(1)), [9, 1].map(Share::new));
        (0..2).for_each(|handler| line.join(&mut shares[handler], handler));
        assert_eq!(count_runs(&mut line, &mut shares, &[0, 1], 1000), [900, 100]);
        assert_eq!(count_runs(&mut line, &mut shares, &[1], 1000), [1, 999]);
        line.join(&mut shares[0], 0);
        assert_eq!(count_runs(&mut line, &mut shares, &[0, 1], 109), [99, 10]);
    }

    #[test]
    fn a_run_that_has_its_slot_passes_those_that_wait_for_one() {
        let (mut line, mut share) = (Line::new(Limit::new().concurrency(1)), Share::new(1));
        let next = |line: &mut Line<_>| line.poll_admitted(|it| *it == "gone", Instant::now()).map(|it| it.waiter);
        ["gone", "first", "second"].into_iter().for_each(|waiter| line.join(&mut share, waiter));
        assert_eq!([next(&mut line), next(&mut line)], [Some("first"), None]);
        line.join_with_slot("first");
        assert_eq!([next(&mut line), next(&mut line)], [Some("first"), None]);
    }
}
