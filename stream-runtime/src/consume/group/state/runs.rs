//! Gives queued entries to workers, and takes their verdicts.

use std::time::{Duration, Instant};

use super::{Borrower, Move, State, Wakeup};
use crate::consume::job::{Job, JobId};
use crate::retry::verdict::Verdict;
use crate::store::group::LeaseStatus;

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

/// The entries of a worker's last run, each with its verdict.
#[derive(Default)]
pub(crate) struct Finished {
    pub(crate) verdicts: Vec<(Job, Verdict)>,
    pub(crate) elapsed: Duration,
}

impl State {
    #[inline]
    pub(crate) fn handle_finished(&mut self, worker: usize, finished: &mut Finished, now: Instant) {
        if finished.verdicts.is_empty() {
            return;
        }
        self.borrowed_by(Borrower::Worker(worker)).clear();
        self.running -= finished.verdicts.len();
        self.pace.ran(finished.verdicts.len(), finished.elapsed, now);
        finished.verdicts.drain(..).for_each(|(job, verdict)| self.route(Move::Settle(job, verdict)));
        self.wakeups.extend(self.gate.is_stopping.then_some(Wakeup::Released));
        self.offer_room(now);
    }

    /// Moves the entries of a worker's next run to `jobs`: one entry, or a batch.
    #[inline]
    pub(crate) fn poll_run(&mut self, worker: usize, jobs: &mut Vec<Job>, may_linger: bool, now: Instant) -> NextRun {
        let batch = self.options.batch.unwrap_or(1);
        let is_gated = self.gate.holds_runs_back();
        if is_gated && let Some(next) = self.stop_at_gate(worker, now) {
            return next;
        } else if let Some(until) = self.batch_fills_until(now) {
            return NextRun::Fill(until);
        }
        // A permit would expire meanwhile.
        if may_linger
            && !is_gated
            && (1..batch).contains(&self.queue.len())
            && self.reserved > 0
            && self.options.batch_wait.is_none()
        {
            return NextRun::Linger;
        }
        // One script settles a run with outputs, and it can reach only one partition.
        let may_mix_partitions = !self.options.has_output;
        if !may_mix_partitions && batch > 1 && self.partitions.len() > 1 {
            self.gather_first_partition(batch * self.partitions.len());
        }
        let may_join = |jobs: &[Job], job: &Job| {
            jobs.first().is_none_or(|first| {
                first.may_join_a_batch()
                    && job.may_join_a_batch()
                    && (may_mix_partitions || first.id.partition == job.id.partition)
            })
        };
        let only = self.gate.breaker.on_trial();
        while jobs.len() < batch
            && self.queue.front().is_some_and(|job| may_join(jobs, job))
            && self.queue.front().is_some_and(|job| only.is_none_or(|id| job.id == id))
            && let Some(job) = self.queue.pop_front()
        {
            let (id, is_owned) = (job.id, self.gate.allows_run(job.id.partition, now));
            match self.held.get_mut(&id).filter(|hold| hold.status != LeaseStatus::Lost && hold.redelivery.is_none()) {
                Some(hold) if is_owned && (!self.rules.has_leases || hold.is_safe_to_start(self.options.idle, now)) => {
                    hold.run_started = Some(now);
                    self.borrowed_by(Borrower::Worker(worker)).push(id);
                    self.running += 1;
                    self.queue_check.started_since += 1;
                    jobs.push(job);
                    continue;
                }
                Some(_) => {
                    self.wakeups.push(Wakeup::Renewal(id.partition));
                    self.unconfirmed.push(job);
                }
                None => self.route(Move::Release { id, is_finished: false }),
            }
            self.offer_room(now);
        }
        if is_gated {
            self.offer_room(now);
        }
        match jobs.is_empty() {
            true => NextRun::Wait,
            false => NextRun::Start { more_are_queued: !self.queue.is_empty(), is_stopping: self.gate.is_stopping },
        }
    }

    /// The end of `batch_wait`, if the next batch should wait for more entries.
    #[inline]
    pub(super) fn batch_fills_until(&self, now: Instant) -> Option<Instant> {
        let (wait, first) = (self.options.batch_wait?, self.queue.front()?);
        let until = self.held.get(&first.id)?.arrived + self.options.wait(wait);
        let is_out_of_room = self.bytes + self.pace.entry_size() > self.options.read_ahead_bytes
            || self.options.read_ahead.is_some_and(|most| self.held.len() >= most);
        // Room that running entries take will be free again.
        let is_full =
            Some(self.queue.len()) >= self.options.batch || (is_out_of_room && self.held.len() == self.queue.len());
        (now < until && !is_full && first.may_join_a_batch() && !self.gate.is_stopping).then_some(until)
    }

    /// Moves the entries of the first one's partition to the front, among the first `most` of the queue.
    fn gather_first_partition(&mut self, most: usize) {
        let (first, count) = (self.queue.front().map(|job| job.id.partition), self.queue.len().min(most));
        self.queue.make_contiguous()[..count].sort_by_key(|job| Some(job.id.partition) != first);
    }

    /// Whether the queue holds enough work to be worth waking one more worker. Behind a gate it never does: the woken
    /// worker could start nothing, and would only wake the next.
    pub(crate) fn needs_another_worker(&self) -> bool {
        self.queue.len() > self.options.batch.unwrap_or(1) && !self.pace.are_runs_tiny() && !self.gate.holds_runs_back()
    }

    /// Whether a worker is getting through the queue so quickly that a second one would only contend with it. A worker
    /// that waits for its batch to fill, or at the gate, is not.
    pub(super) fn is_queue_being_run(&self, now: Instant) -> bool {
        let may_be_waiting = self.options.batch.is_some() || self.gate.holds_runs_back();
        !self.queue.is_empty() && !may_be_waiting && self.pace.are_runs_tiny() && self.pace.has_run_just_ended(now)
    }

    pub(crate) fn have_runs_ended(&self) -> bool {
        self.running == 0 && self.queue.is_empty()
    }

    /// Suspects run one at a time, so sweeps take no more abandoned entries while many wait.
    pub(crate) fn has_few_suspects(&self) -> bool {
        self.suspects.len() < self.options.concurrency
    }

    pub(crate) fn wants_suspect_permit(&self) -> bool {
        self.active_suspect.is_none() && !self.suspects.is_empty()
    }

    pub(crate) fn uses_suspect_permit(&self) -> bool {
        self.active_suspect.is_some()
    }

    pub(crate) fn handle_suspect_permit(&mut self) {
        if let Some(job) = self.suspects.pop_front() {
            self.active_suspect = Some(job.id);
            self.route(Move::Queue(Job { runs_as_suspect: true, ..job }));
            self.wakeups.extend([Wakeup::Worker, Wakeup::Suspects]);
        }
    }

    /// Frees the permit for the next suspect, if this entry has it.
    #[inline]
    pub(super) fn end_suspect_run(&mut self, id: JobId) {
        if self.active_suspect.take_if(|active| *active == id).is_some() {
            self.wakeups.push(Wakeup::Suspects);
        }
    }
}
