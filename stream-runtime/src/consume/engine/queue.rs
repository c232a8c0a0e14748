//! The entries that are ready for a run, and the suspects that wait for theirs.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::agenda::{Agenda, Move, Wakeup};
use super::job::{Job, JobId};
use crate::retry::verdict::{Verdict, WaitCause};

/// Suspects beyond these wait in Redis, so that they cannot crowd out all other entries.
pub(super) const MAX_SUSPECTS: usize = 1024;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Queue {
    ready: VecDeque<Job>,
    /// Entries whose lease may have run out. They wait for the next renewal.
    unconfirmed: Vec<Job>,
    suspects: VecDeque<Job>,
    /// The suspect that has the process's permit, until it is settled.
    active_suspect: Option<JobId>,
    concurrency: usize,
    /// When the queue was last checked for a surplus, and how long it was then.
    last_check: (Option<Instant>, usize),
    started_since_check: usize,
    started_between_checks: usize,
}

impl Queue {
    pub(super) fn new(concurrency: usize, now: Instant) -> Self {
        Self { concurrency, last_check: (Some(now), 0), ..Self::default() }
    }

    #[inline]
    pub(super) fn ready(&self) -> &VecDeque<Job> {
        &self.ready
    }

    #[inline]
    pub(super) fn started_lately(&self) -> usize {
        self.started_since_check.max(self.started_between_checks)
    }

    #[inline]
    pub(super) fn push(&mut self, job: Job, agenda: &mut Agenda) {
        if job.runs_as_suspect || job.runs_alone {
            self.ready.push_front(job);
        } else if !job.is_suspect() {
            self.ready.push_back(job);
        } else if self.suspects.len() < self.concurrency + MAX_SUSPECTS {
            self.suspects.push_back(job);
            agenda.wake(Wakeup::Suspects);
        } else {
            // The delay is from 1 s to 10 s by the id, so that they do not all come back at once.
            let id = job.id.entry_ref.id;
            let delay = Duration::from_millis(1000 + id.millis().wrapping_add(id.sequence()).wrapping_mul(37) % 9000);
            agenda.push(Move::Settle(job, Verdict::Wait { delay, cause: WaitCause::Surplus }));
        }
    }

    #[inline]
    pub(super) fn pop_if(&mut self, is_wanted: impl FnOnce(&Job) -> bool) -> Option<Job> {
        if is_wanted(self.ready.front()?) { self.ready.pop_front() } else { None }
    }

    #[inline]
    pub(super) fn count_start(&mut self) {
        self.started_since_check += 1;
    }

    pub(super) fn remove(&mut self, id: JobId) -> Option<Job> {
        self.ready.remove(self.ready.iter().position(|job| job.id == id)?)
    }

    pub(super) fn remove_all_but(&mut self, stays: impl Fn(&Job) -> bool) -> VecDeque<Job> {
        let (kept, removed) = self.ready.drain(..).partition(stays);
        self.ready = kept;
        removed
    }

    /// Every entry that has not started.
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Job> {
        self.unconfirmed.drain(..).chain(self.ready.drain(..)).chain(self.suspects.drain(..))
    }

    /// Moves the entries of the first one's partition to the front, among the first `most`.
    pub(super) fn gather_first_partition(&mut self, most: usize) {
        let (first, count) = (self.ready.front().map(|job| job.id.partition), self.ready.len().min(most));
        self.ready.make_contiguous()[..count].sort_by_key(|job| Some(job.id.partition) != first);
    }

    pub(super) fn wait_for_renewal(&mut self, job: Job) {
        self.unconfirmed.push(job);
    }

    pub(super) fn end_wait_for_renewal(&mut self, partition: usize) {
        let renewed: Vec<_> = self.unconfirmed.extract_if(.., |job| job.id.partition == partition).collect();
        renewed.into_iter().rev().for_each(|job| self.ready.push_front(job));
    }

    /// Removes the entries that will not start soon, so that idle workers elsewhere can run them. If entries have been
    /// queued since the last check, it keeps as many as have started since then, and at least `least_kept`.
    pub(super) fn take_surplus(&mut self, least_kept: usize, now: Instant) -> Vec<Job> {
        let ((checked, length_then), mut surplus) = (self.last_check, Vec::new());
        if checked.is_some_and(|checked| now >= checked + CHECK_INTERVAL) {
            self.started_between_checks = std::mem::take(&mut self.started_since_check);
            let kept = self.started_between_checks.max(least_kept);
            if length_then > kept {
                surplus = self.ready.split_off(kept.min(self.ready.len())).into();
                // Another worker would not know that these must run alone.
                self.ready.extend(surplus.extract_if(.., |job| job.runs_alone || job.runs_as_suspect));
            }
            self.last_check = (Some(now), self.ready.len());
        }
        surplus
    }

    /// Suspects run one at a time, so sweeps take no more abandoned entries while many wait.
    pub(crate) fn has_few_suspects(&self) -> bool {
        self.suspects.len() < self.concurrency
    }

    pub(crate) fn wants_suspect_permit(&self) -> bool {
        self.active_suspect.is_none() && !self.suspects.is_empty()
    }

    pub(crate) fn uses_suspect_permit(&self) -> bool {
        self.active_suspect.is_some()
    }

    pub(super) fn begin_suspect_run(&mut self) -> Option<Job> {
        let job = self.suspects.pop_front()?;
        self.active_suspect = Some(job.id);
        Some(Job { runs_as_suspect: true, ..job })
    }

    /// Frees the permit for the next suspect, if this entry has it.
    #[inline]
    pub(super) fn end_suspect_run(&mut self, id: JobId, agenda: &mut Agenda) {
        if self.active_suspect.take_if(|active| *active == id).is_some() {
            agenda.wake(Wakeup::Suspects);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Queue {
        pub(in crate::consume::engine) fn ids(&self) -> impl Iterator<Item = JobId> {
            self.ready.iter().chain(&self.unconfirmed).chain(&self.suspects).map(|job| job.id)
        }
    }
}
