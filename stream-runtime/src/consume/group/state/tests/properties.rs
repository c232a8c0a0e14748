//! Drives the state with seeded sequences of events, and checks its promises after each.
//!
//! A simulated duty that has found nothing to do polls again only after its wakeup, so a missing wakeup shows as a
//! sequence that never finishes.

use std::collections::HashSet;

use fastrand::Rng;

use super::*;
use crate::consume::group::breaker::{Duty, Evidence};
use crate::report::EventKind;
use crate::store::group::{OrderQuestion, Owner};

const ENTRIES: usize = 14;
const IDLE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Unread,
    Pending,
    Waiting,
    Done,
}

/// What the duties would learn about an entry from Redis. Its index is its id.
#[derive(Clone, Copy, Debug)]
struct Stored {
    partition: usize,
    key: u8,
    place: Place,
    deliveries: u64,
    has_ticket: bool,
}

#[derive(Default)]
struct Duties {
    /// The page in admission, and Redis's answer once that has been given.
    admitting: Vec<Job>,
    answers: Option<Vec<Option<Verdict>>>,
    questions: Vec<OrderQuestion>,
    followers: Vec<Job>,
    settling: [Vec<Settlement>; 2],
}

struct World {
    rng: Rng,
    now: Instant,
    state: State,
    stored: Vec<Stored>,
    duties: Vec<Duties>,
    workers: Vec<Vec<Job>>,
    idle_workers: Vec<usize>,
    has_worker_wakeup: bool,
    /// The workers that wait for a permit.
    at_gate: HashSet<usize>,
    is_fair: bool,
    /// What Redis has.
    is_breaker_open: bool,
    /// The duties that wait for a wakeup, each with a number that tells it from others with the same wakeup.
    asleep: HashSet<(Wakeup, usize)>,
    has_faults: bool,
}

fn index(id: JobId) -> usize {
    id.entry_ref.id.millis() as usize
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let (partitions, concurrency) = (rng.usize(1..3), rng.usize(1..4));
        let mut options = Options::new().idle(IDLE).concurrency(concurrency);
        options.batch = rng.bool().then(|| rng.usize(1..4));
        options.read_ahead = rng.bool().then(|| rng.usize(1..8));
        options.read_ahead_bytes = [1, 40, 1 << 20][rng.usize(..3)];
        match seed % 4 {
            0 => options = options.noack(),
            1 => options = options.dedupe(IDLE),
            2 => options.ordered = true,
            _ => {}
        }
        options.limit = rng.bool().then(String::new);
        options.breaker = (rng.bool() && !seed.is_multiple_of(4)).then(|| rng.u32(1..3));
        let unread = |_| Stored {
            partition: rng.usize(..partitions),
            key: rng.u8(..3),
            place: Place::Unread,
            deliveries: 0,
            has_ticket: false,
        };
        Self {
            stored: (0..ENTRIES).map(unread).collect(),
            state: State::new(&options, modes::of(&options).rules, partitions, now),
            duties: (0..partitions).map(|_| Duties::default()).collect(),
            workers: (0..concurrency).map(|_| Vec::new()).collect(),
            idle_workers: Vec::new(),
            has_worker_wakeup: false,
            at_gate: HashSet::new(),
            is_fair: seed % 2 == 1 && options.batch.is_none() && rng.bool(),
            is_breaker_open: false,
            asleep: HashSet::new(),
            has_faults: true,
            rng,
            now,
        }
    }

    fn id(&self, at: usize) -> JobId {
        JobId { partition: self.stored[at].partition, entry_ref: entry_ref(at as u64) }
    }

    fn earlier_of_key(&self, at: usize) -> impl Iterator<Item = &Stored> {
        let Stored { partition, key, .. } = self.stored[at];
        self.stored[..at]
            .iter()
            .filter(move |other| (other.partition, other.key) == (partition, key) && other.place != Place::Done)
    }

    fn is_behind_a_waiting_entry(&self, at: usize) -> bool {
        self.state.rules.keeps_order && self.earlier_of_key(at).any(|earlier| earlier.has_ticket)
    }

    fn by_chance(&mut self, one_in: u8) -> bool {
        self.has_faults && self.rng.u8(..one_in) == 0
    }

    fn poll<T>(&mut self, duty: (Wakeup, usize), poll: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        let found = self.asleep.insert(duty).then(|| poll(&mut self.state))??;
        self.asleep.remove(&duty);
        Some(found)
    }

    fn deliver(&mut self, entries: &[usize], reads_on: bool) {
        for &at in entries {
            let (id, stored) = (self.id(at), &mut self.stored[at]);
            stored.deliveries += 1;
            stored.place = if self.state.rules.has_leases { Place::Pending } else { Place::Done };
            let job = Job { id, ..delivered(stored.deliveries, at as u64) };
            match reads_on {
                true => self.state.handle_read_on(vec![(stored.key.to_string().into(), job)], self.now, self.now),
                false => self.state.handle_delivery([job], self.now, self.now),
            }
        }
    }

    /// Takes what is pending and not held before anything else, as a sweep or a new owner does.
    fn take_in(&mut self, partition: usize) {
        let taker = Taker { partition, owner: Owner::Reader };
        if self.state.gate.partitions[partition].is_closed {
            self.state.handle_left_line(taker, self.now);
            self.asleep.remove(&(Wakeup::Room, partition));
            if !self.state.holds_any_of(partition) {
                self.state.handle_open(partition, 1);
            }
            return;
        }
        let find = |place| {
            let is_free = |at: &usize| place != Place::Waiting || !self.is_behind_a_waiting_entry(*at);
            let is_there = |at: &usize| (self.stored[*at].partition, self.stored[*at].place) == (partition, place);
            Vec::from_iter((0..ENTRIES).filter(is_there).filter(is_free).filter(|at| {
                !self.state.is_held(self.id(*at))
                    && !self.duties[partition].followers.iter().any(|job| index(job.id) == *at)
            }))
        };
        let mut sources = [Place::Pending, Place::Waiting, Place::Unread].map(find);
        self.rng.shuffle(&mut sources[1..]);
        let (found, now) = (sources.into_iter().find(|found| !found.is_empty()).unwrap_or_default(), self.now);
        if let Some(grant) = self.poll((Wakeup::Room, partition), |state| state.poll_room(taker, ENTRIES, now)) {
            self.state.handle_left_line(taker, now);
            assert!(!self.state.gate.is_throttled, "a throttled group reads");
            self.deliver(&found[..grant.entries.min(found.len())], grant.reads_on);
            self.state.handle_room_returned(grant, now);
        }
    }

    fn admit(&mut self, partition: usize) {
        let (mut jobs, keeps_order) =
            (std::mem::take(&mut self.duties[partition].admitting), self.state.rules.keeps_order);
        if let Some(mut answers) = self.duties[partition].answers.take() {
            jobs.extend(self.state.handle_followers(
                partition,
                std::mem::take(&mut self.duties[partition].followers),
                self.now,
            ));
            answers.resize(jobs.len(), None);
            return self.state.handle_admitted(partition, jobs.into_iter().zip(answers), self.now);
        } else if jobs.is_empty() {
            jobs = self
                .poll((Wakeup::Admission(partition), 0), |state| state.poll_admission(partition, 4))
                .unwrap_or_default();
            for job in &mut jobs {
                let order = keeps_order.then(|| self.stored[index(job.id)].key.to_string().into());
                job.keys = Some(Box::new(JobKeys { order, ..JobKeys::default() }));
            }
            self.state.handle_keys_read(&jobs);
            self.duties[partition].questions = self.state.poll_order_questions(partition, &jobs).0;
            self.duties[partition].questions.sort_by_key(|question| question.ids[0]);
        } else {
            let mut answers =
                Vec::from_iter(jobs.iter().map(|_| (self.by_chance(8) && !keeps_order).then_some(Verdict::Duplicate)));
            for question in std::mem::take(&mut self.duties[partition].questions) {
                let first_waiting = self.check_order(partition, &question);
                for (job, answer) in
                    jobs.iter_mut().zip(&mut answers).filter(|(job, _)| job.order_key() == Some(&question.key))
                {
                    *answer = (first_waiting < index(job.id)).then_some(Verdict::HAND_BACK);
                    job.keys.as_mut().unwrap().stored_ticket = self.stored[index(job.id)].has_ticket.then(String::new);
                }
            }
            self.duties[partition].answers = Some(answers);
        }
        self.duties[partition].admitting = jobs;
    }

    /// Does what `check_order.lua` does, and returns the first entry that still waits.
    fn check_order(
        &mut self,
        partition: usize,
        OrderQuestion { key, ids, after, most_followers }: &OrderQuestion,
    ) -> usize {
        let (mut is_moving, mut claimed) = (after.is_some(), 0);
        for at in after.map_or(0, |id| id.millis() as usize + 1)..ENTRIES {
            let (id, stored) = (self.id(at), &mut self.stored[at]);
            if (stored.partition, &*stored.key.to_string(), stored.has_ticket) != (partition, key, true)
                || stored.place == Place::Done
            {
                continue;
            } else if ids.contains(&id.entry_ref.id) {
                is_moving = true;
            } else if is_moving && claimed < *most_followers && stored.place == Place::Waiting && stored.deliveries < 2
            {
                (stored.place, stored.deliveries, claimed) = (Place::Pending, stored.deliveries + 1, claimed + 1);
                let keys =
                    JobKeys { idempotency: None, order: Some(Arc::clone(key)), stored_ticket: Some(String::new()) };
                self.duties[partition].followers.push(Job {
                    id,
                    keys: Some(Box::new(keys)),
                    ..delivered(stored.deliveries, at as u64)
                });
            } else {
                return at;
            }
        }
        ENTRIES
    }

    fn work(&mut self, worker: usize) {
        if self.idle_workers.contains(&worker) || (self.at_gate.contains(&worker) && self.by_chance(2)) {
            return;
        }
        let (mut jobs, has_leases) = (std::mem::take(&mut self.workers[worker]), self.state.rules.has_leases);
        let verdict = match self.by_chance(3) {
            true if !has_leases => Verdict::Release,
            true if jobs.len() > 1 => Verdict::RunAlone,
            true => Verdict::Retry(SECOND),
            false => Verdict::Acknowledge,
        };
        if let Some(job) = jobs.first().filter(|_| self.state.options.breaker.is_some()) {
            let fails = matches!(verdict, Verdict::Retry(_))
                .then(|| Evidence::Fails { alert: Box::new(EventKind::Started), is_retry: false });
            self.state.handle_evidence(job.id, fails.unwrap_or(Evidence::Works));
        }
        let has_permit = self.at_gate.remove(&worker);
        let verdicts = jobs.drain(..).map(|job| (job, verdict.clone())).collect();
        self.state.handle_finished(worker, &mut Finished { verdicts, elapsed: Duration::from_micros(50) }, self.now);
        match self.state.poll_run(worker, &mut jobs, false, self.now) {
            NextRun::Start { more_are_queued, .. } => self.has_worker_wakeup |= more_are_queued,
            NextRun::GetPermit { more_are_queued } => {
                self.has_worker_wakeup |= more_are_queued;
                self.at_gate.insert(worker);
            }
            _ => self.idle_workers.push(worker),
        }
        let gate = &self.state.gate;
        for job in &jobs {
            assert!(!gate.is_throttled && has_permit == gate.needs_permits, "a run has passed the gate");
            assert!(!gate.breaker.is_open() || gate.breaker.on_trial() == Some(job.id), "a run is no trial");
        }
        assert!(jobs.len() <= self.state.options.batch.unwrap_or(1));
        for at in jobs.iter().map(|job| index(job.id)) {
            assert!(!has_leases || self.stored[at].place != Place::Done, "entry {at} runs after its acknowledgement");
            assert!(!self.state.rules.keeps_order || self.earlier_of_key(at).count() == 0, "entry {at} overtakes");
        }
        self.workers[worker] = jobs;
    }

    /// The breaker's task, with a Redis that grants or skips every trial at once.
    fn follow_breaker(&mut self) {
        match self.state.poll_breaker() {
            Duty::Open(_) => self.is_breaker_open = true,
            Duty::EndTrial { evidence: Evidence::Works, .. } => self.is_breaker_open = false,
            Duty::AskForTrial(id) if self.is_breaker_open && self.by_chance(3) => self.state.handle_tried_before(id),
            Duty::AskForTrial(id) if self.is_breaker_open => self.state.handle_trial(id, self.rng.bool()),
            _ => {}
        }
        self.state.handle_breaker(self.is_breaker_open, self.now);
        if self.is_breaker_open && self.by_chance(4) {
            self.state.handle_round(0, 0);
        }
    }

    /// The task of `fair_by`. Without faults the reader has caught up, and so stops reading on.
    fn keep_turns(&mut self, partition: usize) {
        self.state.handle_page(partition, self.has_faults, self.now - SECOND);
        self.state.handle_set_aside_count(partition, 0);
        self.state.poll_turns(self.now);
    }

    fn acknowledge(&mut self, partition: usize) {
        if let Some(acks) = self.poll((Wakeup::Acks(partition), 0), |state| state.poll_acks(partition)) {
            acks.ids.iter().for_each(|id| self.stored[id.millis() as usize].place = Place::Done);
            self.state.handle_acknowledged(partition, &acks, self.now);
        }
    }

    fn settle(&mut self, partition: usize, retries: bool) {
        let (page, mut settled) =
            (std::mem::take(&mut self.duties[partition].settling[usize::from(retries)]), Settled::default());
        if page.is_empty() {
            let page = self.poll((Wakeup::Settlements(partition), retries.into()), |state| {
                state.poll_settlements(partition, retries)
            });
            return self.duties[partition].settling[usize::from(retries)] = page.unwrap_or_default();
        }
        for settlement in page {
            let (is_refused, is_success) = (self.by_chance(5), settlement.verdict.is_acknowledged());
            let is_reply_lost = !is_success && self.by_chance(3);
            let stored = &mut self.stored[index(settlement.job.id)];
            if is_refused {
                settled.refused.push(settlement);
                continue;
            } else if is_success {
                stored.place = Place::Done;
            } else if (stored.place, stored.deliveries) == (Place::Pending, settlement.job.lease.deliveries) {
                (stored.place, stored.has_ticket) = (Place::Waiting, true);
            }
            match is_reply_lost {
                true => settled.refused.push(settlement),
                false => settled.answered.push((settlement.job.id, is_success)),
            }
        }
        self.state.handle_settled(partition, retries, settled, self.now);
    }

    fn renew(&mut self, partition: usize) {
        if !self.asleep.insert((Wakeup::Renewal(partition), 0)) {
            return;
        }
        let status = |(entry_ref, lease): (EntryRef, Lease)| {
            let Stored { place, deliveries, .. } = self.stored[entry_ref.id.millis() as usize];
            ((entry_ref, lease), if (place, deliveries) == (Place::Pending, lease.deliveries) { Held } else { Lost })
        };
        let found = Vec::from_iter(self.state.poll_renewals(partition, IDLE / 3, self.now).into_iter().map(status));
        self.state.handle_renewed(partition, found, (self.now, self.now));
        self.state.handle_renewal_done(partition);
    }

    fn disturb(&mut self, partition: usize, worker: usize) {
        let (at, keeps_order) = (self.rng.usize(..ENTRIES), self.state.rules.keeps_order);
        let dead_task = match self.rng.u8(..11) {
            9 => return self.state.handle_throttle(self.rng.u8(..3) == 0),
            10 => return self.is_breaker_open = self.state.options.breaker.is_some() && self.rng.bool(),
            0 => return self.now += IDLE,
            1 => return self.state.handle_pause(partition, self.rng.bool()),
            2 if keeps_order => return self.state.handle_close(partition),
            2 | 3 if !keeps_order && self.stored[at].place == Place::Pending && self.state.is_held(self.id(at)) => {
                return self.deliver(&[at], false);
            }
            3 if keeps_order => return self.state.handle_spill(),
            8 => return self.state.handle_tick(self.now),
            4 if !self.idle_workers.contains(&worker) => {
                self.workers[worker].clear();
                self.at_gate.remove(&worker);
                Borrower::Worker(worker)
            }
            5 => {
                self.duties[partition] =
                    Duties { settling: std::mem::take(&mut self.duties[partition].settling), ..Duties::default() };
                Borrower::Admission(partition)
            }
            6 => {
                self.duties[partition].settling[at % 2].clear();
                Borrower::Settler { partition, retries: at % 2 == 1 }
            }
            7 if self.by_chance(6) => return self.state.handle_stop(),
            _ => return,
        };
        self.state.handle_task_start(dead_task, self.now);
    }

    fn step(&mut self) {
        let (partition, worker) = (self.rng.usize(..self.duties.len()), self.rng.usize(..self.workers.len()));
        match self.rng.u8(..14) {
            12 => self.follow_breaker(),
            13 if self.is_fair => self.keep_turns(partition),
            0 | 1 => self.take_in(partition),
            2 | 3 => self.admit(partition),
            4 | 5 => self.work(worker),
            6 => self.acknowledge(partition),
            kind @ (7 | 8) => self.settle(partition, kind == 8),
            9 => self.renew(partition),
            10 => {
                _ = self.poll((Wakeup::Suspects, 0), |state| {
                    state.wants_suspect_permit().then(|| state.handle_suspect_permit())
                })
            }
            _ if self.has_faults => self.disturb(partition, worker),
            _ => {}
        }
        for wakeup in self.state.take_wakeups() {
            self.has_worker_wakeup |= wakeup == Wakeup::Worker;
            self.asleep.retain(|(waits_for, _)| *waits_for != wakeup);
        }
        self.has_worker_wakeup = self.has_worker_wakeup && self.idle_workers.pop().is_none();
        self.check();
    }

    fn check(&self) {
        let (state, mut ids) = (&self.state, Vec::new());
        let queued = state.queue.iter().chain(&state.unconfirmed).chain(&state.suspects);
        ids.extend(queued.chain(self.workers.iter().flatten()).map(|job| index(job.id)));
        let mut unadmitted = 0;
        for (partition, duties) in state.partitions.iter().zip(&self.duties) {
            unadmitted += partition.awaiting_admission.len() + duties.admitting.len();
            ids.extend(partition.awaiting_admission.iter().chain(&duties.admitting).map(|job| index(job.id)));
            ids.extend(partition.settlements.iter().chain(&duties.settling).flatten().map(|it| index(it.job.id)));
            ids.extend(partition.acks.ids.iter().map(|id| id.millis() as usize));
        }
        let (elsewhere, followers): (Vec<_>, Vec<_>) =
            state.held.iter().partition(|(id, _)| ids.contains(&index(**id)));
        assert_eq!(elsewhere.len(), ids.len(), "an entry is in two places, or is not held");
        assert!(followers.iter().all(|(_, hold)| hold.chain.is_some()), "an entry is forgotten");
        let running = self.workers.iter().map(Vec::len).sum();
        assert_eq!(
            [state.followers, state.unadmitted, state.running, state.reserved],
            [followers.len(), unadmitted, running, 0]
        );
        assert_eq!((state.workers_at_gate.len(), state.reserved_for_passing), (self.at_gate.len(), 0));
        assert_eq!(state.bytes, state.held.len() * job(1).entry.size());
        // A page of followers and a read can be on their way together.
        assert!(
            state.held.len() <= state.options.read_ahead.map_or(ENTRIES, |most| most + most / 2 * self.duties.len())
        );
        assert!(
            self.workers.iter().flatten().filter(|job| job.runs_as_suspect).count() <= 1,
            "two suspects run at once"
        );
    }

    fn is_finished(&self) -> bool {
        self.state.held.is_empty()
            && (self.state.gate.is_stopping || self.stored.iter().all(|it| it.place == Place::Done))
    }
}

#[test]
fn no_entry_is_held_twice_forgotten_or_run_out_of_order_or_past_the_gate_and_all_finish_once_faults_end() {
    for seed in 0..4000 {
        let sequence = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..seed % 200).for_each(|_| world.step());
            world.has_faults = false;
            (0..world.duties.len()).for_each(|partition| world.state.handle_pause(partition, false));
            world.state.handle_throttle(false);
            for step in 0.. {
                if world.is_finished() {
                    break;
                }
                assert!(step < 20_000, "no progress: {:?}, asleep {:?}", world.stored, world.asleep);
                world.step();
            }
        });
        assert!(sequence.is_ok(), "seed {seed}");
    }
}
