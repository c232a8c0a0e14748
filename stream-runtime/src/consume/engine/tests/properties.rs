//! Drives the engine with seeded sequences of events, and checks its promises after each.
//!
//! Only Redis and the handler's outcomes are made up here. What an answer or an outcome means is decided by the code
//! that the tasks use: `Page` and `Pipeline`. A task that has found nothing to do polls again only after its wakeup, so
//! a missing wakeup shows as a sequence that never finishes.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::*;

use crate::consume::run::Driver;
use crate::consume::tests::{handler, pipeline};
use crate::handler::callable::{Decoder, boxed};
use crate::handler::{Fault, Handler, Outcome};
use crate::store::group::{Claimed, DedupeCheck, OrderAnswer};
use crate::{FailureKind, Fields};

const ENTRIES: usize = 14;
const IDLE: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Unread,
    Pending,
    Waiting,
    Done,
}

/// What Redis has about an entry. Its index is its id.
#[derive(Clone, Copy, Debug)]
struct Stored {
    partition: usize,
    key: u8,
    place: Place,
    deliveries: u64,
    is_in_lane: bool,
}

/// What one partition's tasks have taken out of the engine.
#[derive(Default)]
struct Borrowed {
    page: Option<Page>,
    questions: Vec<OrderQuestion>,
    /// Redis's answers, once they are on their way.
    answers: Option<Vec<OrderAnswer>>,
    settling: [Vec<Settlement>; 2],
}

#[derive(Default)]
struct Workers {
    jobs: Vec<Vec<Job>>,
    idle: Vec<usize>,
    has_wakeup: bool,
    at_gate: HashSet<usize>,
}

struct World {
    rng: Rng,
    now: Instant,
    handler: Handler,
    engine: Engine,
    stored: Vec<Stored>,
    is_breaker_open: bool,
    borrowed: Vec<Borrowed>,
    workers: Workers,
    /// The tasks that wait for a wakeup, each with a number that tells it from others with the same wakeup.
    asleep: HashSet<(Wakeup, usize)>,
    has_faults: bool,
    /// Each verdict so far, with its entry.
    verdicts: Vec<(usize, String)>,
}

impl Driver for Engine {
    type Interruption = ();

    fn weigh(&mut self, id: JobId, evidence: Evidence) -> bool {
        self.handle_evidence(id, evidence)
    }
}

fn index(id: JobId) -> usize {
    id.entry_ref.id.millis() as usize
}

fn name(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Wait { cause, .. } => format!("{cause:?}"),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let (partitions, concurrency) = (rng.usize(1..3), rng.usize(1..4));
        let mut options = Options::new().idle(IDLE).concurrency(concurrency).max_retries(rng.u32(..2));
        options.batch = rng.bool().then(|| rng.usize(1..4));
        options.read_ahead = rng.bool().then(|| rng.usize(1..8));
        options.read_ahead_bytes = [1, 40, 1 << 20][rng.usize(..3)];
        options.limit = rng.bool().then(String::new);
        if seed.is_multiple_of(4) {
            options = options.noack();
        } else {
            options.order_by = seed % 4 == 1;
            options.fair_by = !options.order_by && options.batch.is_none() && rng.bool();
            options.dedupe = rng.bool().then_some(IDLE);
            options.breaker = rng.bool().then(|| rng.u32(1..3));
        }
        let unread = |_| Stored {
            partition: rng.usize(..partitions),
            key: rng.u8(..3),
            place: Place::Unread,
            deliveries: 0,
            is_in_lane: false,
        };
        let (stored, mut decoder) = (Vec::from_iter((0..ENTRIES).map(unread)), Decoder::<Entry>::new(Fields));
        if options.order_by {
            decoder = decoder.order_by(|entry| String::from_utf8_lossy(entry.get("f").unwrap()).into_owned());
        }
        Self {
            stored,
            engine: Engine::new(&options, partitions, now),
            handler: handler(options, decoder.each(|_, _| Ok(boxed(async { Ok(()) }))), |_| {}),
            borrowed: (0..partitions).map(|_| Borrowed::default()).collect(),
            workers: Workers { jobs: (0..concurrency).map(|_| Vec::new()).collect(), ..Workers::default() },
            is_breaker_open: false,
            asleep: HashSet::new(),
            has_faults: true,
            verdicts: Vec::new(),
            rng,
            now,
        }
    }

    fn id(&self, at: usize) -> JobId {
        JobId { partition: self.stored[at].partition, entry_ref: entry_ref(at as u64) }
    }

    fn earlier_of_key(&self, at: usize) -> impl Iterator<Item = &Stored> {
        let Stored { partition, key, .. } = self.stored[at];
        self.stored[..at].iter().filter(move |it| (it.partition, it.key) == (partition, key) && it.place != Place::Done)
    }

    fn by_chance(&mut self, one_in: u8) -> bool {
        self.has_faults && self.rng.u8(..one_in) == 0
    }

    fn poll<T>(&mut self, task: (Wakeup, usize), poll: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        let found = self.asleep.insert(task).then(|| poll(&mut self.engine))??;
        self.asleep.remove(&task);
        Some(found)
    }

    fn deliver(&mut self, entries: &[usize], is_for_passing: bool) {
        for &at in entries {
            let (id, stored) = (self.id(at), &mut self.stored[at]);
            stored.deliveries += 1;
            stored.place = if self.engine.terms.has_leases { Place::Pending } else { Place::Done };
            let entry = Entry::new(id.entry_ref.id, [("f", stored.key.to_string())]);
            let job = Job { id, entry, ..delivered(stored.deliveries, at as u64) };
            match is_for_passing {
                true => self.engine.handle_passing(vec![(stored.key.to_string().into(), job)], self.now, self.now),
                false => self.engine.handle_delivery([job], self.now, self.now),
            }
        }
    }

    /// Redis gives what is pending and not held before anything else, as it does to a sweep or a new owner.
    fn take_in(&mut self, partition: usize) {
        let taker = Taker { partition, role: ConsumerRole::Reader };
        if self.engine.gate.is_closed(partition) {
            self.engine.handle_left_line(taker, self.now);
            self.asleep.remove(&(Wakeup::Room, partition));
            if !self.engine.ledger.holds_any_of(partition) {
                self.engine.gate.open(partition, 1);
            }
            return;
        }
        let followers = self.borrowed[partition].answers.iter().flatten().flat_map(|answer| &answer.followers);
        let is_ours = |at: usize| {
            self.engine.ledger.holds(self.id(at)) || followers.clone().any(|it| it.entry_ref == entry_ref(at as u64))
        };
        let is_blocked = |at| self.engine.terms.keeps_order && self.earlier_of_key(at).any(|it| it.is_in_lane);
        let find = |place| {
            let is_there = |at: &usize| (self.stored[*at].partition, self.stored[*at].place) == (partition, place);
            Vec::from_iter(
                (0..ENTRIES)
                    .filter(is_there)
                    .filter(|at| !(is_ours(*at) || (place == Place::Waiting && is_blocked(*at)))),
            )
        };
        let mut sources = [Place::Pending, Place::Waiting, Place::Unread].map(find);
        self.rng.shuffle(&mut sources[1..]);
        let (found, now) = (sources.into_iter().find(|found| !found.is_empty()).unwrap_or_default(), self.now);
        if let Some(grant) = self.poll((Wakeup::Room, partition), |engine| engine.poll_room(taker, ENTRIES, now)) {
            self.engine.handle_left_line(taker, now);
            assert!(self.engine.gate.allows_intake(partition), "a throttled or paused group reads");
            self.deliver(&found[..grant.entries.min(found.len())], grant.is_for_passing);
            self.engine.handle_room_returned(grant, now);
        }
    }

    /// Each call is one step: the question, Redis's answer, or that answer's arrival.
    fn admit(&mut self, partition: usize) {
        let Borrowed { page, questions, answers, settling } = std::mem::take(&mut self.borrowed[partition]);
        self.borrowed[partition] = match (page, answers) {
            (None, _) => {
                let mut page =
                    self.poll((Wakeup::Admission(partition), 0), |engine| engine.poll_admission(partition, 4));
                let questions = page.as_mut().map(|page| {
                    page.0.iter_mut().for_each(|(job, _)| job.keys = Some(pipeline(&self.handler).read_keys(job)));
                    self.engine.handle_keys_read(page);
                    self.engine.poll_order_questions(partition, page).0
                });
                Borrowed { page, questions: questions.unwrap_or_default(), answers: None, settling }
            }
            (page @ Some(_), None) => {
                let answers = Some(questions.iter().map(|question| self.answer(partition, question)).collect());
                Borrowed { page, questions, answers, settling }
            }
            (Some(mut page), Some(answers)) => {
                let followers =
                    page.apply_order(partition, &questions, answers, |job| pipeline(&self.handler).read_keys(job));
                self.engine.handle_followers(&mut page, followers, self.now);
                let check = |_| match (self.by_chance(4), self.rng.bool()) {
                    (false, _) => DedupeCheck::New,
                    (true, true) => DedupeCheck::Duplicate,
                    (true, false) => DedupeCheck::Contested(SECOND),
                };
                let checks = (0..page.idempotency_keys().len()).map(check).collect();
                page.apply_duplicates(checks, &mut Contention::default(), self.now);
                self.verdicts
                    .extend(page.0.iter().filter_map(|(job, verdict)| Some((index(job.id), name(verdict.as_ref()?)))));
                self.engine.handle_admitted(partition, page, self.now);
                Borrowed { settling, ..Borrowed::default() }
            }
        };
    }

    fn answer(
        &mut self,
        partition: usize,
        OrderQuestion { key, ids, after, most_followers }: &OrderQuestion,
    ) -> OrderAnswer {
        let (mut answer, mut is_moving) = (OrderAnswer { followers: Vec::new(), first_waiting: None }, after.is_some());
        for at in after.map_or(0, |id| id.millis() as usize + 1)..ENTRIES {
            let (Job { id, entry, .. }, stored) = (job(at as u64), &mut self.stored[at]);
            let may_follow = is_moving && answer.followers.len() < *most_followers;
            if (stored.partition, &*stored.key.to_string(), stored.is_in_lane) != (partition, key, true)
                || stored.place == Place::Done
            {
                continue;
            } else if ids.contains(&entry.id()) {
                is_moving = true;
            } else if may_follow && stored.place == Place::Waiting && stored.deliveries < 2 {
                (stored.place, stored.deliveries) = (Place::Pending, stored.deliveries + 1);
                answer.followers.push(Claimed {
                    entry_ref: id.entry_ref,
                    deliveries: stored.deliveries,
                    record: None,
                    entry,
                });
            } else {
                answer.first_waiting = Some(entry.id());
                break;
            }
        }
        answer
    }

    fn outcome(&mut self) -> Outcome {
        match if self.by_chance(2) { self.rng.u8(..7) } else { u8::MAX } {
            0 => Outcome::Published(Arc::new(Outputs { messages: Vec::new(), bytes: 0 })),
            1 => Outcome::Deferred(SECOND),
            2 => Outcome::Cancelled,
            3..7 => Outcome::Faulted(Fault::Failed(FailureKind::Error, "refused".into())),
            _ => Outcome::Succeeded,
        }
    }

    fn work(&mut self, worker: usize) {
        if self.workers.idle.contains(&worker) || (self.workers.at_gate.contains(&worker) && self.by_chance(2)) {
            return;
        }
        let (mut jobs, outcome) = (std::mem::take(&mut self.workers.jobs[worker]), self.outcome());
        let mut finished = Finished { elapsed: Duration::from_micros(50), ..Finished::default() };
        if jobs.len() > 1 {
            pipeline(&self.handler).judge_batch(
                &mut jobs,
                &mut self.engine,
                (&outcome, Vec::new()),
                &mut finished.verdicts,
            );
        } else if let Some(mut job) = jobs.pop() {
            let verdict = pipeline(&self.handler).judge(&mut job, &mut self.engine, &outcome);
            finished.verdicts.push((job, verdict));
        }
        self.verdicts.extend(finished.verdicts.iter().map(|(job, verdict)| (index(job.id), name(verdict))));
        let has_permit = self.workers.at_gate.remove(&worker);
        self.engine.handle_finished(worker, &mut finished, self.now);
        match self.engine.poll_run(worker, &mut jobs, false, self.now) {
            NextRun::Start { more_are_queued, .. } => self.workers.has_wakeup |= more_are_queued,
            NextRun::GetPermit { more_are_queued } => {
                self.workers.has_wakeup |= more_are_queued;
                self.workers.at_gate.insert(worker);
            }
            _ => self.workers.idle.push(worker),
        }
        let Engine { gate, terms, options, .. } = &self.engine;
        assert!(jobs.len() <= options.batch.unwrap_or(1));
        for (job, at) in jobs.iter().map(|job| (job, index(job.id))) {
            assert!(!gate.is_throttled() && has_permit == options.needs_permits(), "a run has passed the gate");
            assert!(!gate.breaker().is_open() || gate.breaker().on_trial() == Some(job.id), "a run is no trial");
            assert!(!terms.has_leases || self.stored[at].place != Place::Done, "entry {at} runs after its end");
            assert!(!terms.keeps_order || self.earlier_of_key(at).count() == 0, "entry {at} overtakes");
        }
        self.workers.jobs[worker] = jobs;
    }

    /// Redis grants or skips every trial at once.
    fn answer_breaker(&mut self) {
        match self.engine.poll_breaker() {
            Duty::Open(_) => self.is_breaker_open = true,
            Duty::EndTrial { evidence: Evidence::Works, .. } => self.is_breaker_open = false,
            Duty::AskForTrial(id) if self.is_breaker_open => {
                let news = if self.by_chance(3) {
                    BreakerNews::TriedBefore(id)
                } else {
                    BreakerNews::Granted { id, uses_attempts: self.rng.bool() }
                };
                self.engine.handle_breaker(news);
            }
            _ => {}
        }
        self.engine.handle_breaker(BreakerNews::IsOpen(self.is_breaker_open, self.now));
        if self.is_breaker_open && self.by_chance(4) {
            self.engine.handle_breaker(BreakerNews::Round { failed_trials: 0, waiting: 0 });
        }
    }

    /// Without faults the reader has caught up, and so stops setting entries aside.
    fn count_turns(&mut self, partition: usize) {
        self.engine.turns.handle_page(partition, self.has_faults, self.now - SECOND);
        self.engine.turns.handle_count(partition, 0);
        self.engine.poll_turns(self.now);
    }

    fn acknowledge(&mut self, partition: usize) {
        if let Some(acks) = self.poll((Wakeup::Acks(partition), 0), |engine| engine.settlements[partition].next_acks())
        {
            acks.iter().for_each(|id| self.stored[id.millis() as usize].place = Place::Done);
            self.engine.handle_acknowledged(partition, &acks, self.now);
        }
    }

    fn settle(&mut self, partition: usize, which: Try) {
        let (page, mut settled) =
            (std::mem::take(&mut self.borrowed[partition].settling[which as usize]), Settled::default());
        if page.is_empty() {
            let page =
                self.poll((Wakeup::Settlements(partition), which as usize), |it| it.poll_settlements(partition, which));
            return self.borrowed[partition].settling[which as usize] = page.unwrap_or_default();
        }
        for settlement in page {
            let (is_refused, is_end) = (self.by_chance(5), !matches!(settlement.verdict, Verdict::Wait { .. }));
            let is_reply_lost = !is_end && self.by_chance(3);
            self.verdicts.push((index(settlement.job.id), name(&settlement.verdict)));
            let stored = &mut self.stored[index(settlement.job.id)];
            if !is_refused && is_end {
                stored.place = Place::Done;
            } else if !is_refused
                && (stored.place, stored.deliveries) == (Place::Pending, settlement.job.lease.deliveries)
            {
                (stored.place, stored.is_in_lane) = (Place::Waiting, true);
            }
            match is_refused || is_reply_lost {
                true => settled.refused.push(settlement),
                false => settled.answered.push((settlement.job.id, is_end)),
            }
        }
        self.engine.handle_settled(partition, which, settled, self.now);
    }

    fn renew(&mut self, partition: usize) {
        if !self.asleep.insert((Wakeup::Renewal(partition), 0)) {
            return;
        }
        let status = |(entry_ref, lease): (EntryRef, Lease)| {
            let Stored { place, deliveries, .. } = self.stored[entry_ref.id.millis() as usize];
            ((entry_ref, lease), if (place, deliveries) == (Place::Pending, lease.deliveries) { Held } else { Lost })
        };
        let found = Vec::from_iter(self.engine.ledger.renewals(partition, IDLE / 3, self.now).into_iter().map(status));
        self.engine.ledger.handle_renewed(partition, found, (self.now, self.now));
        self.engine.handle_renewal_done(partition);
    }

    fn disturb(&mut self, partition: usize, worker: usize) {
        let (at, keeps_order) = (self.rng.usize(..ENTRIES), self.engine.terms.keeps_order);
        let dead_task = match self.rng.u8(..11) {
            0 => return self.now += IDLE,
            1 => return self.engine.handle_pause(partition, self.rng.bool()),
            2 if keeps_order => return self.engine.handle_close(partition),
            3 if keeps_order => return self.engine.handle_spill(),
            2 | 3 if self.stored[at].place == Place::Pending && self.engine.ledger.holds(self.id(at)) => {
                return self.deliver(&[at], false);
            }
            4 if !self.workers.idle.contains(&worker) => {
                self.workers.jobs[worker].clear();
                self.workers.at_gate.remove(&worker);
                Borrower::Worker(worker)
            }
            5 => {
                let settling = std::mem::take(&mut self.borrowed[partition].settling);
                self.borrowed[partition] = Borrowed { settling, ..Borrowed::default() };
                Borrower::Admission(partition)
            }
            6 => {
                self.borrowed[partition].settling[at % 2].clear();
                [Try::First, Try::AfterRefusal][at % 2].borrower(partition)
            }
            7 if self.by_chance(6) => return self.engine.handle_stop(),
            8 => {
                self.now += SECOND;
                return self.engine.handle_tick(self.now);
            }
            9 => return self.engine.handle_throttle(self.rng.u8(..3) == 0),
            10 => return self.is_breaker_open = self.engine.options.breaker.is_some() && self.rng.bool(),
            _ => return,
        };
        self.engine.handle_task_start(dead_task, self.now);
    }

    fn step(&mut self) {
        let (partition, worker) = (self.rng.usize(..self.borrowed.len()), self.rng.usize(..self.workers.jobs.len()));
        match self.rng.u8(..14) {
            0 | 1 => self.take_in(partition),
            2 | 3 => self.admit(partition),
            4 | 5 => self.work(worker),
            6 => self.acknowledge(partition),
            7 => self.settle(partition, Try::First),
            8 => self.settle(partition, Try::AfterRefusal),
            9 => self.renew(partition),
            10 => {
                _ = self.poll((Wakeup::Suspects, 0), |it| {
                    it.queue.wants_suspect_permit().then(|| it.handle_suspect_permit())
                })
            }
            11 => self.answer_breaker(),
            12 if self.engine.options.fair_by => self.count_turns(partition),
            _ if self.has_faults => self.disturb(partition, worker),
            _ => {}
        }
        for wakeup in self.engine.take_wakeups() {
            self.workers.has_wakeup |= wakeup == Wakeup::Worker;
            self.asleep.retain(|(waits_for, _)| *waits_for != wakeup);
        }
        self.workers.has_wakeup = self.workers.has_wakeup && self.workers.idle.pop().is_none();
        self.check();
    }

    fn check(&self) {
        let (Engine { ledger, lanes, queue, options, .. }, running) =
            (&self.engine, self.workers.jobs.iter().flatten());
        let admitting = self.borrowed.iter().flat_map(|it| &it.page).flat_map(Page::jobs).map(|job| job.id);
        let unadmitted = Vec::from_iter(lanes.awaiting().chain(admitting));
        let settling = self.borrowed.iter().flat_map(|it| &it.settling).flatten().map(|it| it.job.id);
        let to_settle =
            self.engine.settlements.iter().flat_map(Settlements::ids).map(|id| self.id(id.millis() as usize));
        let ids = Vec::from_iter(
            queue
                .ids()
                .chain(running.clone().map(|job| job.id))
                .chain(unadmitted.clone())
                .chain(settling)
                .chain(to_settle),
        );
        assert_eq!(
            HashSet::<_>::from_iter(ids.iter().filter(|id| ledger.holds(**id))).len(),
            ids.len(),
            "an entry is in two places, or is not held"
        );
        assert_eq!(ledger.len(), ids.len() + lanes.followers(), "an entry is forgotten");
        assert_eq!(
            [lanes.unadmitted(), self.engine.running, self.engine.intake.reserved()],
            [unadmitted.len(), running.clone().count(), 0]
        );
        assert_eq!(ledger.bytes(), ledger.len() * job(1).entry.size());
        // A page of followers and a read can be on their way together.
        assert!(ledger.len() <= options.read_ahead.map_or(ENTRIES, |most| most + most / 2 * self.borrowed.len()));
        assert!(running.filter(|job| job.runs_as_suspect).count() <= 1, "two suspects run at once");
    }

    fn is_finished(&self) -> bool {
        self.engine.ledger.len() == 0
            && (self.engine.gate.is_stopping() || self.stored.iter().all(|it| it.place == Place::Done))
    }
}

/// Returns each verdict with its entry.
fn sequence(seed: u64) -> Vec<(usize, String)> {
    let sequence = std::panic::catch_unwind(|| {
        let mut world = World::new(seed);
        (0..seed % 300).for_each(|_| world.step());
        world.has_faults = false;
        (0..world.borrowed.len()).for_each(|partition| world.engine.handle_pause(partition, false));
        world.engine.handle_throttle(false);
        for step in 0.. {
            if world.is_finished() {
                break;
            }
            assert!(step < 20_000, "no progress: {:?}, asleep {:?}", world.stored, world.asleep);
            world.step();
        }
        world.verdicts
    });
    sequence.unwrap_or_else(|_| panic!("seed {seed}"))
}

#[test]
fn no_entry_is_held_twice_forgotten_or_run_out_of_order_or_past_the_gate_and_all_finish_once_faults_end() {
    (0..150).for_each(|seed| _ = sequence(seed));
}

/// It is apart from the test above, which is quick enough to meet every mutant.
#[test]
fn the_same_holds_in_thousands_of_sequences_which_reach_every_verdict() {
    let seen = BTreeSet::from_iter((150..4000).flat_map(sequence).map(|(_, verdict)| verdict));
    let every = "Acknowledge BehindCopy BehindKey Breaker DeadLetter Deferred Duplicate Halted Interrupted Publish Release Retry RunAlone Surplus Turn";
    assert_eq!(Vec::from_iter(seen).join(" "), every);
}

#[test]
fn a_seed_repeats_its_sequence() {
    (0..600).for_each(|seed| assert_eq!(sequence(seed), sequence(seed), "seed {seed}"));
}
