//! Slots, and the throttle and the breaker of each key.

use super::KeyEvidence::{Fails, Throttled, Works};
use super::room::room_to_read;
use super::*;
use crate::store::Slot;

fn with_keys(options: Options) -> Engine {
    engine(|_| set(options, |it| it.key = true))
}

/// Its runs are quick, so entries wait in memory for the two slots of their key.
fn with_quick_runs() -> Engine {
    let mut engine = with_keys(Options::new().key_concurrency(2));
    engine.pace.ran(1, Duration::ZERO, Instant::now());
    engine
}

fn with_slot(is_trial: bool, mut job: Job) -> Job {
    job.keys.get_or_insert_default().slot = Some(Slot { is_trial, has_rate: false });
    job
}

/// Gives a slot to each entry that asks for one, and returns those.
fn grant_slots(engine: &mut Engine) -> Vec<u64> {
    let jobs = engine.poll_slots(0, usize::MAX).unwrap_or_default();
    let asking = numbers(&jobs);
    engine.handle_slots(0, Page(jobs.into_iter().map(|job| (with_slot(false, job), None)).collect()), Instant::now());
    asking
}

fn run_next(engine: &mut Engine, verdict: Verdict) {
    let job = start(engine, Instant::now()).unwrap();
    finish(engine, job, verdict);
    settle_all(engine);
}

/// How many different entries of the key `k` fail until its breaker opens.
fn failures_to_open(engine: &mut Engine, now: Instant) -> Option<u64> {
    let opener =
        (1..999).find(|n| engine.handle_key_evidence(&keyed(*n, "k"), Fails, now).0 == Some(KeyNews::BreakerOpens))?;
    engine.gate.keys.note_released(job(opener).id, false, &mut engine.agenda);
    Some(opener)
}

#[test]
fn an_entry_needs_a_slot_only_if_it_has_a_key_and_the_handler_or_redis_has_limits() {
    for (key, options, has_key_records, needs_slot) in [
        (true, Options::new().key_concurrency(1), false, true),
        (true, Options::new(), true, true),
        (true, Options::new(), false, false),
        (false, Options::new(), true, false),
    ] {
        let mut engine = engine(|_| set(options, |it| it.key = key));
        engine.gate.keys.handle_poll(0, has_key_records);
        deliver(&mut engine, [keyed(1, "k"), job(2), Job { keys: Some(Box::default()), ..job(3) }]);
        assert_eq!(
            (wakes(&mut engine, Wakeup::Slots(0)), engine.poll_admission(0, 9).is_some()),
            (needs_slot, needs_slot)
        );
        assert_eq!(grant_slots(&mut engine).len(), usize::from(needs_slot));
        assert_eq!(queued(&engine), if needs_slot { vec![3, 1] } else { vec![1, 2, 3] });
    }
}

#[test]
fn entries_that_find_no_room_go_to_wait_and_let_twice_as_many_more_be_read() {
    for (entries, is_closed, room) in [(10, false, 16 + 20), (10, true, 16 + 20), (2048, false, 16)] {
        let mut engine = with_keys(Options::new().key_concurrency(1));
        deliver(&mut engine, (0..entries).map(|n| keyed(n, "k")));
        let jobs = engine.poll_slots(0, usize::MAX).unwrap();
        if is_closed {
            engine.handle_close(0);
        }
        let no_room = |job| (job, Some(Verdict::hand_back(WaitCause::KeyLimit)));
        engine.handle_slots(0, Page(jobs.into_iter().map(no_room).collect()), Instant::now());
        assert_eq!(
            (room_to_read(&mut engine), settle_all(&mut engine).len() as u64),
            (room, if is_closed { 0 } else { entries })
        );
    }
}

#[test]
fn entries_that_die_with_the_task_that_asks_for_slots_are_released() {
    let mut engine = with_keys(Options::new().key_concurrency(1));
    deliver(&mut engine, (1..=3).map(|n| keyed(n, "k")));
    assert_eq!(engine.poll_slots(0, 2).map(|page| page.len()), Some(2));
    engine.handle_task_start(Borrower::Slots(0), Instant::now());
    assert_eq!((engine.ledger.len(), engine.unadmitted(), grant_slots(&mut engine)), (1, 1, vec![3]));
    assert!(engine.poll_slots(0, 2).is_none());
}

#[test]
fn behind_quick_runs_an_entry_waits_in_memory_for_a_slot_until_one_of_its_key_has_finished_or_gone_to_wait() {
    let mut engine = with_quick_runs();
    deliver(&mut engine, [1, 2].map(|n| keyed(n, "k")));
    assert_eq!(grant_slots(&mut engine), [1, 2]);
    let woken = [3, 4, 5].map(|n| {
        wakeups(&mut engine);
        deliver(&mut engine, [keyed(n, "k")]);
        wakes(&mut engine, Wakeup::Slots(0))
    });
    assert_eq!((woken, grant_slots(&mut engine)), ([true, false, false], vec![]));
    for (verdict, asking) in [(Verdict::Acknowledge, &[3][..]), (Verdict::retry(SECOND), &[4, 5])] {
        assert!(!engine.gate.keys.followers.is_empty());
        run_next(&mut engine, verdict);
        assert_eq!(grant_slots(&mut engine), asking);
    }
    assert!(engine.gate.keys.followers.is_empty());
    deliver(&mut engine, [6, 7].map(|n| keyed(n, "k")));
    assert_eq!(grant_slots(&mut engine), [6], "one entry still has a slot");
}

#[test]
fn only_64_of_one_key_wait_in_memory_and_none_once_they_have_stalled() {
    let mut engine = with_quick_runs();
    deliver(&mut engine, (0..68).map(|n| keyed(n, "k")));
    assert_eq!(grant_slots(&mut engine), [0, 1, 66, 67]);
    engine.handle_followers_stalled();
    assert!(grant_slots(&mut engine).into_iter().eq(2..66) && engine.gate.keys.followers.is_empty());
}

#[test]
fn a_throttle_holds_its_key_back_here_until_the_entry_that_tells_redis_is_settled() {
    let mut engine = with_keys(Options::new());
    deliver(&mut engine, [keyed(1, "k"), keyed(2, "k"), keyed(3, "k"), keyed(4, "j"), job(5)]);
    let [first, second] = [(); 2].map(|()| start(&mut engine, Instant::now()).unwrap());
    engine.handle_key_evidence(&first, Works, Instant::now());
    assert_eq!(queued(&engine), [3, 4, 5]);
    for job in [&first, &second] {
        let answer = engine.handle_key_evidence(job, Throttled(SECOND), Instant::now());
        assert_eq!((answer, queued(&engine)), ((Some(KeyNews::Throttled(SECOND)), false), vec![4]));
    }
    engine.gate.keys.handle_poll(0, false);
    finish(&mut engine, second, Verdict::Release);
    deliver(&mut engine, [keyed(6, "k"), keyed(8, "j")]);
    assert_eq!(
        (settle_all(&mut engine), queued(&engine)),
        (vec![(3, WaitCause::KeyLimit), (6, WaitCause::KeyLimit)], vec![4])
    );
    finish(&mut engine, first, Verdict::Release);
    deliver(&mut engine, [keyed(7, "k")]);
    assert_eq!(grant_slots(&mut engine), [8, 7]);
}

#[test]
fn a_keys_breaker_opens_after_different_entries_have_failed_and_trials_use_no_attempts() {
    let (mut engine, now) = (with_keys(Options::new().key_breaker(2)), Instant::now());
    let trial = || with_slot(true, keyed(9, "k"));
    for (job, evidence, answer) in [
        (keyed(1, "k"), Fails, (None, true)),
        (keyed(2, "k"), Works, (None, true)),
        (keyed(3, "k"), Fails, (None, true)),
        (keyed(3, "k"), Fails, (None, true)),
        (keyed(4, "j"), Fails, (None, true)),
        (job(5), Fails, (None, true)),
        (with_slot(false, keyed(6, "k")), Fails, (Some(KeyNews::BreakerOpens), true)),
        (keyed(7, "k"), Fails, (None, false)),
        (trial(), Fails, (Some(KeyNews::TrialFailed), false)),
        (trial(), Works, (Some(KeyNews::TrialSucceeded), true)),
    ] {
        assert_eq!(engine.handle_key_evidence(&job, evidence, now), answer, "{:?}", job.id);
    }
    let mut ordered = with_keys(set(Options::new().key_breaker(2), |it| it.order_by = true));
    let answers = [(); 2].map(|()| ordered.handle_key_evidence(&keyed(1, "k"), Fails, now));
    assert_eq!(answers, [(None, true), (Some(KeyNews::BreakerOpens), false)]);
}

#[test]
fn only_a_slot_that_redis_has_given_since_the_opening_and_not_for_a_trial_shows_that_the_breaker_has_closed() {
    for (is_trial, is_told, is_closed) in [(false, true, true), (true, true, false), (false, false, false)] {
        let (mut engine, now) = (with_keys(Options::new().key_breaker(1)), Instant::now());
        engine.handle_key_evidence(&keyed(1, "k"), Fails, now);
        engine.gate.keys.note_released(job(if is_told { 1 } else { 2 }).id, false, &mut engine.agenda);
        engine.gate.keys.note_checked(&with_slot(is_trial, keyed(3, "k")));
        assert_eq!(engine.handle_key_evidence(&keyed(3, "k"), Fails, now).1, is_closed);
    }
}

#[test]
fn a_slot_that_comes_with_an_entry_from_the_room_shows_that_too() {
    let (mut engine, now) = (with_keys(Options::new().key_breaker(2)), Instant::now());
    failures_to_open(&mut engine, now);
    engine.handle_delivery([with_slot(false, keyed(3, "k"))], now, now);
    assert_eq!(engine.handle_key_evidence(&keyed(3, "k"), Fails, now), (None, true));
}

#[test]
fn a_keys_breaker_tolerates_more_failures_while_it_keeps_opening() {
    for has_worked in [false, true] {
        let (mut engine, mut now) = (with_keys(Options::new().key_breaker(2)), Instant::now());
        let failures = [0, 9, 9, 9, 10].map(|later| {
            now += later * SECOND;
            engine.gate.keys.note_checked(&with_slot(false, keyed(0, "k")));
            if has_worked {
                engine.handle_key_evidence(&keyed(0, "k"), Works, now);
            }
            failures_to_open(&mut engine, now).unwrap()
        });
        assert_eq!(failures, [2, 2, 16, 128, 2]);
    }
}

#[test]
fn a_success_long_after_the_opening_makes_a_key_start_afresh() {
    let (mut engine, now) = (with_keys(Options::new().key_breaker(2)), Instant::now());
    failures_to_open(&mut engine, now);
    engine.handle_key_evidence(&keyed(0, "k"), Works, now + 10 * SECOND);
    assert_eq!(failures_to_open(&mut engine, now + 10 * SECOND), Some(2));
}
