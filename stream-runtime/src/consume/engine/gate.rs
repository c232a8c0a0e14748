//! Decides whether entries may be taken in and started now.
//!
//! Every reason to hold work back belongs here: a pause, a stop, a throttle, an open breaker, a rate or a limit, and not
//! owning an ordered partition.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::agenda::{Agenda, Move, Wakeup};
use super::breaker::{Breaker, Duty, Evidence};
use super::job::{Job, JobId};
use super::keys::KeyGate;
use super::queue::Queue;
use crate::options::Options;
use crate::retry::verdict::{Verdict, WaitCause};

/// An entry that the breaker has tried waits a moment, so that others come before it.
pub(crate) const AFTER_TRIAL: Verdict = Verdict::Wait { delay: Duration::from_secs(1), cause: WaitCause::Breaker };

/// What a worker is to do next.
#[derive(Debug, PartialEq)]
pub(crate) enum NextRun {
    Start {
        more_are_queued: bool,
        is_stopping: bool,
    },
    /// A batch could be fuller in a moment, since a read is on its way.
    Linger,
    /// A batch waits to fill until then, or until the next [`Wakeup::Worker`].
    Fill(Instant),
    /// The worker is to wait for its rate and its limit, and then poll again at once.
    GetPermit {
        more_are_queued: bool,
    },
    Wait,
}

#[derive(Clone, Copy, Default)]
struct PartitionGate {
    is_paused: bool,
    /// Whether we have stopped working on this ordered partition.
    is_closed: bool,
    /// The number of our current ownership of this ordered partition.
    epoch: u64,
    /// No other process can own it before this time. `None` in a group whose partitions have no owners.
    owned_until: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Gate {
    is_stopping: bool,
    is_throttled: bool,
    breaker: Breaker,
    pub(crate) keys: KeyGate,
    /// Whether a worker needs a permit from a rate or a limit for each run.
    needs_permits: bool,
    /// The workers that wait for a permit.
    waiting_workers: FxHashSet<usize>,
    batch: usize,
    partitions: Vec<PartitionGate>,
}

impl Gate {
    pub(super) fn new(options: &Options, partitions: usize) -> Self {
        Self {
            breaker: Breaker::new(options.breaker),
            keys: KeyGate::new(options, partitions),
            needs_permits: options.needs_permits(),

            batch: options.batch.unwrap_or(1),
            partitions: vec![PartitionGate::default(); partitions],
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    #[inline]
    pub(crate) fn breaker(&self) -> &Breaker {
        &self.breaker
    }

    #[inline]
    pub(crate) fn is_closed(&self, partition: usize) -> bool {
        self.partitions[partition].is_closed
    }

    pub(crate) fn epoch(&self, partition: usize) -> u64 {
        self.partitions[partition].epoch
    }

    #[inline]
    pub(super) fn is_halted(&self, partition: usize) -> bool {
        self.is_stopping || self.partitions[partition].is_paused
    }

    /// Whether more entries of this partition may be read or claimed.
    #[inline]
    pub(crate) fn allows_intake(&self, partition: usize) -> bool {
        !self.is_halted(partition) && !self.is_throttled
    }

    /// Whether a queued entry may have to wait although a worker is idle.
    #[inline]
    pub(super) fn holds_runs_back(&self) -> bool {
        self.needs_permits || self.is_throttled || self.breaker.is_open()
    }

    /// Whether no other process can have taken this partition from us.
    #[inline]
    pub(super) fn is_owned(&self, partition: usize, now: Instant) -> bool {
        self.partitions[partition].owned_until.is_none_or(|until| now < until)
    }

    /// How many entries may wait for a run while runs are held back: one run's, and those that will start soon.
    pub(super) fn most_queued(&self, starting_soon: usize) -> usize {
        match (self.breaker.is_open(), self.is_throttled) {
            (true, _) => 1,
            (false, true) => self.batch,
            (false, false) => starting_soon,
        }
    }

    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Returns whether that was a change.
    pub(super) fn set_paused(&mut self, partition: usize, is_paused: bool) -> bool {
        std::mem::replace(&mut self.partitions[partition].is_paused, is_paused) != is_paused
    }

    pub(super) fn set_throttled(&mut self, is_throttled: bool) {
        self.is_throttled = is_throttled;
    }

    pub(crate) fn open(&mut self, partition: usize, epoch: u64) {
        (self.partitions[partition].is_closed, self.partitions[partition].epoch) = (self.is_stopping, epoch);
    }

    pub(super) fn close(&mut self, partition: usize) {
        self.partitions[partition].is_closed = true;
    }

    pub(crate) fn extend_ownership(&mut self, partition: usize, until: Instant) {
        self.partitions[partition].owned_until = Some(until);
    }

    /// What a worker is to do in place of starting a run, if anything. One that comes back after [`NextRun::GetPermit`]
    /// has its permit, which is good for this poll only.
    pub(super) fn stop_worker(
        &mut self,
        worker: usize,
        queue: &mut Queue,
        is_batch_filling: bool,
        agenda: &mut Agenda,
    ) -> Option<NextRun> {
        let has_permit = self.leave(worker);
        if self.is_throttled {
            return Some(NextRun::Wait);
        } else if self.breaker.is_open() {
            let Some(trial) = self.breaker.on_trial().and_then(|id| queue.remove(id)) else {
                return Some(NextRun::Wait);
            };
            queue.push(Job { runs_alone: true, ..trial }, agenda);
        }
        let runs = if self.breaker.is_open() { 1 } else { queue.ready().len().div_ceil(self.batch) };
        if !self.needs_permits || has_permit || (is_batch_filling && !self.breaker.is_open()) {
            return None;
        } else if runs <= self.waiting_workers.len() {
            return Some(NextRun::Wait);
        }
        self.waiting_workers.insert(worker);
        Some(NextRun::GetPermit { more_are_queued: runs > self.waiting_workers.len() })
    }

    /// Returns whether the worker was waiting for a permit.
    pub(super) fn leave(&mut self, worker: usize) -> bool {
        self.waiting_workers.remove(&worker)
    }

    /// Takes the end of a run of a handler that has a breaker. Returns whether a failure uses an attempt.
    pub(super) fn weigh(&mut self, id: JobId, evidence: Evidence, agenda: &mut Agenda) -> bool {
        let (was_open, is_trial) = (self.breaker.is_open(), self.breaker.on_trial() == Some(id));
        let uses_attempt = self.breaker.note(id, evidence);
        if is_trial || was_open != self.breaker.is_open() {
            agenda.wake(Wakeup::Breaker);
        }
        uses_attempt
    }

    pub(super) fn poll_breaker(&mut self, queue: &Queue) -> Duty {
        self.breaker.poll_duty(queue.ready().back().map(|job| job.id).filter(|_| !self.is_throttled))
    }

    pub(super) fn tell_breaker(&mut self, news: BreakerNews, queue: &mut Queue, agenda: &mut Agenda) {
        match news {
            BreakerNews::IsOpen(is_open, now) => {
                if self.breaker.set_open(is_open, now) {
                    agenda.wake_all(&[Wakeup::Worker, Wakeup::Room]);
                }
            }
            BreakerNews::OpenedAfter(failures, now) => self.breaker.learn_tolerance(failures, now),
            BreakerNews::Round { failed_trials, waiting } => {
                self.breaker.begin_round(failed_trials, waiting);
                self.pass_over_queued(queue, agenda);
                agenda.wake(Wakeup::Room);
            }
            BreakerNews::Granted { id, uses_attempts } => {
                self.breaker.begin_trial(id, uses_attempts);
                if !queue.ready().iter().any(|job| job.id == id) {
                    self.weigh(id, Evidence::None, agenda);
                }
                agenda.wake(Wakeup::Worker);
            }
            BreakerNews::TriedBefore(id) => {
                queue.remove(id).into_iter().for_each(|job| agenda.push(Move::Settle(job, AFTER_TRIAL)));
                agenda.wake(Wakeup::Room);
            }
        }
    }

    /// Sends the queued entries to wait in Redis, so that an open breaker tries one from further on.
    pub(super) fn pass_over_queued(&self, queue: &mut Queue, agenda: &mut Agenda) {
        agenda.hand_back(queue.remove_all_but(|job| self.breaker.needs(job.id)), WaitCause::Breaker);
    }

    /// Whether an open breaker is to get another entry from the waiting room in place of this one.
    pub(super) fn wants_another_than(&mut self, job: &Job) -> bool {
        job.lease.is_in_room && self.breaker.on_trial() != Some(job.id) && self.breaker.may_be_stale()
    }

    pub(super) fn count_passed_over(&mut self, entries: usize) {
        self.breaker.passed_over(entries);
    }
}

/// What Redis has said about the breaker.
pub(crate) enum BreakerNews {
    IsOpen(bool, Instant),
    /// The process that opened it had seen so many failures in a row.
    OpenedAfter(usize, Instant),
    /// The search for the next trial's entry begins, while so many entries wait in Redis.
    Round {
        failed_trials: u32,
        waiting: u64,
    },
    Granted {
        id: JobId,
        uses_attempts: bool,
    },
    /// This entry is to make room for one that the breaker has not tried.
    TriedBefore(JobId),
}

#[cfg(test)]
mod tests {
    impl super::Gate {
        pub(in crate::consume::engine) fn is_throttled(&self) -> bool {
            self.is_throttled
        }
    }
}
