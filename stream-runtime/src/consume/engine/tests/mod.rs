mod properties;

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
