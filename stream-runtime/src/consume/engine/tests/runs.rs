//! The queue, batches and suspects.

use super::*;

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
