//! Decides what becomes of the entries that one handler holds in this process. It does no I/O, takes no lock and reads no
//! clock.
//!
//! Events come in through the `handle_*` methods, with the time if it matters. Work goes out through the `poll_*`
//! methods, and [`Engine::take_wakeups`] says which tasks have something new to poll for. Each part keeps its own
//! state, and this file moves entries between them.

mod admission;
mod agenda;
mod breaker;
mod catch_up;
mod chain;
mod contention;
mod fairness;
mod followers;
mod gate;
mod idle;
mod intake;
mod job;
mod keys;
mod lanes;
mod ledger;
mod pace;
mod queue;
mod settlements;
#[cfg(test)]
pub(super) mod tests;
mod turns;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use self::admission::Page;
pub(super) use self::agenda::Wakeup;
use self::agenda::{Agenda, Move};
pub(super) use self::breaker::{Duty, Evidence};
pub(super) use self::contention::Contention;
use self::gate::Gate;
pub(super) use self::gate::{AFTER_TRIAL, BreakerNews, NextRun};
pub(super) use self::idle::{ConnectedSince, allows_takeover, renewal_timeout, safe_time};
pub(super) use self::intake::{Grant, Taker};
use self::intake::{Intake, Load};
pub(super) use self::job::{Job, JobId, JobKeys};
pub(super) use self::keys::KeyEvidence;
use self::lanes::{Lanes, MAX_FOLLOWERS};
pub(super) use self::ledger::Borrower;
use self::ledger::{Ledger, Start};
use self::pace::Pace;
use self::queue::Queue;
use self::settlements::Settlements;
pub(super) use self::settlements::{Settled, Settlement, Try};

use self::turns::Turns;
pub(super) use self::turns::weight;
use crate::entry::EntryId;
use crate::options::Options;
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{ConsumerRole, KeyNews, OrderQuestion, SCRIPT_BYTES, Terms};

/// A process that finishes more entries than this in a second gets through a backlog about as fast as it could set it
/// aside.
const FASTER_THAN_SETTING_ASIDE: usize = 20_000;

/// The entries of a worker's last run, each with its verdict.
#[derive(Default)]
pub(super) struct Finished {
    pub(super) verdicts: Vec<(Job, Verdict)>,
    pub(super) elapsed: Duration,
}

pub(super) struct Engine {
    options: Options,
    terms: Terms,
    pub(super) ledger: Ledger,
    intake: Intake,
    pub(super) pace: Pace,
    pub(super) gate: Gate,
    lanes: Lanes,
    pub(super) turns: Turns,
    pub(super) queue: Queue,
    running: usize,
    /// For each partition.
    pub(super) settlements: Vec<Settlements>,
    agenda: Agenda,
}

/// The moves of an entry.
impl Engine {
    pub(super) fn new(options: &Options, partitions: usize, now: Instant) -> Self {
        let (terms, chooses_among_keys) = (options.terms(), options.has_key() && !options.keeps_order());
        Self {
            options: options.clone(),
            terms,
            ledger: Ledger::new(options),
            intake: Intake::new(options, partitions),
            pace: Pace::new(options.concurrency, terms.has_leases && !chooses_among_keys, now),
            gate: Gate::new(options, partitions),
            lanes: Lanes::new(options, partitions),
            turns: Turns::new(partitions),
            queue: Queue::new(options.concurrency, now),
            running: 0,
            settlements: (0..partitions).map(|_| Settlements::default()).collect(),
            agenda: Agenda::default(),
        }
    }

    #[inline]
    pub(super) fn take_wakeups(&mut self) -> impl Iterator<Item = Wakeup> {
        self.agenda.take_wakeups()
    }

    /// How many entries are held, and how many of those are running.
    pub(super) fn load(&self) -> (usize, usize) {
        (self.ledger.len(), self.running)
    }

    /// Makes this move and all that follow from it.
    #[inline(always)]
    fn route(&mut self, first: Move) {
        self.make_move(first);
        self.make_later_moves();
    }

    #[inline(always)]
    fn make_later_moves(&mut self) {
        while let Some(next) = self.agenda.next_move() {
            self.make_later_move(next);
        }
    }

    #[inline(never)]
    fn make_later_move(&mut self, next: Move) {
        self.make_move(next);
    }

    #[inline(always)]
    fn make_move(&mut self, next: Move) {
        match next {
            Move::Queue(job) => self.enqueue(job),
            Move::Settle(job, verdict) => self.settle(job, verdict),
            Move::Release { id, is_finished } => self.release(id, is_finished),
        }
    }

    /// Whether entries that will not start here go back to Redis. With NOACK they cannot, and with `order_by` later
    /// ones would overtake them.
    #[inline]
    fn hands_back(&self) -> bool {
        self.terms.has_leases && !self.terms.keeps_order
    }

    #[inline]
    fn enqueue(&mut self, job: Job) {
        let (partition, is_breaker_open) = (job.id.partition, self.gate.breaker().is_open());
        let needs_slot = self.gate.keys.applies_to(partition);
        if is_breaker_open && self.queue.ready().is_empty() {
            self.agenda.wake(Wakeup::Breaker);
        }
        if self.gate.is_closed(partition) {
            // It stays pending under our name, for the partition's next owner.
            self.agenda.push(Move::Release { id: job.id, is_finished: false });
        } else if self.gate.is_halted(partition) && self.hands_back() {
            self.agenda.hand_back([job], WaitCause::Halted);
        } else if (self.terms.keeps_order || self.terms.dedupe.is_some() || needs_slot) && job.keys.is_none() {
            self.lanes.await_admission(job, &mut self.agenda);
        } else if needs_slot && self.gate.keys.is_suspended(&job) {
            self.agenda.hand_back([job], WaitCause::KeyLimit);
        } else if needs_slot && job.key().is_some() && job.slot().is_none() {
            self.gate.keys.await_check(job, self.pace.are_runs_quick(), &mut self.agenda);
        } else {
            if is_breaker_open && !job.runs_alone && !job.is_suspect() {
                if self.gate.wants_another_than(&job) {
                    return self.agenda.hand_back([job], WaitCause::Breaker);
                }
                self.gate.pass_over_queued(&mut self.queue, &mut self.agenda);
            }
            self.queue.push(job, &mut self.agenda);
        }
    }

    #[inline]
    fn settle(&mut self, job: Job, verdict: Verdict) {
        let id = job.id;
        if job.lease.is_in_room
            && job.lane().is_some()
            && (verdict.is_acknowledged() || matches!(verdict, Verdict::Publish(_)))
        {
            self.lanes.count_caught_up(&mut self.agenda);
        }
        if self.terms.has_leases && verdict.is_acknowledged() && job.has_no_records() {
            self.settlements[id.partition].acknowledge(&job, &mut self.agenda);
        } else if !self.terms.has_leases || verdict == Verdict::Release {
            if matches!(verdict, Verdict::Wait { .. }) {
                self.ledger.note_dropped(id);
            }
            self.agenda.push(Move::Release { id, is_finished: false });
        } else if verdict == Verdict::RunAlone {
            self.ledger.end_run(id, job.entry.clone(), 0);
            self.agenda.push(Move::Queue(Job { runs_alone: true, ..job }));
        } else {
            let (entry, settlement) = (job.entry.clone(), Settlement { job, verdict, in_doubt: false });
            self.ledger.end_run(id, entry, self.settlements[id.partition].push(settlement, &mut self.agenda));
        }
    }

    #[inline]
    fn release(&mut self, id: JobId, is_finished: bool) {
        let Some((chain, redelivery)) = self.ledger.release(id) else { return };
        self.queue.end_suspect_run(id, &mut self.agenda);
        self.gate.keys.note_released(id, is_finished, &mut self.agenda);
        if self.gate.breaker().is_open() {
            self.gate.weigh(id, Evidence::None, &mut self.agenda);
        }
        if let Some(key) = chain {
            self.lanes.leave_chain(id, &key, is_finished, &mut self.agenda);
        }
        if let Some(job) = redelivery {
            self.agenda.push(if is_finished { Move::Settle(*job, Verdict::Acknowledge) } else { Move::Queue(*job) });
            return self.agenda.wake(Wakeup::Worker);
        } else if self.ledger.len() == 0 {
            self.agenda.wake(Wakeup::Empty);
        }
        self.agenda.wake(Wakeup::Released);
    }

    /// Releases what an earlier run of this task took with it when it died. Those entries are still pending in Redis.
    pub(super) fn handle_task_start(&mut self, task: Borrower, now: Instant) {
        let forgotten = std::mem::take(self.ledger.borrowed_by(task));
        match task {
            Borrower::Worker(worker) => {
                self.gate.leave(worker);
                self.running -= forgotten.len();
            }
            Borrower::Admission(_) => self.lanes.end_admission(forgotten.len()),
            Borrower::Slots(_) => self.gate.keys.end_check(forgotten.len()),
            Borrower::Settler(_) | Borrower::SettlerOfRefusals(_) => {}
        }
        for id in forgotten {
            // Later entries of its key must not overtake it, so the partition is read again from its oldest entry.
            if self.terms.keeps_order {
                self.handle_close(id.partition);
            }
            self.route(Move::Release { id, is_finished: false });
            self.offer_room(now);
        }
    }
}

/// Room for more entries, and their arrival.
impl Engine {
    #[inline]
    fn free_room(&self, now: Instant) -> usize {
        let load = Load {
            held: self.ledger.len(),
            bytes: self.ledger.bytes(),
            before_run: self.unadmitted()
                + self.lanes.followers().saturating_sub(MAX_FOLLOWERS)
                + self.queue.ready().len(),
            // With partitions, one whose node is down must not stop the others.
            before_settler: if let [only] = &self.settlements[..] { only.untried() } else { 0 },
            running: self.running,
            blocked: self.lanes.blocked().max(self.gate.keys.blocked),
            started_in_turns: self.turns.any_sets_aside().then(|| self.queue.started_lately()),
            most_at_gate: self.most_at_gate(),
        };
        self.intake.free_room(&load, &self.pace, now)
    }

    /// How many entries wait for Redis to say whether they may run.
    #[inline]
    fn unadmitted(&self) -> usize {
        self.lanes.unadmitted() + self.gate.keys.unchecked()
    }

    #[inline]
    fn most_at_gate(&self) -> Option<usize> {
        let starting_soon =
            || self.pace.for_distance(self.options.batch.unwrap_or(1) + self.queue.started_lately() / 2);
        self.gate.holds_runs_back().then(|| self.gate.most_queued(starting_soon()))
    }

    fn room_for_passing(&self) -> usize {
        let unadmitted = if self.gate.breaker().is_open() { 0 } else { self.unadmitted() };
        let passing = self.ledger.len().saturating_sub(unadmitted + self.queue.ready().len() + self.running);
        self.intake.room_for_passing(self.ledger.len(), passing, &self.pace)
    }

    #[inline]
    fn offer_room(&mut self, now: Instant) {
        let may_pass = (self.turns.any_sets_aside() || self.gate.breaker().stride() > 0) && self.room_for_passing() > 0;
        if may_pass || (self.intake.is_anyone_in_line() && self.free_room(now) > 0) {
            self.agenda.wake(Wakeup::Room);
        }
    }

    /// Reserves room for up to `most` entries, if this taker is next. It waits in line until [`Self::handle_left_line`].
    pub(super) fn poll_room(&mut self, taker: Taker, most: usize, now: Instant) -> Option<Grant> {
        let (is_reader, is_open) = (taker.role == ConsumerRole::Reader, self.gate.allows_intake(taker.partition));
        let most_passing = match self.gate.breaker().is_open() {
            // Several reads are in flight at once, and together they must not pass over more than the stride.
            true => self.gate.breaker().stride().saturating_sub(self.intake.reserved_for_passing()),
            false if self.turns.sets_aside(taker.partition) => usize::MAX,
            false => 0,
        };
        let is_for_passing = is_reader && most_passing > 0;
        let is_in_line = is_open
            && !is_for_passing
            && !(is_reader && (self.lanes.holds_reader() || self.turns.is_full(taker.partition)));
        let free = match is_for_passing {
            true if is_open && !self.turns.is_full(taker.partition) => self.room_for_passing().min(most_passing),
            false if is_in_line && self.intake.is_next(taker) => self.free_room(now),
            _ => 0,
        };
        // A taker that is held back leaves the line, and the one behind it may be next now.
        if self.intake.set_in_line(taker, is_in_line) && !is_in_line {
            self.offer_room(now);
        }
        let (entries, bytes) =
            (free.min(most), self.options.read_ahead_bytes.saturating_sub(self.ledger.bytes()).max(1));
        (entries > 0).then(|| self.intake.reserve(taker, Grant { entries, bytes, is_for_passing }))
    }

    pub(super) fn handle_left_line(&mut self, taker: Taker, now: Instant) {
        self.intake.set_in_line(taker, false);
        self.offer_room(now);
    }

    pub(super) fn handle_room_returned(&mut self, grant: Grant, now: Instant) {
        self.intake.give_back(grant);
        self.offer_room(now);
    }

    /// Whether an entry of this size fits, or would be alone.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.ledger.bytes().saturating_add(bytes) <= self.options.read_ahead_bytes || self.ledger.len() == 0
    }

    /// Takes the entries that a command sent at `asked` has delivered.
    pub(super) fn handle_delivery(&mut self, jobs: impl IntoIterator<Item = Job>, asked: Instant, now: Instant) {
        let (mut count, mut bytes, has_worker) = (0, 0, self.is_queue_being_run(now));
        for job in jobs {
            if let Some(job) = self.ledger.hold(job, asked, now) {
                (count, bytes) = (count + 1, bytes + job.entry.size());
                self.gate.keys.note_checked(&job);
                self.route(Move::Queue(job));
            }
        }
        self.pace.arrived(count, bytes);
        if !has_worker && !self.queue.ready().is_empty() {
            self.agenda.wake(Wakeup::Worker);
        }
    }

    /// The same for entries that were read to pass through, each with its `fair_by` key. One runs at once only if a worker
    /// would otherwise be idle, or if it is the last and so may be an open breaker's next trial.
    pub(super) fn handle_passing(&mut self, jobs: Vec<(Arc<str>, Job)>, asked: Instant, now: Instant) {
        self.pace.arrived(jobs.len(), jobs.iter().map(|(_, job)| job.entry.size()).sum());
        self.gate.count_passed_over(jobs.iter().map(|(_, job)| weight(job.entry.size()) as usize).sum());
        let next_trial = jobs.last().map(|(_, job)| job.id).filter(|_| self.gate.breaker().is_open());
        for (key, job) in jobs {
            let Some(job) = self.ledger.hold(job, asked, now) else { continue };
            let busy = self.unadmitted() + self.queue.ready().len() + self.running;
            let can_start = busy < self.options.concurrency && !self.gate.holds_runs_back();
            if can_start || Some(job.id) == next_trial || !self.options.takes_turns() {
                self.route(Move::Queue(job));
            } else {
                self.turns.count_one_more(job.id.partition, job.entry.size());
                let keys = Some(Box::new(JobKeys { key: Some(key), ..JobKeys::default() }));
                self.route(Move::Settle(Job { keys, ..job }, Verdict::hand_back(WaitCause::Turn)));
            }
        }
        if !self.queue.ready().is_empty() {
            self.agenda.wake(Wakeup::Worker);
        }
    }

    /// Decides anew where to set entries aside, and returns the partitions whose entries Redis should count.
    pub(super) fn poll_turns(&mut self, now: Instant) -> Vec<usize> {
        // Keys take turns one entry at a time, which would leave batches empty.
        let are_runs_slow =
            self.options.batch.is_none() && (self.options.needs_permits() || !self.pace.are_runs_tiny());
        self.agenda.wake(Wakeup::Room);
        self.turns.decide(are_runs_slow && self.pace.ended_a_second(now) < FASTER_THAN_SETTING_ASIDE, now)
    }
}

/// Admission, for `dedupe` and `order_by`.
impl Engine {
    pub(super) fn poll_admission(&mut self, partition: usize, most: usize) -> Option<Page> {
        let page = self.lanes.take_page(partition, most)?;
        self.ledger.borrowed_by(Borrower::Admission(partition)).extend(page.jobs().map(|job| job.id));
        Some(page)
    }

    /// An entry whose keys could not be read is no longer ours.
    pub(super) fn handle_keys_read(&mut self, page: &mut Page) {
        for (job, verdict) in &mut page.0 {
            *verdict = job.keys.is_none().then_some(Verdict::Release);
            if job.lane().is_some() {
                self.ledger.note_chain(job);
                self.lanes.join_chain(job, false);
            }
        }
    }

    /// Also returns how many bytes may come back with the answers.
    pub(super) fn poll_order_questions(&mut self, partition: usize, page: &Page) -> (Vec<OrderQuestion>, usize) {
        let room = (self.options.read_ahead.unwrap_or(usize::MAX) / 2)
            .saturating_sub(self.ledger.len() + self.intake.reserved());
        let bytes = (self.options.read_ahead_bytes / 2).saturating_sub(self.ledger.bytes()).min(SCRIPT_BYTES);
        // A key at its limit sends its followers back to Redis each time.
        let of_one_key =
            self.pace.entries_of_one_key().min(if self.gate.keys.applies_to(partition) { 16 } else { usize::MAX });
        (self.lanes.questions(partition, page, room, of_one_key), bytes)
    }

    /// Holds the entries that came back with the answers, and adds them to the page.
    pub(super) fn handle_followers(&mut self, page: &mut Page, followers: Vec<Job>, asked: Instant) {
        for job in followers {
            let Some(job) = self.ledger.hold(job, asked, asked) else { continue };
            self.ledger.borrowed_by(Borrower::Admission(job.id.partition)).push(job.id);
            self.ledger.note_chain(&job);
            self.lanes.join_chain(&job, true);
            page.0.push((job, None));
        }
    }

    pub(super) fn handle_admitted(&mut self, partition: usize, Page(entries): Page, now: Instant) {
        let blocked = entries.iter().filter(|(_, verdict)| matches!(verdict, Some(Verdict::Wait { .. }))).count();
        self.lanes.end_admission(std::mem::take(self.ledger.borrowed_by(Borrower::Admission(partition))).len());
        for (job, verdict) in entries {
            let next = match verdict {
                _ if self.gate.is_closed(partition) => Some(Move::Release { id: job.id, is_finished: false }),
                Some(verdict) => Some(Move::Settle(job, verdict)),
                None => self.lanes.admit(job),
            };
            next.into_iter().for_each(|next| self.route(next));
        }
        self.lanes.count_blocked(blocked, self.ledger.len());
        if self.lanes.needs_spill(self.ledger.bytes()) {
            self.agenda.wake(Wakeup::Crowded);
        }
        self.agenda.wake(Wakeup::Worker);
        self.offer_room(now);
    }

    /// Whether some keys hold up all others, so that [`Self::handle_spill`] is to follow in a moment.
    pub(super) fn poll_crowded(&mut self) -> Option<()> {
        self.lanes.needs_spill(self.ledger.bytes()).then(|| self.lanes.prepare_spill())
    }

    pub(super) fn handle_spill(&mut self) {
        let has_idle_worker = self.queue.ready().is_empty() && self.running < self.options.concurrency;
        self.lanes.spill(self.ledger.bytes(), has_idle_worker, &mut self.agenda);
        self.make_later_moves();
        self.agenda.wake(Wakeup::Room);
    }
}

/// The limits of each key.
impl Engine {
    pub(super) fn poll_slots(&mut self, partition: usize, most: usize) -> Option<Vec<Job>> {
        let page = self.gate.keys.take_page(partition, most)?;
        self.ledger.borrowed_by(Borrower::Slots(partition)).extend(page.iter().map(|job| job.id));
        Some(page)
    }

    pub(super) fn handle_followers_stalled(&mut self) {
        self.gate.keys.ask_for_all(&mut self.agenda);
    }

    /// Takes each entry with its slot, or with the verdict that it gets in place of a run.
    pub(super) fn handle_slots(&mut self, partition: usize, Page(entries): Page, now: Instant) {
        let blocked = entries.iter().filter(|(_, verdict)| verdict.is_some()).count();
        self.gate.keys.end_check(std::mem::take(self.ledger.borrowed_by(Borrower::Slots(partition))).len());
        for (job, verdict) in entries {
            self.gate.keys.note_checked(&job);
            match verdict {
                Some(verdict) if !self.gate.is_closed(partition) => self.route(Move::Settle(job, verdict)),
                _ => self.route(Move::Queue(job)),
            }
        }
        self.gate.keys.blocked = if self.ledger.len() < MAX_FOLLOWERS { blocked } else { 0 };
        self.agenda.wake(Wakeup::Worker);
        self.offer_room(now);
    }

    /// Takes the end of a run. Returns what to tell Redis about its key, and whether a failure uses an attempt.
    pub(super) fn handle_key_evidence(
        &mut self,
        job: &Job,
        evidence: KeyEvidence,
        now: Instant,
    ) -> (Option<KeyNews>, bool) {
        let (was_suspended, answer) = (self.gate.keys.is_suspended(job), self.gate.keys.weigh(job, evidence, now));
        if !was_suspended && self.gate.keys.is_suspended(job) {
            let stays = |other: &Job| other.keys.is_some() && other.key() != job.key();
            self.queue.remove_all_but(stays).into_iter().for_each(|other| self.agenda.push(Move::Queue(other)));
            self.make_later_moves();
        }
        answer
    }
}

/// The gate.
impl Engine {
    /// Sends every entry that has not started through the gate again, after the gate has changed.
    fn pass_gate_again(&mut self) {
        self.queue.drain().for_each(|job| self.agenda.push(Move::Queue(job)));
        self.make_later_moves();
        self.agenda.wake_all(&[Wakeup::Worker, Wakeup::Room, Wakeup::Suspects, Wakeup::Released]);
    }

    pub(super) fn handle_stop(&mut self) {
        self.gate.stop();
        if self.terms.keeps_order {
            (0..self.settlements.len()).for_each(|partition| self.handle_close(partition));
        }
        self.pass_gate_again();
    }

    pub(super) fn handle_pause(&mut self, partition: usize, is_paused: bool) {
        if self.gate.set_paused(partition, is_paused) {
            self.agenda.wake(Wakeup::Gate(partition));
            self.pass_gate_again();
        }
    }

    /// Releases every entry of an ordered partition that has not started. They stay pending, for its next owner.
    pub(super) fn handle_close(&mut self, partition: usize) {
        self.gate.close(partition);
        self.agenda.wake(Wakeup::Gate(partition));
        self.lanes.drain(partition).for_each(|job| self.agenda.push(Move::Queue(job)));
        self.pass_gate_again();
    }

    pub(super) fn handle_throttle(&mut self, is_throttled: bool) {
        self.gate.set_throttled(is_throttled);
        self.agenda.wake_all(&[Wakeup::Worker, Wakeup::Room, Wakeup::Breaker]);
    }

    /// Takes the end of a run of a handler that has a breaker. Returns whether a failure uses an attempt.
    pub(super) fn handle_evidence(&mut self, id: JobId, evidence: Evidence) -> bool {
        self.gate.weigh(id, evidence, &mut self.agenda)
    }

    pub(super) fn poll_breaker(&mut self) -> Duty {
        self.gate.poll_breaker(&self.queue)
    }

    pub(super) fn handle_breaker(&mut self, news: BreakerNews) {
        self.gate.tell_breaker(news, &mut self.queue, &mut self.agenda);
        self.make_later_moves();
    }
}

/// Runs.
impl Engine {
    /// Moves the entries of a worker's next run to `jobs`: one entry, or a batch.
    #[inline]
    pub(super) fn poll_run(&mut self, worker: usize, jobs: &mut Vec<Job>, may_linger: bool, now: Instant) -> NextRun {
        let (batch, is_gated) = (self.options.batch.unwrap_or(1), self.gate.holds_runs_back());
        let is_filling = is_gated && self.batch_fills_until(now).is_some();
        if is_gated && let Some(next) = self.gate.stop_worker(worker, &mut self.queue, is_filling, &mut self.agenda) {
            return next;
        } else if let Some(until) = self.batch_fills_until(now) {
            return NextRun::Fill(until);
        }
        let could_be_fuller = (1..batch).contains(&self.queue.ready().len()) && self.intake.reserved() > 0;
        // Behind a gate, a permit would expire meanwhile.
        if may_linger && could_be_fuller && !is_gated && self.options.batch_wait.is_none() {
            return NextRun::Linger;
        }
        // One script settles a run with outputs, and it can reach only one partition.
        let may_mix_partitions = !self.options.output;
        if !may_mix_partitions && batch > 1 && self.settlements.len() > 1 {
            self.queue.gather_first_partition(batch * self.settlements.len());
        }
        let trial = self.gate.breaker().on_trial();
        let may_join = |first: &Job, job: &Job| {
            first.may_join_a_batch()
                && job.may_join_a_batch()
                && (may_mix_partitions || first.id.partition == job.id.partition)
        };
        while jobs.len() < batch
            && let Some(job) = self.queue.pop_if(|job| {
                jobs.first().is_none_or(|first| may_join(first, job)) && trial.is_none_or(|id| job.id == id)
            })
        {
            let id = job.id;
            match self.start(id, now) {
                Start::Allowed => {
                    self.ledger.borrowed_by(Borrower::Worker(worker)).push(id);
                    self.running += 1;
                    self.queue.count_start();
                    jobs.push(job);
                    continue;
                }
                Start::Unconfirmed => {
                    self.agenda.wake(Wakeup::Renewal(id.partition));
                    self.queue.wait_for_renewal(job);
                }
                Start::Superseded => self.route(Move::Release { id, is_finished: false }),
            }
            self.offer_room(now);
        }
        if is_gated {
            self.offer_room(now);
        }
        match jobs.is_empty() {
            true => NextRun::Wait,
            false => {
                NextRun::Start { more_are_queued: !self.queue.ready().is_empty(), is_stopping: self.gate.is_stopping() }
            }
        }
    }

    #[inline]
    fn start(&mut self, id: JobId, now: Instant) -> Start {
        self.ledger.start(id, self.terms.has_leases, self.gate.is_owned(id.partition, now), now)
    }

    /// For an entry that has had to wait between [`Self::poll_run`] and its call.
    pub(super) fn may_still_run(&mut self, id: JobId, now: Instant) -> bool {
        matches!(self.start(id, now), Start::Allowed)
    }

    /// The end of `batch_wait`, if the next batch should wait for more entries.
    #[inline]
    fn batch_fills_until(&self, now: Instant) -> Option<Instant> {
        let (wait, first, queued) = (self.options.batch_wait?, self.queue.ready().front()?, self.queue.ready().len());
        let until = self.ledger.arrival_of(first.id)? + self.options.wait(wait);
        let is_out_of_room = self.ledger.bytes() + self.pace.entry_size() > self.options.read_ahead_bytes
            || self.options.read_ahead.is_some_and(|most| self.ledger.len() >= most);
        // Room that running entries take will be free again.
        let is_full = Some(queued) >= self.options.batch || (is_out_of_room && self.ledger.len() == queued);
        (now < until && !is_full && first.may_join_a_batch() && !self.gate.is_stopping()).then_some(until)
    }

    #[inline]
    pub(super) fn handle_finished(&mut self, worker: usize, finished: &mut Finished, now: Instant) {
        if finished.verdicts.is_empty() {
            return;
        }
        self.ledger.borrowed_by(Borrower::Worker(worker)).clear();
        self.running -= finished.verdicts.len();
        self.pace.ran(finished.verdicts.len(), finished.elapsed, now);
        finished.verdicts.drain(..).for_each(|(job, verdict)| self.route(Move::Settle(job, verdict)));
        if self.gate.is_stopping() {
            self.agenda.wake(Wakeup::Released);
        }
        self.offer_room(now);
    }

    /// Whether the queue holds enough work to be worth waking one more worker. Behind a gate it never does: the woken
    /// worker could start nothing, and would only wake the next.
    pub(super) fn needs_another_worker(&self) -> bool {
        self.queue.ready().len() > self.options.batch.unwrap_or(1)
            && !self.pace.are_runs_tiny()
            && !self.gate.holds_runs_back()
    }

    /// Whether a worker is getting through the queue so quickly that a second one would only contend with it. A worker
    /// that waits for its batch to fill, or at the gate, is not.
    fn is_queue_being_run(&self, now: Instant) -> bool {
        let may_be_waiting = self.options.batch.is_some() || self.gate.holds_runs_back();
        !self.queue.ready().is_empty()
            && !may_be_waiting
            && self.pace.are_runs_tiny()
            && self.pace.has_run_just_ended(now)
    }

    pub(super) fn have_runs_ended(&self) -> bool {
        self.running == 0 && self.queue.ready().is_empty()
    }

    pub(super) fn handle_suspect_permit(&mut self) {
        if let Some(job) = self.queue.begin_suspect_run() {
            self.route(Move::Queue(job));
            self.agenda.wake_all(&[Wakeup::Worker, Wakeup::Suspects]);
        }
    }

    /// Queues the entries again that waited for this partition's leases or ownership to be renewed.
    pub(super) fn handle_renewal_done(&mut self, partition: usize) {
        self.queue.end_wait_for_renewal(partition);
        // This also covers the case that the worker which was to take the queue is stuck in a run.
        if !self.queue.ready().is_empty() {
            self.agenda.wake(Wakeup::Worker);
        }
    }

    /// Hands back queued entries that will not start soon. Those of the next run at the gate stay, since they would only
    /// be taken again.
    pub(super) fn handle_tick(&mut self, now: Instant) {
        let keeps_all = !self.hands_back() || self.batch_fills_until(now).is_some();
        let least_kept = if keeps_all { usize::MAX } else { self.most_at_gate().unwrap_or(0) };
        self.agenda.hand_back(self.queue.take_surplus(least_kept, now), WaitCause::Surplus);
        self.make_later_moves();
    }
}

/// Settling.
impl Engine {
    pub(super) fn handle_acknowledged(&mut self, partition: usize, sent: &[EntryId], now: Instant) {
        self.settlements[partition].remove_acks(sent.len());
        for id in sent.iter().map(|&id| JobId { partition, entry_ref: id.into() }) {
            // The heartbeat may have put it into the room meanwhile, and then it has to leave that too.
            match self.ledger.take_if_entered_room(id) {
                Some(job) => self.route(Move::Settle(job, Verdict::Acknowledge)),
                None => self.route(Move::Release { id, is_finished: true }),
            }
        }
        self.offer_room(now);
    }

    pub(super) fn poll_settlements(&mut self, partition: usize, which: Try) -> Option<Vec<Settlement>> {
        let page = self.settlements[partition].take_page(which, self.gate.is_stopping())?;
        self.ledger.borrowed_by(which.borrower(partition)).extend(page.iter().map(|it| it.job.id));
        Some(page)
    }

    pub(super) fn handle_settled(&mut self, partition: usize, which: Try, settled: Settled, now: Instant) {
        self.ledger.borrowed_by(which.borrower(partition)).clear();
        settled.answered.into_iter().for_each(|(id, is_finished)| self.route(Move::Release { id, is_finished }));
        for settlement in settled.refused {
            // Other suspects must not wait for as long as Redis refuses this one's settlement.
            self.queue.end_suspect_run(settlement.job.id, &mut self.agenda);
            self.settlements[partition].push_refused(settlement);
            self.agenda.wake(Wakeup::Settlements(partition));
        }
        self.offer_room(now);
    }
}
