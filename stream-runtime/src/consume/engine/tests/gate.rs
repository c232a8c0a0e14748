//! Pauses, throttles, permits, ownership and the group's breaker.

use super::room::room_to_read;
use super::*;
use crate::report::EventKind;

fn poll(engine: &mut Engine, worker: usize) -> NextRun {
    engine.poll_run(worker, &mut Vec::new(), false, Instant::now())
}

fn failure() -> Evidence {
    Evidence::Fails { alert: Box::new(EventKind::Synced), is_retry: false }
}

/// With an open breaker in its first round, and entry 1 queued.
fn with_open_breaker(options: Options) -> Engine {
    let mut engine = engine(|_| options.breaker(2));
    engine.handle_breaker(BreakerNews::Round { failed_trials: 0, waiting: 1_000_000 });
    wakeups(&mut engine);
    deliver(&mut engine, [job(1)]);
    engine
}

fn grant(engine: &mut Engine, n: u64) {
    engine.handle_breaker(BreakerNews::Granted { id: job(n).id, uses_attempts: true });
}

#[test]
fn only_as_many_workers_wait_for_a_permit_as_there_are_runs_and_one_that_dies_leaves_its_place() {
    let mut engine = engine(|options| options.batch(2).rate(1, SECOND));
    deliver(&mut engine, (1..=3).map(job));
    let permit = |more_are_queued| NextRun::GetPermit { more_are_queued };
    assert_eq!([0, 1, 2].map(|worker| poll(&mut engine, worker)), [permit(true), permit(false), NextRun::Wait]);
    engine.handle_task_start(Borrower::Worker(1), Instant::now());
    assert_eq!(poll(&mut engine, 2), permit(false));
    assert_eq!(poll(&mut engine, 0), NextRun::Start { more_are_queued: true, is_stopping: false });
}

#[test]
fn a_throttle_starts_nothing_reads_nothing_and_keeps_only_one_run_queued() {
    let (mut engine, now) = (engine(|options| options.batch(2)), Instant::now());
    deliver(&mut engine, (1..=5).map(job));
    engine.handle_throttle(true);
    (1..=2).for_each(|seconds| engine.handle_tick(now + seconds * SECOND));
    assert_eq!((poll(&mut engine, 0), room_to_read(&mut engine), queued(&engine)), (NextRun::Wait, 0, vec![1, 2]));
}

#[test]
fn a_pause_hands_back_what_is_queued_and_only_a_change_wakes_anyone() {
    let mut engine = engine(|options| options);
    deliver(&mut engine, [job(1)]);
    let woken = [true, true, false].map(|is_paused| {
        engine.handle_pause(0, is_paused);
        wakes(&mut engine, Wakeup::Gate(0))
    });
    assert_eq!((woken, settle_all(&mut engine)), ([true, false, true], vec![(1, WaitCause::Halted)]));
}

#[test]
fn a_run_starts_only_while_its_partition_is_surely_ours_and_a_stop_keeps_it_closed() {
    let (mut engine, now) = (engine(|options| options), Instant::now());
    engine.gate.open(0, 7);
    engine.gate.extend_ownership(0, now + SECOND);
    engine.handle_delivery([job(1), job(2)], now, now);
    assert_eq!([now, now + SECOND].map(|time| start(&mut engine, time).is_some()), [true, false]);
    assert_eq!((engine.gate.epoch(0), engine.ledger.holds_any_of(0), engine.ledger.holds_any_of(1)), (7, true, false));
    engine.handle_stop();
    engine.gate.open(0, 8);
    assert!(engine.gate.is_closed(0));
}

#[test]
fn a_breaker_opens_after_different_entries_have_failed_in_a_row_and_stays_open_until_redis_knows() {
    let mut engine = engine(|options| options.breaker(2));
    engine.handle_breaker(BreakerNews::IsOpen(false, Instant::now()));
    wakeups(&mut engine);
    for (n, evidence) in [(1, failure()), (2, Evidence::Works), (3, failure()), (3, failure()), (4, Evidence::None)] {
        assert!(engine.handle_evidence(job(n).id, evidence) && wakeups(&mut engine).is_empty());
    }
    assert!(engine.handle_evidence(job(5).id, failure()) && wakes(&mut engine, Wakeup::Breaker));
    assert!(!engine.handle_evidence(job(6).id, failure()), "it has failed in the outage");
    engine.handle_breaker(BreakerNews::IsOpen(false, Instant::now()));
    assert!(wakeups(&mut engine).is_empty() && matches!(engine.poll_breaker(), Duty::Open(_)));
    assert_eq!(engine.poll_breaker(), Duty::Look);
}

#[test]
fn an_open_breaker_runs_only_the_entry_of_its_trial_and_that_alone() {
    let mut engine = with_open_breaker(Options::new().batch(3).batch_wait(9 * SECOND).rate(1, SECOND));
    assert!(wakes(&mut engine, Wakeup::Breaker));
    assert_eq!((poll(&mut engine, 0), room_to_read(&mut engine)), (NextRun::Wait, 0));
    assert_eq!(engine.poll_breaker(), Duty::AskForTrial(job(1).id));
    deliver(&mut engine, [job(2)]);
    assert_eq!((queued(&engine), wakes(&mut engine, Wakeup::Breaker)), (vec![1, 2], false), "Redis is asked about it");
    grant(&mut engine, 1);
    assert_eq!(
        (engine.poll_breaker(), poll(&mut engine, 0)),
        (Duty::RenewTrial, NextRun::GetPermit { more_are_queued: false })
    );
    assert!(start(&mut engine, Instant::now()).is_some_and(|trial| trial.runs_alone && trial.id == job(1).id));
    wakeups(&mut engine);
    assert!(!engine.handle_evidence(job(2).id, failure()) && wakeups(&mut engine).is_empty());
    assert!(engine.handle_evidence(job(1).id, Evidence::Works) && wakes(&mut engine, Wakeup::Breaker));
    engine.handle_evidence(job(1).id, Evidence::None);
    assert_eq!(engine.poll_breaker(), Duty::EndTrial { evidence: Evidence::Works, uses_attempts: true });
    engine.handle_throttle(true);
    assert_eq!(engine.poll_breaker(), Duty::Look);
}

#[test]
fn a_trial_ends_without_evidence_if_its_entry_has_left() {
    let mut engine = with_open_breaker(Options::new());
    engine.handle_breaker(BreakerNews::TriedBefore(job(1).id));
    assert_eq!(settle_all(&mut engine), [(1, WaitCause::Breaker)]);
    grant(&mut engine, 1);
    assert_eq!(engine.poll_breaker(), Duty::EndTrial { evidence: Evidence::None, uses_attempts: true });
}

#[test]
fn an_open_breaker_keeps_only_the_latest_entry_and_takes_none_that_was_chosen_for_the_round_before() {
    let mut engine = with_open_breaker(Options::new());
    let from_room = |n| Job { lease: Lease::FROM_ROOM, ..job(n) };
    let queues = [job(2), from_room(3), from_room(4), delivered(3, 5), Job { runs_alone: true, ..job(6) }].map(|job| {
        deliver(&mut engine, [job]);
        queued(&engine)
    });
    assert_eq!(queues, [vec![2], vec![2], vec![4], vec![4], vec![6, 4]]);
    grant(&mut engine, 4);
    engine.handle_breaker(BreakerNews::Round { failed_trials: 1, waiting: 0 });
    assert_eq!(
        (queued(&engine), [0, 1].map(|round| engine.gate.breaker().is_in_round(round))),
        (vec![4], [false, true])
    );
    engine.handle_breaker(BreakerNews::OpenedAfter(99, Instant::now()));
    assert_eq!(engine.gate.breaker().tolerance(), 99);
}
