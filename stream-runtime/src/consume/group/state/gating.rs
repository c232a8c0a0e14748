//! Queued entries at the gate: throttles, the permits of a rate or a limit, and the trials of an open breaker.

use std::time::{Duration, Instant};

use super::{Move, NextRun, State, Wakeup};
use crate::consume::group::breaker::{Duty, Evidence};
use crate::consume::job::{Job, JobId};
use crate::retry::verdict::Verdict;

/// How long an entry that the breaker has tried waits, so that others come before it.
pub(crate) const TRIED_DELAY: Duration = Duration::from_secs(1);

impl State {
    /// What a worker is to do in place of starting a run, if anything. One that comes back after [`NextRun::GetPermit`]
    /// has its permit, which is good for this poll only.
    pub(super) fn stop_at_gate(&mut self, worker: usize, now: Instant) -> Option<NextRun> {
        let has_permit = self.leave_gate(worker);
        if self.gate.is_throttled || (self.gate.breaker.is_open() && !self.move_trial_to_front()) {
            return Some(NextRun::Wait);
        } else if !self.gate.needs_permits || has_permit || self.batch_fills_until(now).is_some() {
            return None;
        }
        let queued = if self.gate.breaker.is_open() { 1 } else { self.queue.len() };
        let runs = queued.div_ceil(self.options.batch.unwrap_or(1));
        if runs <= self.workers_at_gate.len() {
            return Some(NextRun::Wait);
        }
        self.workers_at_gate.insert(worker);
        Some(NextRun::GetPermit { more_are_queued: runs > self.workers_at_gate.len() })
    }

    /// Returns whether the worker was waiting for a permit.
    pub(super) fn leave_gate(&mut self, worker: usize) -> bool {
        self.workers_at_gate.remove(&worker)
    }

    /// Returns whether the entry of a trial is queued.
    fn move_trial_to_front(&mut self) -> bool {
        let Some(job) = self.gate.breaker.on_trial().and_then(|id| self.take_from_queue(id)) else { return false };
        self.queue.push_front(Job { runs_alone: true, ..job });
        true
    }

    fn take_from_queue(&mut self, id: JobId) -> Option<Job> {
        self.queue.remove(self.queue.iter().position(|job| job.id == id)?)
    }

    /// How many entries may wait for a run behind a gate that holds runs back: one run's, and as many more as will start
    /// soon.
    pub(super) fn most_at_gate(&self) -> usize {
        let run = self.options.batch.unwrap_or(1);
        match (self.gate.breaker.is_open(), self.gate.is_throttled) {
            (true, _) => 1,
            (false, true) => run,
            (false, false) => self.pace.for_distance(run + self.queue_check.started_lately() / 2),
        }
    }

    pub(crate) fn handle_throttle(&mut self, is_throttled: bool) {
        self.gate.is_throttled = is_throttled;
        self.wakeups.extend([Wakeup::Worker, Wakeup::Room, Wakeup::Breaker]);
    }

    /// Takes the end of a run of a handler that has a breaker. Returns whether a failure uses an attempt.
    pub(in crate::consume::group) fn handle_evidence(&mut self, id: JobId, evidence: Evidence) -> bool {
        let (was_open, is_trial) = (self.gate.breaker.is_open(), self.gate.breaker.on_trial() == Some(id));
        let uses_attempt = self.gate.breaker.note(id, evidence);
        self.wakeups.extend((is_trial || was_open != self.gate.breaker.is_open()).then_some(Wakeup::Breaker));
        uses_attempt
    }

    pub(in crate::consume::group) fn poll_breaker(&mut self) -> Duty {
        self.gate.breaker.poll_duty(self.queue.back().map(|job| job.id).filter(|_| !self.gate.is_throttled))
    }

    /// Takes what Redis has said about the breaker.
    pub(crate) fn handle_breaker(&mut self, is_open: bool, now: Instant) {
        if self.gate.breaker.set_open(is_open, now) {
            self.wakeups.extend([Wakeup::Worker, Wakeup::Room]);
        }
    }

    /// Begins the search for the next trial's entry, after so many trials have failed.
    pub(crate) fn handle_round(&mut self, round: u32, waiting: u64) {
        self.gate.breaker.begin_round(round, waiting);
        self.pass_over_queued();
        self.make_later_moves();
        self.wakeups.push(Wakeup::Room);
    }

    /// Sends the queued entries to wait in Redis, so that an open breaker tries one from further on.
    pub(super) fn pass_over_queued(&mut self) {
        let (kept, passed): (Vec<_>, Vec<_>) = self.queue.drain(..).partition(|job| self.gate.breaker.needs(job.id));
        self.queue.extend(kept);
        self.later_moves.extend(passed.into_iter().map(|job| Move::Settle(job, Verdict::HAND_BACK)));
    }

    pub(crate) fn handle_trial(&mut self, id: JobId, uses_attempts: bool) {
        self.gate.breaker.begin_trial(id, uses_attempts);
        if !self.queue.iter().any(|job| job.id == id) {
            self.handle_evidence(id, Evidence::None);
        }
        self.wakeups.push(Wakeup::Worker);
    }

    /// Makes room for an entry that the breaker has not tried.
    pub(crate) fn handle_tried_before(&mut self, id: JobId) {
        if let Some(job) = self.take_from_queue(id) {
            self.route(Move::Settle(job, Verdict::HandBack { delay: TRIED_DELAY, started: false }));
            self.wakeups.push(Wakeup::Room);
        }
    }
}
