//! Where an entry goes next. Every change of an entry's place is a [`Move`], and no move calls another.

use std::time::Duration;

use super::{Settlement, State, Wakeup};
use crate::consume::group::breaker::Evidence;
use crate::consume::group::gate::Passage;
use crate::consume::job::{Job, JobId};
use crate::retry::verdict::Verdict;
use crate::store::group::EntryRef;

/// Suspects beyond these wait in Redis, so that they cannot crowd out all other entries.
pub(super) const MAX_SUSPECTS: usize = 1024;

pub(super) enum Move {
    /// Through the gate and admission, towards a run.
    Queue(Job),
    /// Towards Redis, which is to record this verdict.
    Settle(Job, Verdict),
    /// Out of this process. The entry `is_finished` if it is no longer pending in Redis.
    Release { id: JobId, is_finished: bool },
}

impl State {
    /// Makes this move and all that follow from it.
    #[inline]
    pub(super) fn route(&mut self, first: Move) {
        self.make_move(first);
        if !self.later_moves.is_empty() {
            self.make_later_moves();
        }
    }

    pub(super) fn make_later_moves(&mut self) {
        while let Some(next) = self.later_moves.pop_front() {
            self.make_move(next);
        }
    }

    #[inline(always)]
    fn make_move(&mut self, next: Move) {
        match next {
            Move::Queue(job) => self.queue(job),
            Move::Settle(job, verdict) => self.settle(job, verdict),
            Move::Release { id, is_finished } => self.release(id, is_finished),
        }
    }

    /// Sends every entry that has not started through the gate again, after the gate has changed.
    pub(super) fn pass_gate_again(&mut self) {
        let waiting = self.unconfirmed.drain(..).chain(self.queue.drain(..)).chain(self.suspects.drain(..));
        self.later_moves.extend(waiting.map(Move::Queue));
        self.make_later_moves();
        self.wakeups.extend([Wakeup::Worker, Wakeup::Room, Wakeup::Suspects, Wakeup::Released]);
    }

    #[inline]
    fn queue(&mut self, job: Job) {
        let (id, needs_admission) = (job.id, self.rules.keeps_order || self.options.dedupe.is_some());
        if self.gate.breaker.is_open() && self.queue.is_empty() {
            self.wakeups.push(Wakeup::Breaker);
        }
        match self.gate.passage(id.partition) {
            Passage::LeavePending => self.later_moves.push_back(Move::Release { id, is_finished: false }),
            Passage::HandBack => self.later_moves.push_back(Move::Settle(job, Verdict::HAND_BACK)),
            Passage::Queue if needs_admission && job.keys.is_none() => {
                let awaiting = &mut self.partitions[id.partition].awaiting_admission;
                self.wakeups.extend(awaiting.is_empty().then_some(Wakeup::Admission(id.partition)));
                awaiting.push(job);
                self.unadmitted += 1;
            }
            Passage::Queue if job.runs_as_suspect || job.runs_alone => self.queue.push_front(job),
            Passage::Queue if job.is_suspect() => self.queue_suspect(job),
            Passage::Queue if self.gate.breaker.is_open() => {
                self.pass_over_queued();
                self.queue.push_back(job);
            }
            Passage::Queue => self.queue.push_back(job),
        }
    }

    fn queue_suspect(&mut self, job: Job) {
        if self.suspects.len() < self.options.concurrency + MAX_SUSPECTS {
            self.suspects.push_back(job);
            return self.wakeups.push(Wakeup::Suspects);
        }
        // The delay is from 1 s to 10 s by the id, so that they do not all come back at once.
        let id = job.id.entry_ref.id;
        let delay = Duration::from_millis(1000 + id.millis().wrapping_add(id.sequence()).wrapping_mul(37) % 9000);
        self.later_moves.push_back(Move::Settle(job, Verdict::HandBack { delay, started: false }));
    }

    #[inline]
    fn settle(&mut self, job: Job, verdict: Verdict) {
        let id = job.id;
        if job.stored_ticket().is_some() && (verdict.is_acknowledged() || matches!(verdict, Verdict::Publish(_))) {
            let was_holding = self.catch_up.holds_reader();
            self.catch_up.finished();
            self.wakeups.extend((was_holding && !self.catch_up.holds_reader()).then_some(Wakeup::Room));
        }
        if self.rules.has_leases
            && verdict.is_acknowledged()
            && (job.has_no_records() || self.remove_records_with_ack(&job))
        {
            let ids = &mut self.partitions[id.partition].acks.ids;
            self.wakeups.extend(ids.is_empty().then_some(Wakeup::Acks(id.partition)));
            return ids.push(id.entry_ref.id);
        }
        let partition = &mut self.partitions[id.partition];
        if !self.rules.has_leases || matches!(verdict, Verdict::Release) {
            self.dropped.extend(matches!(verdict, Verdict::HandBack { .. }).then_some(id.entry_ref.id));
            return self.later_moves.push_back(Move::Release { id, is_finished: false });
        }
        if let Some(hold) = self.held.get_mut(&id) {
            hold.run_started = None;
            // Outputs take room until they are settled. The entries of a batch share theirs, which counts once.
            let last_verdict = partition.settlements[0].last().map(|last| &last.verdict);
            if let Verdict::Publish(outputs) = &verdict
                && last_verdict != Some(&verdict)
            {
                hold.bytes += outputs.bytes;
                self.bytes += outputs.bytes;
            }
        }
        if matches!(verdict, Verdict::RunAlone) {
            return self.later_moves.push_back(Move::Queue(Job { runs_alone: true, ..job }));
        }
        self.wakeups.extend(partition.settlements[0].is_empty().then_some(Wakeup::Settlements(id.partition)));
        partition.settlements[0].push(Settlement { job, verdict, in_doubt: false });
    }

    /// Lists a successful entry's records for removal beside its `XACK`. Returns false if it needs a script: to write
    /// a dedupe record, to delete it from the replay stream, or to wake the next entry of its order key.
    fn remove_records_with_ack(&mut self, job: &Job) -> bool {
        let (EntryRef { replay, id }, partition) = (job.id.entry_ref, &mut self.partitions[job.id.partition]);
        let next = job.order_key().and_then(|key| partition.chains.get(key)?.successor_of(id));
        let must_wake = job.stored_ticket().is_some() && next.is_none_or(|next| next.stored_ticket().is_none());
        if replay || must_wake || job.idempotency_key().is_some() {
            return false;
        }
        partition.acks.tickets.extend(job.stored_ticket().map(str::to_owned));
        partition.acks.records.extend(job.record.is_some().then_some(id));
        true
    }

    /// Ends a delivery. If the entry was delivered again meanwhile, that delivery takes its place.
    #[inline]
    fn release(&mut self, id: JobId, is_finished: bool) {
        let Some(mut hold) = self.held.remove(&id) else { return };
        self.end_suspect_run(id);
        if self.gate.breaker.is_open() {
            self.handle_evidence(id, Evidence::None);
        }
        if let Some(key) = hold.chain.take() {
            self.leave_chain(id, &key, is_finished);
        }
        let Some(redelivery) = hold.redelivery.take() else {
            self.bytes -= hold.bytes;
            self.wakeups.extend(self.held.is_empty().then_some(Wakeup::Empty));
            // One wakeup is enough for a whole page of releases.
            return self.wakeups.extend((self.wakeups.last() != Some(&Wakeup::Released)).then_some(Wakeup::Released));
        };
        // What we have just done in Redis may have ended the later lease too.
        (hold.confirmed, hold.run_started) = (None, None);
        self.held.insert(id, hold);
        self.later_moves.push_back(match is_finished {
            true => Move::Settle(*redelivery, Verdict::Acknowledge),
            false => Move::Queue(*redelivery),
        });
        self.wakeups.push(Wakeup::Worker);
    }
}
