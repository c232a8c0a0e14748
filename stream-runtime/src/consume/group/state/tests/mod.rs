mod properties;

use std::time::Duration;

use super::routing::MAX_SUSPECTS;
use super::*;
use crate::codec::Outputs;
use crate::consume::group::modes;
use crate::consume::job::JobKeys;
use crate::consume::tests::job;
use crate::entry::Entry;
use crate::retry::verdict::{FailureRecord, Verdict};
use crate::store::group::LeaseStatus::{Held, Lost, Trimmed, Vanished};
use crate::store::group::{EntryRef, SCRIPT_BYTES};
use crate::store::tests::{entry_ref, id};

const SECOND: Duration = Duration::from_secs(1);

fn of_size(bytes: usize, n: u64) -> Job {
    Job { entry: Entry::new(id(n), [("f", vec![b'v'; bytes])]), ..job(n) }
}

fn delivered(times: u64, n: u64) -> Job {
    Job { lease: Lease { deliveries: times, ..Lease::FIRST }, ..job(n) }
}

/// With two partitions, and an `idle` of 8 s.
fn state(change: impl FnOnce(Options) -> Options) -> State {
    let options = change(Options::new().idle(8 * SECOND));
    State::new(&options, modes::of(&options).rules, 2, Instant::now())
}

fn start(state: &mut State, now: Instant) -> Option<Job> {
    let mut jobs = Vec::new();
    state.poll_run(0, &mut jobs, false, now);
    jobs.pop()
}

fn finish(state: &mut State, job: Job, verdict: Verdict) {
    state.handle_finished(0, &mut Finished { verdicts: vec![(job, verdict)], ..Finished::default() }, Instant::now());
}

pub(crate) fn run(state: &mut State, job: Job, verdict: Verdict) {
    state.handle_delivery([job], Instant::now(), Instant::now());
    let job = start(state, Instant::now()).unwrap();
    finish(state, job, verdict);
}

fn wakes(state: &mut State, wakeup: Wakeup) -> bool {
    state.take_wakeups().any(|other| other == wakeup)
}

#[test]
fn a_success_is_a_plain_acknowledgement_unless_its_records_need_a_script() {
    let keyed = |idempotency: Option<&str>, is_ticket_stored: bool| {
        let keys = JobKeys {
            idempotency: idempotency.map(Into::into),
            order: None,
            stored_ticket: is_ticket_stored.then(|| "t".into()),
        };
        Job { keys: Some(Box::new(keys)), ..job(1) }
    };
    for (job, is_plain) in [
        (job(1), true),
        (keyed(None, false), true),
        (keyed(None, true), false),
        (keyed(Some("i"), false), false),
        (Job { record: Some(Box::default()), ..job(1) }, true),
        (Job { id: JobId { partition: 0, entry_ref: EntryRef { replay: true, id: id(1) } }, ..job(1) }, false),
    ] {
        let mut state = state(|options| options);
        run(&mut state, job, Verdict::Acknowledge);
        assert!(wakes(&mut state, if is_plain { Wakeup::Acks(0) } else { Wakeup::Settlements(0) }));
        assert_eq!(state.poll_acks(0).map(|acks| acks.ids), is_plain.then(|| vec![id(1)]));
        assert_eq!(state.poll_settlements(0, false).map(|page| page.len()), (!is_plain).then_some(1));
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
    let mut state = state(|options| options);
    [1, 2].into_iter().for_each(|n| run(&mut state, job(n), Verdict::Acknowledge));
    state.handle_acknowledged(0, &Acks { ids: vec![id(1)], ..Acks::default() }, Instant::now());
    assert_eq!((state.unfinished(), state.bytes), (vec![id(2)], job(2).entry.size()));
    assert!(!wakes(&mut state, Wakeup::Empty));
    state.handle_acknowledged(0, &Acks { ids: vec![id(2)], ..Acks::default() }, Instant::now());
    assert!(wakes(&mut state, Wakeup::Empty));
    run(&mut state, job(3), Verdict::RunAlone);
    let alone = start(&mut state, Instant::now()).unwrap();
    assert!(alone.runs_alone && state.poll_empty().is_none());
    finish(&mut state, alone, Verdict::Release);
    assert_eq!(state.poll_empty(), Some(3));
}

#[test]
fn with_noack_only_what_a_stop_cut_short_is_unfinished() {
    let mut state = state(Options::noack);
    run(&mut state, job(1), Verdict::Acknowledge);
    run(&mut state, job(2), Verdict::HAND_BACK);
    assert_eq!((state.unfinished(), state.poll_acks(0)), (vec![id(2)], None));
}

#[test]
fn a_delivery_that_came_meanwhile_is_acknowledged_after_a_success_and_else_runs_once_it_is_confirmed() {
    for is_finished in [true, false] {
        let mut state = state(|options| options);
        run(&mut state, job(1), Verdict::Retry(SECOND));
        let now = Instant::now();
        state.handle_delivery([delivered(2, 1)], now, now);
        state.handle_settled(0, false, Settled { answered: vec![(job(1).id, is_finished)], refused: Vec::new() }, now);
        assert_eq!((start(&mut state, now).is_none(), state.poll_acks(0).is_some()), (true, is_finished));
        state.handle_renewed(0, [((entry_ref(1), delivered(2, 1).lease), Held)], (now, now));
        state.handle_renewal_done(0);
        assert_eq!(start(&mut state, now).map(|job| job.lease.deliveries), (!is_finished).then_some(2));
    }
}

#[test]
fn a_run_starts_only_within_three_quarters_of_idle_and_else_waits_for_a_renewal_in_its_place() {
    let (mut state, now) = (state(|options| options), Instant::now());
    let of_another_partition = Job { id: JobId { partition: 1, entry_ref: entry_ref(9) }, ..job(9) };
    state.handle_delivery([job(1), job(2), of_another_partition, job(3)], now, now);
    assert!(start(&mut state, now + 6 * SECOND - Duration::from_nanos(1)).is_some());
    assert!(start(&mut state, now + 6 * SECOND).is_none() && wakes(&mut state, Wakeup::Renewal(0)));
    state.handle_renewal_done(0);
    assert!(wakes(&mut state, Wakeup::Worker));
    assert_eq!([(); 3].map(|()| start(&mut state, now).map(|job| job.entry.id())), [Some(id(2)), Some(id(3)), None]);
    state.handle_renewal_done(0);
    assert!(!wakes(&mut state, Wakeup::Worker));
}

#[test]
fn leases_are_renewed_once_they_have_aged_and_until_a_run_is_past_its_timeout() {
    let (mut state, now) = (state(|options| options.timeout(3 * SECOND)), Instant::now());
    state.handle_delivery([job(1)], now, now);
    start(&mut state, now);
    let due = |state: &State, partition, seconds| state.poll_renewals(partition, 2 * SECOND, now + seconds * SECOND);
    assert_eq!([1, 2, 3, 4].map(|seconds| due(&state, 0, seconds).len()), [0, 1, 1, 0]);
    assert_eq!((due(&state, 0, 2), due(&state, 1, 2)), (vec![(entry_ref(1), Lease::FIRST)], vec![]));
    state.handle_renewed(0, [((entry_ref(1), Lease::FIRST), Lost)], (now, now));
    assert_eq!(due(&state, 0, 2), []);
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
        let (mut state, now) = (state(|options| options), Instant::now() + 60 * SECOND);
        let (arrived, lease) = (now - age * SECOND, delivered(deliveries, 1).lease);
        state.handle_delivery([job(1)], arrived, arrived);
        state.handle_renewed(
            0,
            [((entry_ref(1), lease), found)],
            (if asked_later { now } else { arrived - SECOND }, now),
        );
        assert_eq!(
            [state.is_surely_ours(job(1).id, now), start(&mut state, now).is_some()],
            [expected; 2],
            "{age} {found:?}"
        );
    }
}

#[test]
fn an_entry_that_was_deleted_needs_no_lease_since_nobody_else_can_get_it() {
    for (age, found) in [(9, Trimmed), (1, Vanished)] {
        let (mut state, arrived) = (state(|options| options), Instant::now());
        state.handle_delivery([job(1)], arrived, arrived);
        state.handle_renewed(0, [((entry_ref(1), Lease::FIRST), found)], (arrived, arrived + age * SECOND));
        let much_later = arrived + 60 * SECOND;
        assert!(state.is_surely_ours(job(1).id, much_later) && start(&mut state, much_later).is_some());
    }
}

#[test]
fn entries_that_arrive_for_a_closed_partition_leave_no_bytes_behind() {
    let mut state = state(|options| options);
    state.handle_close(0);
    state.handle_delivery([job(1), job(2)], Instant::now(), Instant::now());
    assert_eq!((state.unfinished(), state.bytes), (vec![], 0));
}

#[test]
fn entries_that_stay_queued_are_handed_back_but_for_as_many_as_have_just_started() {
    for (noack, handed_back) in [(false, 6), (true, 0)] {
        let (mut state, now) = (state(|options| if noack { options.noack() } else { options }), Instant::now());
        state.handle_delivery((1..=10).map(job), now, now);
        state.handle_tick(now + SECOND);
        (0..2).for_each(|_| assert!(start(&mut state, now).is_some()));
        state.handle_tick(now + SECOND + SECOND / 10);
        assert_eq!(state.queue.len(), 8);
        state.handle_tick(now + 2 * SECOND);
        let verdicts = state.poll_settlements(0, false).into_iter().flatten().map(|settlement| settlement.verdict);
        assert_eq!(
            (Vec::from_iter(verdicts), state.queue.len()),
            (vec![Verdict::HAND_BACK; handed_back], 8 - handed_back)
        );
    }
}

#[test]
fn suspects_beyond_a_limit_are_handed_back() {
    let mut state = state(|options| options.concurrency(1));
    state.handle_delivery((0..MAX_SUSPECTS as u64 + 3).map(|n| delivered(3, n)), Instant::now(), Instant::now());
    assert_eq!((state.suspects.len(), state.partitions[0].settlements[0].len()), (MAX_SUSPECTS + 1, 2));
}

#[test]
fn one_script_renews_entries_of_one_stream_and_only_as_many_bytes_as_it_may_copy() {
    let mut state = state(|options| options);
    let large = [1, 2, 3].map(|n| of_size(SCRIPT_BYTES * 2 / 5, n));
    state.handle_delivery(large.into_iter().chain([of_size(SCRIPT_BYTES, 4), job(5)]), Instant::now(), Instant::now());
    let page_size = |refs: &[EntryRef]| {
        state.renewal_page_size(0, &Vec::from_iter(refs.iter().map(|entry_ref| (*entry_ref, Lease::FIRST))))
    };
    assert_eq!([[1, 2, 3], [4, 5, 1], [5, 1, 2]].map(|page| page_size(&page.map(entry_ref))), [2, 1, 3]);
    assert_eq!(page_size(&[entry_ref(5), entry_ref(1), EntryRef { replay: true, id: id(9) }]), 2);
}

/// How many settlements each page has.
fn pages(state: &mut State, settlements: impl IntoIterator<Item = (Job, Verdict)>) -> Vec<usize> {
    let settlements = settlements.into_iter().map(|(job, verdict)| Settlement { job, verdict, in_doubt: false });
    state.partitions[0].settlements[0].extend(settlements);
    std::iter::from_fn(|| state.poll_settlements(0, false)).map(|page| page.len()).take(9).collect()
}

#[test]
fn a_page_of_settlements_is_bounded_in_number_and_is_smaller_during_a_stop() {
    let (mut state, retries) = (state(|options| options), |count| (0..count).map(|n| (job(n), Verdict::Retry(SECOND))));
    assert_eq!(pages(&mut state, retries(2049)), [2048, 1]);
    state.handle_stop();
    assert_eq!(pages(&mut state, retries(513)), [512, 1]);
}

#[test]
fn a_page_of_settlements_is_bounded_in_the_bytes_that_its_scripts_copy_and_never_splits_a_batch_with_outputs() {
    let mut state = state(|options| options);
    let large = |verdict: Verdict| [1, 2, 3].map(|n| (of_size(SCRIPT_BYTES * 2 / 5, n), verdict.clone()));
    assert_eq!(pages(&mut state, large(Verdict::Retry(SECOND))), [2, 1]);
    assert_eq!(pages(&mut state, large(Verdict::Duplicate)), [3]);

    let batch = |entries, bytes| {
        let verdict = Verdict::Publish(Arc::new(Outputs { messages: Vec::new(), bytes }));
        (0..entries).map(move |n| (job(n), verdict.clone()))
    };
    assert_eq!(pages(&mut state, batch(3, SCRIPT_BYTES).chain(batch(2, 0)).chain(batch(4, 1))), [5, 4]);
    assert_eq!(pages(&mut state, batch(3, SCRIPT_BYTES + 1).chain(batch(3000, 0)).chain(batch(1, 0))), [3, 3000, 1]);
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
        let (mut state, now) = (state(|_| options), Instant::now() + SECOND);
        state.pace.ran(1, elapsed, now);
        state.handle_delivery((0..queued).map(job), now, now);
        state.take_wakeups().for_each(drop);
        let later = now + since_last_run * millisecond;
        state.handle_delivery([job(9)], later, later);
        assert_eq!(wakes(&mut state, Wakeup::Worker), is_woken, "{queued} {elapsed:?} {since_last_run}");
    }
}
