mod gate;
mod keys;
mod lanes;
mod properties;
mod room;

use std::time::Duration;

use super::queue::MAX_SUSPECTS;
use super::*;
use crate::codec::Outputs;
use crate::consume::tests::job;
use crate::entry::Entry;
use crate::retry::verdict::FailureRecord;
use crate::store::group::LeaseStatus::{Held, Lost, Trimmed, Vanished};
use crate::store::group::{EntryRef, Lease};
use crate::store::tests::{entry_ref, id};

const SECOND: Duration = Duration::from_secs(1);

fn of_size(bytes: usize, n: u64) -> Job {
    Job { entry: Entry::new(id(n), [("f", vec![b'v'; bytes])]), ..job(n) }
}

fn delivered(times: u64, n: u64) -> Job {
    Job { lease: Lease { deliveries: times, ..Lease::FIRST }, ..job(n) }
}

/// With two partitions, and an `idle` of 8 s.
fn engine(change: impl FnOnce(Options) -> Options) -> Engine {
    let options = change(Options::new().idle(8 * SECOND));
    Engine::new(&options, 2, Instant::now())
}

fn start(engine: &mut Engine, now: Instant) -> Option<Job> {
    let mut jobs = Vec::new();
    engine.poll_run(0, &mut jobs, false, now);
    jobs.pop()
}

fn finish(engine: &mut Engine, job: Job, verdict: Verdict) {
    engine.handle_finished(0, &mut Finished { verdicts: vec![(job, verdict)], ..Finished::default() }, Instant::now());
}

pub(crate) fn run(engine: &mut Engine, job: Job, verdict: Verdict) {
    engine.handle_delivery([job], Instant::now(), Instant::now());
    let job = start(engine, Instant::now()).unwrap();
    finish(engine, job, verdict);
}

fn wakes(engine: &mut Engine, wakeup: Wakeup) -> bool {
    engine.take_wakeups().any(|other| other == wakeup)
}

/// For the options that only the macro sets.
fn set(mut options: Options, change: impl FnOnce(&mut Options)) -> Options {
    change(&mut options);
    options
}

/// The wakeups since the last call.
fn wakeups(engine: &mut Engine) -> Vec<Wakeup> {
    engine.take_wakeups().collect()
}

fn deliver(engine: &mut Engine, jobs: impl IntoIterator<Item = Job>) {
    engine.handle_delivery(jobs, Instant::now(), Instant::now());
}

fn keyed(n: u64, key: &str) -> Job {
    Job { keys: Some(Box::new(JobKeys { key: Some(key.into()), ..JobKeys::default() })), ..job(n) }
}

fn numbers<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<u64> {
    jobs.into_iter().map(|job| job.entry.id().millis()).collect()
}

fn queued(engine: &Engine) -> Vec<u64> {
    numbers(engine.queue.ready())
}

/// Lets Redis take the settlements of the first partition. Returns each entry that has gone to wait, with the cause.
fn settle_all(engine: &mut Engine) -> Vec<(u64, WaitCause)> {
    let (mut settled, mut waiting) = (Settled::default(), Vec::new());
    for Settlement { job, verdict, .. } in engine.poll_settlements(0, Try::First).unwrap_or_default() {
        let cause = if let Verdict::Wait { cause, .. } = verdict { Some(cause) } else { None };
        waiting.extend(cause.map(|cause| (job.entry.id().millis(), cause)));
        settled.answered.push((job.id, cause.is_none()));
    }
    engine.handle_settled(0, Try::First, settled, Instant::now());
    let acks = engine.settlements[0].next_acks().unwrap_or_default();
    engine.handle_acknowledged(0, &acks, Instant::now());
    waiting
}

#[test]
fn a_success_is_a_plain_acknowledgement_unless_its_records_need_a_script() {
    let keyed = |idempotency: Option<&str>| {
        let keys = JobKeys { idempotency: idempotency.map(Into::into), ..JobKeys::default() };
        Job { keys: Some(Box::new(keys)), ..job(1) }
    };
    for (job, is_plain) in [
        (job(1), true),
        (keyed(None), true),
        (keyed(Some("i")), false),
        (Job { lease: Lease::FROM_ROOM, ..job(1) }, false),
    ] {
        let mut engine = engine(|options| options);
        run(&mut engine, job, Verdict::Acknowledge);
        assert!(wakes(&mut engine, if is_plain { Wakeup::Acks(0) } else { Wakeup::Settlements(0) }));
        assert_eq!(engine.settlements[0].next_acks(), is_plain.then(|| vec![id(1)]));
        assert_eq!(engine.poll_settlements(0, Try::First).map(|page| page.len()), (!is_plain).then_some(1));
    }
}

#[test]
fn an_entrys_past_decides_whether_it_is_a_suspect_and_may_join_a_batch() {
    for (deliveries, record, expected) in [
        (1, None, (1, false, false, true)),
        (3, None, (1, true, false, true)),
        (3, Some(FailureRecord { failures: 2, ..FailureRecord::default() }), (3, false, false, false)),
        (3, Some(FailureRecord { marked: true, ..FailureRecord::default() }), (1, true, true, false)),
        (1, Some(FailureRecord { crashes: 1, ..FailureRecord::default() }), (1, true, false, false)),
    ] {
        let job = Job { record: record.map(Box::new), ..delivered(deliveries, 1) };
        assert_eq!((job.attempt_number(), job.is_suspect(), job.has_crashed(), job.may_join_a_batch()), expected);
    }
    assert!(
        !Job { runs_alone: true, ..job(1) }.may_join_a_batch()
            && !Job { runs_as_suspect: true, ..job(1) }.may_join_a_batch()
    );
}

#[test]
fn an_entry_and_its_bytes_are_held_until_redis_has_answered() {
    let mut engine = engine(|options| options);
    [1, 2].into_iter().for_each(|n| run(&mut engine, job(n), Verdict::Acknowledge));
    engine.handle_acknowledged(0, &[id(1)], Instant::now());
    assert_eq!((engine.ledger.unfinished(), engine.ledger.bytes()), (vec![id(2)], job(2).entry.size()));
    assert!(!wakes(&mut engine, Wakeup::Empty));
    engine.handle_acknowledged(0, &[id(2)], Instant::now());
    assert!(wakes(&mut engine, Wakeup::Empty));
    run(&mut engine, job(3), Verdict::RunAlone);
    let alone = start(&mut engine, Instant::now()).unwrap();
    assert!(alone.runs_alone && engine.ledger.arrivals_if_empty().is_none());
    finish(&mut engine, alone, Verdict::Release);
    assert_eq!(engine.ledger.arrivals_if_empty(), Some(3));
}

#[test]
fn with_noack_only_what_a_stop_cut_short_is_unfinished() {
    let mut engine = engine(Options::noack);
    run(&mut engine, job(1), Verdict::Acknowledge);
    run(&mut engine, job(2), Verdict::hand_back(WaitCause::Surplus));
    assert_eq!((engine.ledger.unfinished(), engine.settlements[0].next_acks()), (vec![id(2)], None));
}

#[test]
fn a_delivery_that_came_meanwhile_is_acknowledged_after_a_success_and_else_runs_once_it_is_confirmed() {
    for is_finished in [true, false] {
        let mut engine = engine(|options| options);
        run(&mut engine, job(1), Verdict::retry(SECOND));
        let now = Instant::now();
        engine.handle_delivery([delivered(2, 1)], now, now);
        engine.handle_settled(
            0,
            Try::First,
            Settled { answered: vec![(job(1).id, is_finished)], refused: Vec::new() },
            now,
        );
        assert_eq!(
            (start(&mut engine, now).is_none(), engine.settlements[0].next_acks().is_some()),
            (true, is_finished)
        );
        engine.ledger.handle_renewed(0, [((entry_ref(1), delivered(2, 1).lease), Held)], (now, now));
        engine.handle_renewal_done(0);
        assert_eq!(start(&mut engine, now).map(|job| job.lease.deliveries), (!is_finished).then_some(2));
    }
}

#[test]
fn a_run_starts_only_within_three_quarters_of_idle_and_else_waits_for_a_renewal_in_its_place() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    let of_another_partition = Job { id: JobId { partition: 1, entry_ref: entry_ref(9) }, ..job(9) };
    engine.handle_delivery([job(1), job(2), of_another_partition, job(3)], now, now);
    assert!(start(&mut engine, now + 6 * SECOND - Duration::from_nanos(1)).is_some());
    assert_eq!([5, 6].map(|later| engine.may_still_run(job(1).id, now + later * SECOND)), [true, false]);
    assert!(start(&mut engine, now + 6 * SECOND).is_none() && wakes(&mut engine, Wakeup::Renewal(0)));
    engine.handle_renewal_done(0);
    assert!(wakes(&mut engine, Wakeup::Worker));
    assert_eq!([(); 3].map(|()| start(&mut engine, now).map(|job| job.entry.id())), [Some(id(2)), Some(id(3)), None]);
    engine.handle_renewal_done(0);
    assert!(!wakes(&mut engine, Wakeup::Worker));
}

#[test]
fn leases_are_renewed_once_they_have_aged_and_until_a_run_is_past_its_timeout() {
    let (mut engine, now) = (engine(|options| options.timeout(3 * SECOND)), Instant::now());
    engine.handle_delivery([job(1)], now, now);
    start(&mut engine, now);
    let due =
        |engine: &Engine, partition, seconds| engine.ledger.renewals(partition, 2 * SECOND, now + seconds * SECOND);
    assert_eq!([1, 2, 3, 4].map(|seconds| due(&engine, 0, seconds).len()), [0, 1, 1, 0]);
    assert_eq!((due(&engine, 0, 2), due(&engine, 1, 2)), (vec![(entry_ref(1), Lease::FIRST)], vec![]));
    engine.ledger.handle_renewed(0, [((entry_ref(1), Lease::FIRST), Lost)], (now, now));
    assert_eq!(due(&engine, 0, 2), []);
}

#[test]
fn a_renewal_decides_whether_an_entry_may_still_run_and_is_the_last_copy() {
    for (age, deliveries, asked_later, found, expected) in [
        (9, 1, true, Held, true),
        (1, 1, true, Lost, false),
        (1, 1, true, Vanished, true),
        (9, 1, true, Vanished, false),
        (9, 1, false, Trimmed, false),
        (1, 1, false, Lost, true),
        (1, 2, true, Lost, true),
    ] {
        let (mut engine, now) = (engine(|options| options), Instant::now() + 60 * SECOND);
        let (arrived, lease) = (now - age * SECOND, delivered(deliveries, 1).lease);
        engine.handle_delivery([job(1)], arrived, arrived);
        engine.ledger.handle_renewed(
            0,
            [((entry_ref(1), lease), found)],
            (if asked_later { now } else { arrived - SECOND }, now),
        );
        assert_eq!(
            [engine.ledger.last_copy(job(1).id, now).is_surely_ours, start(&mut engine, now).is_some()],
            [expected; 2],
            "{age} {found:?}"
        );
    }
}

#[test]
fn an_entry_that_was_deleted_needs_no_lease_since_nobody_else_can_get_it() {
    for (age, found) in [(9, Trimmed), (1, Vanished)] {
        let (mut engine, arrived) = (engine(|options| options), Instant::now());
        engine.handle_delivery([job(1)], arrived, arrived);
        engine.ledger.handle_renewed(0, [((entry_ref(1), Lease::FIRST), found)], (arrived, arrived + age * SECOND));
        let much_later = arrived + 60 * SECOND;
        assert!(
            engine.ledger.last_copy(job(1).id, much_later).is_surely_ours && start(&mut engine, much_later).is_some()
        );
    }
}

#[test]
fn entries_that_arrive_for_a_closed_partition_leave_no_bytes_behind() {
    let mut engine = engine(|options| options);
    engine.handle_close(0);
    engine.handle_delivery([job(1), job(2)], Instant::now(), Instant::now());
    assert_eq!((engine.ledger.unfinished(), engine.ledger.bytes()), (vec![], 0));
}

#[test]
fn entries_that_stay_queued_are_handed_back_but_for_as_many_as_have_just_started() {
    for (noack, handed_back) in [(false, 6), (true, 0)] {
        let (mut engine, now) = (engine(|options| if noack { options.noack() } else { options }), Instant::now());
        engine.handle_delivery((1..=10).map(job), now, now);
        engine.handle_tick(now + SECOND);
        (0..2).for_each(|_| assert!(start(&mut engine, now).is_some()));
        engine.handle_tick(now + SECOND + SECOND / 10);
        assert_eq!(engine.queue.ready().len(), 8);
        engine.handle_tick(now + 2 * SECOND);
        let verdicts =
            engine.poll_settlements(0, Try::First).into_iter().flatten().map(|settlement| settlement.verdict);
        assert_eq!(
            (Vec::from_iter(verdicts), engine.queue.ready().len()),
            (vec![Verdict::hand_back(WaitCause::Surplus); handed_back], 8 - handed_back)
        );
    }
}

#[test]
fn suspects_beyond_a_limit_are_handed_back() {
    let mut engine = engine(|options| options.concurrency(1));
    engine.handle_delivery((0..MAX_SUSPECTS as u64 + 3).map(|n| delivered(3, n)), Instant::now(), Instant::now());
    assert_eq!((engine.queue.ids().count(), engine.settlements[0].ids().count()), (MAX_SUSPECTS + 1, 2));
    let delay = Duration::from_millis(1000 + 1025 * 37 % 9000);
    assert_eq!(
        engine.poll_settlements(0, Try::First).unwrap()[0].verdict,
        Verdict::Wait { delay, cause: WaitCause::Surplus }
    );
}

#[test]
fn one_script_renews_leases_of_one_kind_and_only_as_many_bytes_as_it_may_copy() {
    let mut engine = engine(|options| options);
    let large = [1, 2, 3].map(|n| of_size(SCRIPT_BYTES * 2 / 5, n));
    engine.handle_delivery(large.into_iter().chain([of_size(SCRIPT_BYTES, 4), job(5)]), Instant::now(), Instant::now());
    let page_size = |refs: &[EntryRef]| {
        engine.ledger.renewal_page_size(0, &Vec::from_iter(refs.iter().map(|entry_ref| (*entry_ref, Lease::FIRST))))
    };
    assert_eq!([[1, 2, 3], [4, 5, 1], [5, 1, 2]].map(|page| page_size(&page.map(entry_ref))), [2, 1, 3]);
    assert_eq!(
        engine.ledger.renewal_page_size(0, &[(entry_ref(5), Lease::FIRST), (entry_ref(9), Lease::FROM_ROOM)]),
        1
    );
}

/// How many settlements each page has.
fn pages(engine: &mut Engine, settlements: impl IntoIterator<Item = (Job, Verdict)>) -> Vec<usize> {
    let settlements = settlements.into_iter().map(|(job, verdict)| Settlement { job, verdict, in_doubt: false });
    settlements.for_each(|settlement| _ = engine.settlements[0].push(settlement, &mut engine.agenda));
    std::iter::from_fn(|| engine.poll_settlements(0, Try::First)).map(|page| page.len()).take(9).collect()
}

#[test]
fn a_page_of_settlements_is_bounded_in_number_and_is_smaller_during_a_stop() {
    let (mut engine, retries) =
        (engine(|options| options), |count| (0..count).map(|n| (job(n), Verdict::retry(SECOND))));
    assert_eq!(pages(&mut engine, retries(2049)), [2048, 1]);
    engine.handle_stop();
    assert_eq!(pages(&mut engine, retries(513)), [512, 1]);
}

#[test]
fn a_page_of_settlements_is_bounded_in_the_bytes_that_its_scripts_copy_and_never_splits_a_batch_with_outputs() {
    let mut engine = engine(|options| options);
    let large = |verdict: Verdict| [1, 2, 3].map(|n| (of_size(SCRIPT_BYTES * 2 / 5, n), verdict.clone()));
    assert_eq!(pages(&mut engine, large(Verdict::retry(SECOND))), [2, 1]);
    assert_eq!(pages(&mut engine, large(Verdict::Duplicate)), [3]);

    let batch = |entries, bytes| {
        let verdict = Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes }));
        (0..entries).map(move |n| (job(n), verdict.clone()))
    };
    assert_eq!(pages(&mut engine, batch(3, SCRIPT_BYTES).chain(batch(2, 0)).chain(batch(4, 1))), [5, 4]);
    assert_eq!(pages(&mut engine, batch(3, SCRIPT_BYTES + 1).chain(batch(3000, 0)).chain(batch(1, 0))), [3, 3000, 1]);
}

#[test]
fn a_delivery_wakes_a_worker_unless_one_is_getting_through_the_queue_with_tiny_runs() {
    let (plain, millisecond) = (Options::new(), Duration::from_millis(1));
    for (options, queued, elapsed, since_last_run, is_woken) in [
        (plain.clone(), 1, Duration::ZERO, 9, false),
        (plain.clone(), 0, Duration::ZERO, 9, true),
        (plain.clone(), 1, millisecond, 9, true),
        (plain.clone(), 1, Duration::ZERO, 10, true),
        (plain.clone().batch(1), 1, Duration::ZERO, 9, true),
        (plain.rate(1, SECOND), 1, Duration::ZERO, 9, true),
    ] {
        let (mut engine, now) = (engine(|_| options), Instant::now() + SECOND);
        engine.pace.ran(1, elapsed, now);
        engine.handle_delivery((0..queued).map(job), now, now);
        engine.take_wakeups().for_each(drop);
        let later = now + since_last_run * millisecond;
        engine.handle_delivery([job(9)], later, later);
        assert_eq!(wakes(&mut engine, Wakeup::Worker), is_woken, "{queued} {elapsed:?} {since_last_run}");
    }
}

#[test]
fn a_second_worker_is_worth_waking_only_for_more_than_one_run_that_is_neither_tiny_nor_held_back() {
    for (options, entries, elapsed, expected) in [
        (Options::new(), 2, SECOND, true),
        (Options::new(), 1, SECOND, false),
        (Options::new().batch(3), 3, SECOND, false),
        (Options::new().batch(3), 2, SECOND, false),
        (Options::new(), 2, Duration::ZERO, false),
        (Options::new().rate(1, SECOND), 2, SECOND, false),
    ] {
        let mut engine = engine(|_| options);
        engine.pace.ran(1, elapsed, Instant::now());
        deliver(&mut engine, (0..entries).map(job));
        assert_eq!(engine.needs_another_worker(), expected);
    }
}

#[test]
fn runs_have_ended_once_none_is_queued_or_running_and_a_stop_is_told_of_each_end() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [job(1), job(2)]);
    assert_eq!((engine.have_runs_ended(), engine.load()), (false, (2, 0)));
    let mut jobs = Vec::new();
    let next = engine.poll_run(0, &mut jobs, true, Instant::now());
    assert_eq!(next, NextRun::Start { more_are_queued: true, is_stopping: false });
    engine.handle_stop();
    assert_eq!((settle_all(&mut engine), engine.have_runs_ended()), (vec![(2, WaitCause::Halted)], false));
    wakeups(&mut engine);
    finish(&mut engine, jobs.remove(0), Verdict::Acknowledge);
    assert!(engine.have_runs_ended() && wakes(&mut engine, Wakeup::Released));
    assert_eq!((engine.load(), engine.ledger.holds(job(1).id), engine.ledger.holds(job(2).id)), ((1, 0), true, false));
}

#[test]
fn a_batch_lingers_only_while_it_is_not_full_and_a_read_is_on_its_way() {
    let (batch, reader) = (|| Options::new().batch(3), Taker { partition: 0, role: ConsumerRole::Reader });
    for (options, entries, is_reading, may_linger, expected) in [
        (batch(), 2, true, true, true),
        (batch(), 3, true, true, false),
        (batch(), 0, true, true, false),
        (batch(), 2, false, true, false),
        (batch(), 2, true, false, false),
        (batch().rate(1, SECOND), 2, true, true, false),
        (batch().batch_wait(Duration::ZERO), 2, true, true, false),
    ] {
        let mut engine = engine(|_| options);
        assert!(!is_reading || engine.poll_room(reader, 1, Instant::now()).is_some());
        deliver(&mut engine, (0..entries).map(job));
        let polls = [(); 2].map(|()| engine.poll_run(0, &mut Vec::new(), may_linger, Instant::now()));
        assert_eq!(polls.contains(&NextRun::Linger), expected, "{entries} {is_reading} {may_linger}");
    }
}

#[test]
fn a_batch_waits_to_fill_until_its_time_is_up_or_no_more_entries_can_come() {
    let (waiting, size) = (|| Options::new().batch(3).batch_wait(SECOND), job(1).entry.size());
    let alone = || Job { runs_alone: true, ..job(1) };
    let cases = [
        (waiting(), vec![job(1), job(2)], SECOND / 2, true),
        (waiting(), vec![job(1), job(2)], SECOND, false),
        (waiting(), vec![job(1), job(2), job(3)], SECOND / 2, false),
        (waiting(), vec![alone()], SECOND / 2, false),
        (waiting().rate(1, SECOND), vec![job(1)], SECOND / 2, true),
        (waiting().read_ahead(2), vec![job(1), job(2)], SECOND / 2, false),
        (waiting().read_ahead(3), vec![job(1), job(2)], SECOND / 2, true),
        (waiting().read_ahead(2), vec![job(1), delivered(3, 2)], SECOND / 2, true),
        (waiting().read_ahead_bytes(3 * size), vec![job(1), job(2)], SECOND / 2, true),
        (waiting().read_ahead_bytes(3 * size - 1), vec![job(1), job(2)], SECOND / 2, false),
    ];
    for (case, (options, jobs, later, fills)) in cases.into_iter().enumerate() {
        let (mut engine, now) = (engine(|_| options), Instant::now());
        engine.handle_delivery(jobs, now, now);
        let next = engine.poll_run(0, &mut Vec::new(), false, now + later);
        assert_eq!(
            (next == NextRun::Fill(now + SECOND), matches!(next, NextRun::Start { .. })),
            (fills, !fills),
            "case {case}"
        );
    }
    let (mut engine, now) = (engine(|options| options.batch(3).batch_wait(9 * SECOND)), Instant::now());
    engine.handle_delivery([job(1)], now, now);
    (1..4).for_each(|seconds| engine.handle_tick(now + seconds * SECOND));
    assert_eq!(queued(&engine), [1], "it is no surplus");
}

#[test]
fn a_batch_with_outputs_has_the_entries_of_one_partition_and_no_entry_that_must_run_alone_joins_one() {
    let in_partition = |n| Job { id: JobId { partition: n as usize % 2, entry_ref: entry_ref(n) }, ..job(n) };
    for (output, expected) in [(true, [1, 3, 5]), (false, [1, 2, 3])] {
        let (mut engine, mut jobs) = (engine(|options| set(options.batch(3), |it| it.output = output)), Vec::new());
        deliver(
            &mut engine,
            [1, 2, 4, 6, 3, 5].map(|n| in_partition(if output { n } else { [0, 1, 2, 5, 3, 6, 4][n as usize] })),
        );
        engine.poll_run(0, &mut jobs, false, Instant::now());
        assert_eq!(numbers(&jobs), expected);
    }
    let failed = |n| Job { record: Some(Box::new(FailureRecord::parse(b"1 0 0 no"))), ..job(n) };
    let mut engine = engine(|options| set(options.batch(3), |it| it.output = true));
    deliver(&mut engine, [job(2), failed(4), job(6), in_partition(7)]);
    let batches = [(); 4].map(|()| {
        let mut jobs = Vec::new();
        engine.poll_run(0, &mut jobs, false, Instant::now());
        numbers(&jobs)
    });
    assert_eq!(batches, [[2], [4], [6], [7]]);
}

#[test]
fn entries_that_must_run_alone_are_no_surplus_and_nothing_is_before_half_a_second() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    deliver(&mut engine, [job(1), Job { runs_alone: true, ..job(2) }, Job { runs_as_suspect: true, ..job(3) }]);
    engine.handle_tick(now + SECOND);
    engine.handle_tick(now + 3 * SECOND / 2);
    assert_eq!(queued(&engine), [3, 2]);
    let (mut engine, now) = (self::engine(|options| options), Instant::now());
    deliver(&mut engine, [job(1)]);
    engine.handle_tick(now + SECOND);
    deliver(&mut engine, [job(2), job(3)]);
    start(&mut engine, now);
    engine.handle_tick(now + 2 * SECOND);
    assert_eq!(queued(&engine), [2, 3], "all that were queued at the last check have started");
}

#[test]
fn one_suspect_runs_at_a_time_until_it_is_settled_or_refused_and_sweeps_wait_while_many_are_queued() {
    let mut engine = engine(|options| options.concurrency(2));
    let state = |Engine { queue, .. }: &Engine| {
        (queue.has_few_suspects(), queue.wants_suspect_permit(), queue.uses_suspect_permit())
    };
    assert_eq!(state(&engine), (true, false, false));
    deliver(&mut engine, [1, 2, 3].map(|n| delivered(3, n)));
    assert_eq!(state(&engine), (false, true, false));
    engine.handle_suspect_permit();
    assert_eq!(state(&engine), (false, false, true));
    let suspect = start(&mut engine, Instant::now()).unwrap();
    finish(&mut engine, suspect, Verdict::retry(SECOND));
    let refused = engine.poll_settlements(0, Try::First).unwrap();
    assert!(!engine.settlements[0].has_refused());
    engine.handle_settled(0, Try::First, Settled { refused, answered: Vec::new() }, Instant::now());
    assert!(state(&engine) == (false, true, false) && engine.settlements[0].has_refused());
    engine.handle_suspect_permit();
    assert_eq!(state(&engine), (true, false, true));
}

#[test]
fn an_entry_that_is_trimmed_under_us_enters_the_room_once_and_leaves_it_after_its_acknowledgement() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    let of_another_partition = Job { id: JobId { partition: 1, entry_ref: entry_ref(4) }, ..job(4) };
    let large = [1, 2, 3].map(|n| of_size(SCRIPT_BYTES - of_size(SCRIPT_BYTES / 2, n).entry.size(), n));
    engine.handle_delivery(large.into_iter().chain([job(5), of_another_partition]), now, now);
    for (partition, n) in [(0, 1), (0, 2), (0, 3), (1, 4)] {
        engine.ledger.handle_renewed(partition, [((entry_ref(n), Lease::FIRST), Trimmed)], (now, now));
    }
    assert_eq!([(); 3].map(|()| engine.ledger.take_trimmed(0).len()), [2, 1, 0]);
    let is_in_room = engine.ledger.renewals(0, Duration::ZERO, now).into_iter().map(|(_, lease)| lease.is_in_room);
    assert!(is_in_room.eq([false, true, true, true]));
    let first = start(&mut engine, now).unwrap();
    finish(&mut engine, first, Verdict::Acknowledge);
    engine.handle_acknowledged(0, &[id(1)], now);
    assert_eq!(engine.poll_settlements(0, Try::First).map(|page| page[0].job.lease.is_in_room), Some(true));
}

#[test]
fn an_entry_that_comes_again_after_it_has_left_the_room_needs_only_a_plain_acknowledgement() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [job(1)]);
    engine.ledger.note_entering_room(job(1).id);
    let first = start(&mut engine, Instant::now()).unwrap();
    finish(&mut engine, first, Verdict::Release);
    run(&mut engine, job(1), Verdict::Acknowledge);
    deliver(&mut engine, [job(2)]);
    engine.ledger.note_entering_room(job(2).id);
    engine.handle_acknowledged(0, &[id(1)], Instant::now());
    assert_eq!(engine.ledger.unfinished(), [id(2)]);
}

#[test]
fn of_two_deliveries_the_later_one_counts_whichever_arrives_first() {
    for (deliveries, asked_earlier, expected) in [(1, true, 2), (1, false, 1), (2, true, 2), (3, true, 3)] {
        let (mut engine, now) = (engine(|options| options), Instant::now() + SECOND);
        engine.handle_delivery([delivered(2, 1)], now, now);
        engine.handle_delivery([delivered(deliveries, 1)], if asked_earlier { now - SECOND } else { now }, now);
        assert_eq!(engine.ledger.renewals(0, Duration::ZERO, now)[0].1.deliveries, expected);
        assert!(engine.ledger.last_copy(job(1).id, now).may_be_settled_elsewhere);
        assert_eq!(start(&mut engine, now).is_some(), deliveries == 1 && asked_earlier);
    }
}

#[test]
fn an_entry_had_an_earlier_holder_only_if_it_was_abandoned_and_was_not_trimmed_while_pending() {
    for (deliveries, status, expected) in [(1, Held, false), (2, Held, true), (2, Trimmed, false)] {
        let (mut engine, now) = (engine(|options| options), Instant::now());
        engine.handle_delivery([job(1), delivered(deliveries, 1)], now, now);
        engine.ledger.handle_renewed(0, [((entry_ref(1), delivered(deliveries, 1).lease), status)], (now, now));
        assert_eq!(engine.ledger.last_copy(job(1).id, now).may_be_settled_elsewhere, expected);
    }
}

#[test]
fn an_entry_from_the_room_that_is_gone_has_been_settled_elsewhere() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [Job { lease: Lease::FROM_ROOM, ..job(1) }]);
    assert!(engine.ledger.last_copy(job(1).id, Instant::now()).may_be_settled_elsewhere);
}

#[test]
fn the_outputs_of_a_batch_take_room_once_until_they_are_settled() {
    let mut engine = engine(|options| options.read_ahead_bytes(1000));
    assert!(engine.has_room_for(9999), "an entry that is alone always fits");
    let verdict = Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes: 100 }));
    [1, 2].into_iter().for_each(|n| run(&mut engine, job(n), verdict.clone()));
    run(&mut engine, job(3), Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes: 50 })));
    let free = 1000 - 100 - 50 - 3 * job(1).entry.size();
    assert_eq!([free, free + 1].map(|bytes| engine.has_room_for(bytes)), [true, false]);
    settle_all(&mut engine);
    assert_eq!(engine.ledger.bytes(), 0);
}

#[test]
fn a_later_delivery_starts_afresh_without_the_keys_or_the_timeout_of_the_run_before() {
    let (mut engine, now) = (engine(|options| options.timeout(SECOND)), Instant::now());
    engine.handle_delivery([job(1)], now, now);
    let first = start(&mut engine, now).unwrap();
    engine.handle_delivery([keyed(1, "k")], now, now);
    finish(&mut engine, first, Verdict::Release);
    assert!(engine.queue.ready()[0].keys.is_none() && engine.ledger.renewals(0, SECOND, now + 9 * SECOND).len() == 1);
    assert!(job(1).to_room(Some(&FailureRecord::default())).record.is_some());
}
